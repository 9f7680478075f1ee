"""`abg-fast import`."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from tyro.conf import OmitArgPrefixes, Positional

from abg_fast.checks import check_count
from abg_fast.cli.shared import exit_status, on_device
from abg_fast.data import ReadOptions, align, files_read
from abg_fast.data.inputs import read_all
from abg_fast.devices import choose_device
from abg_fast.errors import InputError
from abg_fast.model import authors
from abg_fast.model.abg import ABG
from abg_fast.training.config import Execution
from abg_fast.training.run_folder import RunFolder
from abg_fast.training.scores import score
from abg_fast.training.task import draw_videos, tame_videos


@dataclass
class Import:
    """Convert a checkpoint of the authors' code to a model that predict and evaluate take."""

    checkpoint: Positional[Path]
    """Such as model_best.pth.tar."""
    source: Path
    """The source that it was trained on, which gives the class names and half of the context."""
    target: Path
    """The target that it was trained on, which gives the other half."""
    out: Path
    """The folder to write."""
    frames: int | None = None
    """Frames a video, where the checkpoint does not show it. By default 5."""
    use_attn: authors.Attention | None = None
    """Their option of this name, as it was in training. Needed where the checkpoint leaves it open."""
    batch_size: int = 128
    """Videos of each domain in the context."""
    seed: int = 0
    """Draws those videos."""
    exact_context: bool = False
    """Store those videos' own features in the model, and not noise that stands in for them."""
    overwrite: bool = False
    """Replace what an earlier run wrote in the folder."""
    execution: OmitArgPrefixes[Execution] = field(default_factory=Execution)
    read: OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def run(self) -> int:
        check_count("batch_size", self.batch_size)
        inputs = chain([self.checkpoint], files_read([self.source, self.target], self.read))
        with RunFolder(self.out).writing(overwrite=self.overwrite, inputs=inputs) as folder:
            model, status = self._convert()
            folder.clear()
            model.save(folder.model)
        print(f"model: {RunFolder(self.out).model}")
        return status

    def _convert(self) -> tuple[ABG, int]:
        state = authors.load_file(self.checkpoint)
        options = {} if self.frames is None else {"frames": self.frames}
        found = authors.read(state, self.use_attn)
        classes = found.settings(options)["num_classes"]
        source, target = read_all([self.source, self.target], on_device(self.read, self.execution.device))
        if source.class_names and len(source.class_names) != classes:
            raise InputError(
                f"the checkpoint has {classes} classes and {source.origin} has {len(source.class_names)}: "
                "give the class file that it was trained with as --classes"
            )
        model = ABG.from_authors(
            state,
            self.use_attn or "none",
            class_names=source.class_names,
            **options,
            **self.execution.model_options(),
        )
        model.to(choose_device(self.execution.device))
        backbone = source.backbone or target.backbone
        model.backbone = backbone.to_dict() if backbone else None
        source = align(source, model.class_names, model.in_features, backbone)
        drawn = [
            side.select(draw_videos(tame_videos(side), self.batch_size, self.seed))
            for side in (source, target)
        ]
        out = model.set_context(*drawn, exact=self.exact_context)

        assumed = {name: value for name, value in found.assumed.items() if name not in options}
        print(
            "Inferred from the weights:", ", ".join(f"{key}={value}" for key, value in found.inferred.items())
        )
        print(
            "Assumed, as in the authors' scripts:",
            *(f"{key}={value}," for key, value in assumed.items()),
            "no frame attention" if self.use_attn else "no attention",
        )
        print("Assumed class order:", ", ".join(model.class_names))
        if scores := score(out.source_logits.argmax(1).cpu().numpy(), drawn[0].labels, model.class_names):
            print(
                f"Accuracy on {scores['videos']} source videos: {scores['accuracy']:.1f}% "
                "(low if an assumption is wrong)"
            )
        return model, exit_status(source, target)

"""`abg-fast predict` and `abg-fast evaluate`."""

import json
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Literal

from tyro.conf import OmitArgPrefixes, Positional

from abg_fast.cli.embeddings import recording
from abg_fast.cli.plugins import plugin_files
from abg_fast.cli.shared import exit_status, on_device
from abg_fast.data import Backbone, Domain, ReadOptions, align, files_read
from abg_fast.data.inputs import read_all
from abg_fast.data.video.pretrained import locate
from abg_fast.errors import InputError
from abg_fast.files import atomic_path, check_outputs, output_file, write_csv, write_rows
from abg_fast.model.abg import ABG, load
from abg_fast.training.config import Execution
from abg_fast.training.preparation import backbone_of
from abg_fast.training.run_folder import run_files
from abg_fast.training.scores import PREDICTION_COLUMNS, decide, score


@dataclass
class _Scoring:
    model: Positional[Path]
    """A run folder, or its model.safetensors."""
    path: Positional[Path]
    """Videos or features, in any form that train takes."""
    side: Literal["target", "source"] = "target"
    """The domain that the videos come from."""
    execution: OmitArgPrefixes[Execution] = field(default_factory=Execution)
    read: OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def load_model(self) -> ABG:
        return load(self.model, self.execution.device, **self.execution.model_options())

    def read_videos(self, model: ABG, unknown: Literal["error", "ignore"]) -> Domain:
        read = on_device(self.read, self.execution.device).for_model(model.config.frames)
        backbone = backbone_of(model)
        (domain,) = read_all([self.path], read, backbone)
        return align(domain, model.class_names, model.in_features, backbone, unknown)


@dataclass
class Predict(_Scoring):
    """Write id, label and confidence for each video, in input order."""

    out: Path | None = None
    """The CSV file to write. By default, standard output."""
    embeddings: Path | None = None
    """Also write each video's embedding and probabilities to this .npz file."""
    overwrite: bool = False
    """Replace existing files. Earlier predictions are replaced without it."""

    def run(self) -> int:
        model = self.load_model()
        with ExitStack() as stack:
            self._check_outputs(backbone_of(model))
            out = embeddings = None
            if self.out:
                out = stack.enter_context(output_file(self.out, self.overwrite or _is_predictions(self.out)))
            if self.embeddings:
                embeddings = stack.enter_context(output_file(self.embeddings, self.overwrite))
            domain = self.read_videos(model, "ignore")
            batches = model.stream(domain, self.side, progress=True)
            if embeddings:  # it takes its name last, so that a failure replaces neither file
                scratch = stack.enter_context(atomic_path(embeddings))
                batches = recording(batches, scratch, domain.ids, model.class_names)
            rows = decide(batches, len(domain)).rows(domain.ids, model.class_names)
            if out:
                write_csv(out, rows)
            else:
                write_rows(sys.stdout, rows)
        return exit_status(domain)

    def _check_outputs(self, backbone: Backbone | None) -> None:
        read = self.read
        if backbone and backbone.is_local and not read.backbone:
            with suppress(InputError):  # features need no backbone
                read = replace(read, backbone=locate(backbone, read))
        outputs = {"--out": self.out, "--embeddings": self.embeddings}
        check_outputs(outputs, chain(run_files(self.model), plugin_files(), files_read([self.path], read)))


def _is_predictions(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(100).rstrip() == ",".join(PREDICTION_COLUMNS).encode()


@dataclass
class Evaluate(_Scoring):
    """Print accuracy in percent, overall and by class, on the videos that have labels."""

    json: bool = False
    """Print JSON."""

    def run(self) -> int:
        model = self.load_model()
        domain = self.read_videos(model, "error")
        if domain.labels is None or (domain.labels < 0).all():
            raise InputError(f"{domain.origin} has no labels to measure against; use abg-fast predict")
        decisions = decide(model.stream(domain, self.side, progress=True), len(domain))
        scores = score(decisions.classes, domain.labels, model.class_names)
        assert scores is not None
        if self.json:
            print(json.dumps(scores))
        else:
            print(f"accuracy: {scores['accuracy']:.1f}% of {scores['videos']} videos")
            print(f"mean class accuracy: {scores['mean_class_accuracy']:.1f}%")
            print(*(f"  {value:5.1f}%  {name}" for name, value in scores["per_class"].items()), sep="\n")
        return exit_status(domain)

"""`abg-fast info`."""

from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

from tyro.conf import OmitArgPrefixes, Positional

from abg_fast import __version__
from abg_fast.data import Backbone, ReadOptions, examine
from abg_fast.edges.backends.overview import describe_machine
from abg_fast.model import storage
from abg_fast.model.abg import load
from abg_fast.training.run_folder import RunFolder


@dataclass
class Info:
    """Check and describe a model or an input. With no path, describe this installation."""

    path: Positional[Path | None] = None
    """A run folder, a model, or videos or features in any form that train takes."""
    read: OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def run(self) -> int:
        if self.path is None:
            print(*_installation(), sep="\n")
        elif _is_model(self.path):
            print(*_model(self.path), sep="\n")
        else:
            text, problems = examine(self.path, self.read)
            print(text)
            return int(problems > 0)
        return 0


def _is_model(path: Path) -> bool:
    """A run's model counts even if it is missing or too damaged to say what it is."""
    file = storage.model_path(path)
    of_a_run = file.name == storage.MODEL_FILE and RunFolder(file.parent).settings.exists()
    return of_a_run or storage.FORMAT.marks(file)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _installation() -> list[str]:
    versions = [f"{package}: {_version(package)}" for package in ("torch", "triton")]
    return [f"abg-fast: {__version__}", *versions, *describe_machine()]


def _model(path: Path) -> list[str]:
    model = load(path, "cpu")
    facts = asdict(model.config) | {
        "feature width": model.in_features,
        "classes": ", ".join(model.class_names),
        "backbone": Backbone.from_dict(model.backbone) if model.backbone else "not recorded",
        "parameters": f"{sum(parameter.numel() for parameter in model.parameters()):,}",
    }
    if model.context:
        sources, targets = (len(side) // model.config.frames for side in model.context[0][:2])
        held = "the exact features of" if model.context_is_exact else "random stand-ins for"
        facts["context"] = f"{held} {sources} source and {targets} target training videos"
    return [f"{name}: {value}" for name, value in facts.items()]

"""`abg-fast info`."""

from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

import torch
from tyro.conf import OmitArgPrefixes, Positional

from abg_fast.data import Backbone, ReadOptions, examine
from abg_fast.edges.backends import extension
from abg_fast.model import storage
from abg_fast.model.abg import load
from abg_fast.sizes import format_bytes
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
    lines = [f"{package}: {_version(package)}" for package in ("abg-fast", "torch", "triton")]
    lines.append(f"CUDA extension: {extension.build_problem() or 'built'}")
    for index in range(torch.cuda.device_count()):
        gpu, problem = torch.cuda.get_device_properties(index), extension.problem(index)
        backend = f"torch, because {problem}" if problem else "cuda"
        lines.append(f"GPU {index}: {gpu.name}, {format_bytes(gpu.total_memory)}; backend {backend}")
    return lines if torch.cuda.device_count() else [*lines, "GPU: none; backend torch"]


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
        facts["context"] = f"features of {sources} source and {targets} target training videos"
    return [f"{name}: {value}" for name, value in facts.items()]

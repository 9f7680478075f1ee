"""The saved model: weights, configuration, class names and context in one file."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from abg_fast.checks import check_count
from abg_fast.domains.backbone import Backbone
from abg_fast.errors import InputError
from abg_fast.model.context import LayerContext
from abg_fast.model.methods import find_method
from abg_fast.model.registry import Outline
from abg_fast.model.settings import Architecture
from abg_fast.tensor_files import Format, prefixed, under

MODEL_FILE = "model.safetensors"
FORMAT = Format("model", 2, "copy it again, or rebuild it by repeating the training command with --resume")

Layout = set[tuple[str, tuple[int, ...]]]


@dataclass(frozen=True, kw_only=True)
class Saved:
    weights: dict[str, Tensor]
    context: list[LayerContext]
    context_is_exact: bool
    in_features: int
    class_names: tuple[str, ...]
    architecture: Architecture
    outline: Outline
    backbone: dict[str, Any] | None
    temperature: float

    def __post_init__(self) -> None:
        if not 0 < self.temperature < math.inf:
            raise InputError(f"temperature is {self.temperature}; it must be finite and more than 0")
        classes, width = len(self.class_names), self.architecture.width
        if self.weights["classifier.weight"].shape != (classes, width):
            raise InputError(f"the classifier is not for {classes} class names and width {width}")
        if not all(isinstance(name, str) for name in self.class_names):
            raise InputError("class_names is not a list of names")


def layout(weights: Mapping[str, Tensor]) -> Layout:
    """The names and shapes that `load` will build. A method's own tensors may be any."""
    return {(name, tensor.shape) for name, tensor in weights.items() if not name.startswith("alignment.")}


def check_layout(weights: Mapping[str, Tensor], as_built: Layout) -> None:
    if foreign := [name for name, _ in layout(weights) ^ as_built]:
        raise InputError(
            f"load() could not rebuild this model, which differs from ABG in {min(foreign)}: make "
            "pruning, parametrizations and adapters permanent first, or save its state_dict()"
        )


def model_path(path: str | PathLike[str]) -> Path:
    path = Path(path)
    return path if path.suffix == ".safetensors" or path.is_file() else path / MODEL_FILE


def write(file: Path, saved: Saved) -> None:
    tensors = prefixed("weights", saved.weights)
    for index, layer in enumerate(saved.context):
        tensors |= prefixed(f"context/{index}", layer._asdict())
    header = {
        "in_features": saved.in_features,
        "class_names": saved.class_names,
        "architecture": asdict(saved.architecture),
        "outline": saved.outline._asdict(),
        "backbone": saved.backbone and Backbone.from_dict(saved.backbone).to_dict(),
        "temperature": saved.temperature,
        "context_is_exact": saved.context_is_exact,
    }
    FORMAT.write(file, tensors, header)


def read(file: Path) -> Saved:
    if not file.is_file():
        raise InputError(f"{file} does not exist: give the folder of a finished run, or its {MODEL_FILE}")
    tensors, header = FORMAT.read(file)
    try:
        return _parse(tensors, header)
    except KeyError as error:
        raise FORMAT.damaged(file, f"it lacks {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise FORMAT.damaged(file, f"its header is wrong: {error}") from error


def fill(model: nn.Module, saved: Saved, file: Path, own_method: bool) -> None:
    """Load the weights. Those that do not fit are the fault of a user's own method, or else of the file."""
    try:
        model.load_state_dict(saved.weights)
    except RuntimeError as error:
        name, cause = saved.architecture.method, str(error).splitlines()[-1].strip()
        if own_method:
            raise InputError(
                f"{file} does not fit the method {name} as it is now defined: {cause}"
            ) from error
        raise FORMAT.damaged(file, f"its tensors are not those of its header: {cause}") from error


def _parse(tensors: dict[str, Tensor], header: dict[str, Any]) -> Saved:
    architecture = Architecture(**header["architecture"])
    if header["version"] == 1:
        outline = find_method(architecture.method).outline()
        header = header | {"outline": outline._asdict(), "temperature": 1.0, "context_is_exact": True}
    outline, names = Outline(**header["outline"]), header["class_names"]
    if not isinstance(names, list):
        raise TypeError("class_names is not a list of names")
    if header["backbone"] is not None:
        Backbone.from_dict(header["backbone"])
    check_count("in_features", header["in_features"])
    context = [
        LayerContext(*(tensors[f"context/{index}/{name}"] for name in LayerContext._fields))
        for index in range(outline.graphs * architecture.graph_layers)
    ]
    if context and len(context[0].source) % architecture.frames:
        raise ValueError(f"the context is not of {architecture.frames} frames a video")
    return Saved(
        weights=under("weights", tensors),
        context=context,
        context_is_exact=bool(context and header["context_is_exact"]),
        in_features=header["in_features"],
        class_names=tuple(names),
        architecture=architecture,
        outline=outline,
        backbone=header["backbone"],
        temperature=header["temperature"],
    )

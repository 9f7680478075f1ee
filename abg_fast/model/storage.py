"""The saved model: weights, configuration, class names and context in one file."""

from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from abg_fast.errors import InputError
from abg_fast.model.prediction import LayerContext
from abg_fast.tensor_files import Format, prefixed

MODEL_FILE = "model.safetensors"
FORMAT = Format("model", 2)


def model_path(path: str | PathLike[str]) -> Path:
    path = Path(path)
    return path if path.suffix == ".safetensors" or path.is_file() else path / MODEL_FILE


def write(
    file: Path, weights: dict[str, Tensor], context: list[LayerContext], header: dict[str, Any]
) -> None:
    tensors = prefixed("weights", weights)
    for index, layer in enumerate(context):
        tensors |= prefixed(f"context/{index}", layer._asdict())
    FORMAT.write(file, tensors, header)


def read(file: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not file.is_file():
        raise InputError(f"{file} does not exist: give the folder of a finished run, or its {MODEL_FILE}")
    return FORMAT.read(file)

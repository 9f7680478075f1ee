"""The saved model: weights, configuration, class names and context in one file."""

from collections.abc import Callable
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from abg_fast.errors import InputError
from abg_fast.model.prediction import LayerContext, require_context
from abg_fast.tensor_files import Format, prefixed, under

if TYPE_CHECKING:
    from abg_fast.model.abg import ABG

MODEL_FILE = "model.safetensors"
FORMAT = Format("model", 1)


def model_path(path: str | PathLike[str]) -> Path:
    path = Path(path)
    return path if path.suffix == ".safetensors" or path.is_file() else path / MODEL_FILE


def save(model: "ABG", path: str | PathLike[str]) -> None:
    tensors = prefixed("weights", model.state_dict())
    for index, layer in enumerate(require_context(model)):
        tensors |= prefixed(f"context/{index}", layer._asdict())
    header = {
        "in_features": model.in_features,
        "class_names": model.class_names,
        "architecture": asdict(model.config),
        "backbone": model.backbone,
    }
    FORMAT.write(model_path(path), tensors, header)


def load(path: str | PathLike[str], build: Callable[..., "ABG"]) -> "ABG":
    file = model_path(path)
    if not file.is_file():
        raise InputError(f"{file} does not exist: give the folder of a finished run, or its {MODEL_FILE}")
    tensors, header = FORMAT.read(file)
    names = header["class_names"]
    with torch.random.fork_rng(devices=[]):
        model = build(header["in_features"], len(names), class_names=names, **header["architecture"])
    weights = under("weights", tensors)
    try:
        model.to(weights["classifier.weight"].dtype).load_state_dict(weights)
        model.context = [
            LayerContext(*(tensors[f"context/{index}/{name}"] for name in LayerContext._fields))
            for index in range(model.recipe.graphs * model.config.graph_layers)
        ]
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{file} does not hold the tensors that its header describes: {error}") from error
    model.backbone = header["backbone"]
    return model

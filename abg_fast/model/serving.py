"""A model as a program of standard operators, which runs without this package."""

import copy
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any
from warnings import catch_warnings, simplefilter

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from abg_fast.checks import check_choice
from abg_fast.edges.network import EdgeNetwork, Scores
from abg_fast.errors import InputError, import_extra
from abg_fast.files import atomic_path
from abg_fast.model.abg import ABG, Side
from abg_fast.model.context import LayerContext
from abg_fast.sizes import format_bytes

_LARGEST_ONNX = 2 << 30  # protobuf's limit
# The context is scored in slices, so that a runtime holds one slice's differences at a time.
_SLICE_ELEMENTS, _MOST_SLICES = 1 << 16, 16


def export(model: ABG, path: str | PathLike[str] | None = None, side: Side = "target") -> ExportedProgram:
    """Trace `predict` by `torch.export`: float32 features (videos, T, D) to probabilities (videos, classes).

    The numbers of videos and of frames are free. The model itself is left as it is.

    Args:
        model: One that is ready to predict.
        path: Also write a file that holds the class names: `.onnx`, or `.pt2` for `torch.export.load`.
        side: The domain that the videos will come from.
    """
    check_choice("side", side, Side)
    file = None if path is None else Path(path)
    if file is not None:
        check_destination(file)
    model.check_ready(side)
    example = torch.zeros(2, 2 * model.config.frames + 1, model.in_features)
    free = {"features": {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}}
    with torch.no_grad(), _quietly():
        program = torch.export.export(_Predictor(model, side), (example,), dynamic_shapes=free)
        for module in program.graph_module.modules():
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)  # which names local files
        if file is not None:
            write = _write_onnx if file.suffix == ".onnx" else _write_pt2
            write(program, file, json.dumps(model.class_names))
    return program


def check_destination(file: Path) -> None:
    if file.suffix not in (".onnx", ".pt2"):
        raise InputError(f"{file} must end in .onnx, or in .pt2 for torch.export")
    if file.suffix == ".onnx":
        import_extra("onnxscript", "onnx")


class _Predictor(nn.Module):
    def __init__(self, model: ABG, side: Side) -> None:
        super().__init__()
        self.side = side
        self.model = copy.deepcopy(model, {id(model.process_group): None}).to("cpu", torch.float32).eval()
        self.model.requires_grad_(False)
        self.model.context = [
            LayerContext(*(x.to("cpu", torch.float32) for x in layer)) for layer in model.context or []
        ]
        for edge in self.model.modules():
            if isinstance(edge, EdgeNetwork):
                edge.backend, edge.precision = "reference", "auto"
                edge.scores = partial(_in_slices, edge.scores)  # type: ignore[method-assign]

    def forward(self, features: Tensor) -> Tensor:
        k = self.model.config.frames
        centres = torch.arange(1, 2 * k, 2, device=features.device) * features.shape[1] // (2 * k)
        logits = self.model.encode(features.index_select(1, centres), self.side).logits
        return (logits / self.model.temperature).softmax(1)


def _in_slices(scores: Callable[..., Scores], stored: Tensor, rows: Tensor, *_: Any, **__: Any) -> Scores:
    count = min(1 + stored.numel() // _SLICE_ELEMENTS, _MOST_SLICES)
    parts = [scores(nodes, rows) for nodes in stored.chunk(count)]
    return parts[0]._replace(logits=torch.cat([part.logits for part in parts]))


def _write_pt2(program: ExportedProgram, file: Path, class_names: str) -> None:
    with atomic_path(file) as scratch, scratch.open("wb") as opened:
        torch.export.save(program, opened, extra_files={"class_names": class_names})


def _write_onnx(program: ExportedProgram, file: Path, class_names: str) -> None:
    size = sum(tensor.nbytes for tensor in program.state_dict.values())
    if size >= _LARGEST_ONNX:
        raise InputError(f"an ONNX file holds under 2 GiB, and this model has {format_bytes(size)}: use .pt2")
    converted = torch.onnx.export(
        program, input_names=["features"], output_names=["probabilities"], verbose=False
    )
    assert converted is not None
    shape = converted.model.graph.inputs[0].shape
    converted.rename_axes({str(shape[0]): "videos", str(shape[1]): "frames"})  # type: ignore[index]
    proto = converted.model_proto
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # the exporter's notes, with local paths
    proto.metadata_props.add(key="class_names", value=class_names)
    with atomic_path(file) as scratch:
        scratch.write_bytes(proto.SerializeToString())


@contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch's exporters warn of their own internals."""
    levels = {log: log.level for log in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    try:
        for log in levels:
            log.setLevel(logging.ERROR)
        with catch_warnings():
            simplefilter("ignore")
            yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)

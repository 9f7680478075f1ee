"""Prediction in which a video's result does not depend on its batch.

In a graph, videos of one domain meet only through the normalisers of the other domain's nodes. So a
model keeps one batch of nodes and normalisers for each layer, and scores new videos against those.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from abg_fast.graph import FrameBipartiteGraph


class LayerContext(NamedTuple):
    source: Tensor  # the layer's inputs
    target: Tensor
    rows: Tensor  # their log normalisers
    columns: Tensor


class Embedded(NamedTuple):
    probabilities: Tensor  # (videos, classes)
    embeddings: Tensor  # (videos, width), the classifier's input


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad(), torch.autocast(next(model.parameters()).device.type, enabled=False):
            yield
    finally:
        for module, training in modes:
            module.training = training


def extend(
    graph: FrameBipartiteGraph, rows: Tensor, context: list[LayerContext], are_targets: bool
) -> Tensor:
    for layer, kept in zip(graph.layers, context, strict=True):
        others = (kept.source, kept.rows) if are_targets else (kept.target, kept.columns)
        rows = layer.extend(rows, *others, are_targets)
    return rows

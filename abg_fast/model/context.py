"""What makes a video's result independent of its batch.

In a graph, videos of one domain meet only through the normalisers of the other domain's nodes. So a
model keeps one batch of nodes and normalisers for each layer, and scores new videos against those.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from abg_fast.domains.domain import Domain
from abg_fast.domains.wild import wild_videos
from abg_fast.edges.network import Stored
from abg_fast.errors import InputError
from abg_fast.graph import FrameBipartiteGraph

_CROWD = 8  # the mean and deviation of fewer videos say too much about each


class LayerContext(NamedTuple):
    source: Tensor  # the layer's inputs
    target: Tensor
    rows: Tensor  # their log normalisers
    columns: Tensor


def stand_ins(videos: Tensor, norm: Any, generator: torch.Generator) -> Tensor:
    """Gaussian noise shaped like `videos`, with each channel's mean and deviation, wild videos apart.

    For a few videos these come from the input `norm`, whose running statistics the model holds anyway.
    """
    tame = np.delete(np.arange(len(videos)), wild_videos(Domain.from_arrays(videos.float())))
    if len(tame) < _CROWD and getattr(norm, "running_mean", None) is not None:
        variance, mean = norm.running_var, norm.running_mean
    elif len(tame) > 1:
        variance, mean = torch.var_mean(videos[tame.tolist()].double(), (0, 1))
    else:
        raise InputError("a context made from one video would give it away: pass more, or exact=True")
    noise = torch.randn(videos.shape, generator=generator).to(videos.device)
    return (mean + variance.sqrt() * noise).to(videos.dtype)


def first_change(before: Mapping[str, Tensor], now: Mapping[str, Tensor]) -> str | None:
    """The name of a tensor that differs by more than its device and type."""
    if before.keys() != now.keys():
        return min(before.keys() ^ now.keys())
    for name, value in now.items():
        if not torch.equal(before[name].to(value), value):
            return name
    return None


def extend(
    graph: FrameBipartiteGraph, rows: Tensor, context: list[LayerContext], are_targets: bool
) -> Tensor:
    """Take `rows` through the graph, with the context in place of the other domain."""
    if are_targets:
        stored = [Stored(kept.source.to(rows), kept.rows.to(rows.device), True) for kept in context]
        return graph(None, rows, stored=stored).targets[-1]
    stored = [Stored(kept.target.to(rows), kept.columns.to(rows.device), False) for kept in context]
    return graph(rows, None, stored=stored).sources[-1]

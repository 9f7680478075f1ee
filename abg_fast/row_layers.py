"""Linear and BatchNorm layers over rows, shared by the edge and node networks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from abg_fast.collectives import Share, merge_moments
from abg_fast.precision import HALF_TYPES, sum_type


class Pointwise(nn.Conv2d):
    """A linear layer with the weight shape and initialisation of the authors' 1x1 convolutions."""

    def __init__(self, in_features: int, out_features: int, bias: bool = False) -> None:
        super().__init__(in_features, out_features, 1, bias=bias)

    def forward(self, rows: Tensor) -> Tensor:
        return F.linear(rows, self.weight.flatten(1), self.bias)


def uses_batch_statistics(norm: nn.BatchNorm1d) -> bool:
    return norm.training or norm.running_mean is None


class Found(NamedTuple):
    """A batch's statistics for one norm."""

    norm: nn.BatchNorm1d
    mean: Tensor
    var: Tensor  # biased
    channels: Tensor | None = None  # those that were measured, if not all


@torch.no_grad()
def track(batches: Sequence[Found], count: int) -> None:
    """Update running statistics as BatchNorm does. Taking several norms at once saves launches."""
    batches = [found for found in batches if found.norm.training and found.norm.running_mean is not None]
    if not batches:
        return
    counters: list[Any] = [found.norm.num_batches_tracked for found in batches]
    torch._foreach_add_(counters, 1)
    unbiased = torch._foreach_mul([found.var for found in batches], count / (count - 1))
    for (norm, mean, _, channels), var, counter in zip(batches, unbiased, counters, strict=True):
        buffers: list[Any] = [norm.running_mean, norm.running_var]
        values = [
            (x if channels is None else x.index_select(0, channels)).to(dtype=mean.dtype) for x in buffers
        ]
        if norm.momentum is None:
            torch._foreach_lerp_(values, [mean, var], [(1 / counter.to(mean.dtype)).expand_as(mean)] * 2)
        else:
            torch._foreach_lerp_(values, [mean, var], norm.momentum)
        for buffer, value in zip(buffers, values, strict=True):
            if channels is not None:
                buffer.index_copy_(0, channels, value.to(dtype=buffer.dtype))
            elif buffer.dtype != value.dtype:
                buffer.copy_(value)


def batch_norm(norm: nn.BatchNorm1d, rows: Tensor, share: Share | None) -> Tensor:
    """norm(rows), with statistics over every process's rows. SyncBatchNorm would refuse a CPU."""
    if share is None or not share.group or not uses_batch_statistics(norm):
        if norm.running_mean is not None and norm.running_mean.dtype in HALF_TYPES:
            rows = rows.to(norm.running_mean.dtype)  # autocast may have given the other half type
        return norm(rows)
    wide = rows.to(sum_type(rows.dtype))
    var, mean = torch.var_mean(wide, 0, correction=0)
    mean, var = merge_moments(mean, var, len(rows) / share.total, share.group)
    track([Found(norm, mean, var)], share.total)
    out = (wide - mean) * (var + norm.eps).rsqrt()
    return (out * norm.weight + norm.bias if norm.affine else out).to(rows.dtype)

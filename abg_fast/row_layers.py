"""Linear and BatchNorm layers over rows, shared by the edge and node networks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from abg_fast.collectives import Share, merge_moments
from abg_fast.precision import sum_type


class Pointwise(nn.Conv2d):
    """A linear layer with the weight shape and initialisation of the authors' 1x1 convolutions."""

    def __init__(self, in_features: int, out_features: int, bias: bool = False) -> None:
        super().__init__(in_features, out_features, 1, bias=bias)

    def forward(self, rows: Tensor) -> Tensor:
        return F.linear(rows, self.weight.flatten(1), self.bias)


def uses_batch_statistics(norm: nn.BatchNorm1d) -> bool:
    return norm.training or norm.running_mean is None


@torch.no_grad()
def track(
    norm: nn.BatchNorm1d, mean: Tensor, var: Tensor, count: int, channels: Tensor | None = None
) -> None:
    """Update running statistics as BatchNorm does, for `channels` alone if given."""
    if not norm.training or norm.running_mean is None:
        return
    assert norm.running_var is not None and norm.num_batches_tracked is not None
    norm.num_batches_tracked.add_(1)
    rate = norm.momentum if norm.momentum is not None else 1 / norm.num_batches_tracked.to(mean.dtype)
    for buffer, value in ((norm.running_mean, mean), (norm.running_var, var * (count / (count - 1)))):
        old = buffer if channels is None else buffer[channels]
        new = old.to(value.dtype).lerp(value, rate).to(buffer.dtype)
        if channels is None:
            buffer.copy_(new)
        else:
            buffer.index_copy_(0, channels, new)


def batch_norm(norm: nn.BatchNorm1d, rows: Tensor, share: Share | None) -> Tensor:
    """norm(rows), with statistics over every process's rows. SyncBatchNorm would refuse a CPU."""
    if share is None or not share.group or not uses_batch_statistics(norm):
        return norm(rows)
    wide = rows.to(sum_type(rows.dtype))
    var, mean = torch.var_mean(wide, 0, correction=0)
    mean, var = merge_moments(mean, var, len(rows) / share.total, share.group)
    track(norm, mean, var, share.total)
    out = (wide - mean) * (var + norm.eps).rsqrt()
    return (out * norm.weight + norm.bias if norm.affine else out).to(rows.dtype)

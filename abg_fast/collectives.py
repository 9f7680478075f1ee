"""One graph over several processes.

Everything rests on one sum over processes, which serves uneven shares on NCCL and gloo alike.
Gradients follow SyncBatchNorm's convention: a process's backward pass gives its part of the gradient
of the sum of all processes' losses, and DistributedDataParallel then averages the parts.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from abg_fast.errors import InputError


def all_sum(x: Tensor, group: str) -> Tensor:
    """Sum over the processes of the group named `group`; "" is this process alone. Differentiable."""
    return _AllSum.apply(x, group) if group else x


def all_logsumexp(x: Tensor, group: str) -> Tensor:
    if not group:
        return x
    top = _all_reduce(x, group, dist.ReduceOp.MAX)
    return top + all_sum((x - top).exp(), group).log()


def merge_moments(mean: Tensor, var: Tensor, share: float, group: str) -> tuple[Tensor, Tensor]:
    """Mean and variance of all rows, from those of this process's `share` of them."""
    if not group:
        return mean, var
    whole = all_sum(share * mean, group)
    return whole, all_sum(share * (var + (mean - whole).square()), group)


def _all_reduce(x: Tensor, group: str, op: Any) -> Tensor:
    x = x.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(x, op, dist.distributed_c10d._resolve_process_group(group))  # type: ignore[arg-type]
    return x


class _AllSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: str) -> Tensor:
        ctx.group = group
        return _all_reduce(x, group, dist.ReduceOp.SUM)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return all_sum(grad, ctx.group), None


@dataclass(frozen=True)
class Share:
    """This process's rows, `start` to `stop`, of the `total` that the group holds."""

    group: str
    start: int
    stop: int
    total: int

    @staticmethod
    def whole(rows: Tensor) -> "Share":
        return Share("", 0, rows.shape[0], rows.shape[0])

    @staticmethod
    def exchange(
        source: Tensor, target: Tensor, group: "dist.ProcessGroup | None"
    ) -> tuple["Share", "Share"]:
        """Learn every process's row counts. With a group this waits for the device."""
        if group is None:
            return Share.whole(source), Share.whole(target)
        rank = group.rank()
        counts = torch.zeros(2, group.size(), dtype=torch.int64)
        counts[:, rank] = torch.tensor([len(source), len(target)])
        sides = all_sum(counts.to(source.device), group.group_name).tolist()
        if not all(map(all, sides)):
            raise InputError(
                f"every process needs source and target rows; they have {sides[0]} and {sides[1]}"
            )
        first, second = (Share(group.group_name, sum(n[:rank]), sum(n[: rank + 1]), sum(n)) for n in sides)
        return first, second

    def times(self, k: int) -> "Share":
        """The share of frames that goes with this share of videos."""
        return Share(self.group, self.start * k, self.stop * k, self.total * k)

    def gather(self, rows: Tensor) -> Tensor:
        """Everyone's rows, from this process's (rows, width)."""
        return (
            all_sum(F.pad(rows, (0, 0, self.start, self.total - self.stop)), self.group)
            if self.group
            else rows
        )

    def scatter_sum(self, rows: Tensor) -> Tensor:
        """This process's rows of the sum of everyone's (total, width)."""
        return all_sum(rows, self.group)[self.start : self.stop] if self.group else rows

"""BatchNorm's per-channel work by the kernels of csrc/cpu/channels.h, which know no other processes."""

from typing import Any

import torch
from torch import Tensor

from abg_fast.edges.backends.processor import run
from abg_fast.edges.custom_ops import is_watched
from abg_fast.edges.stage import Stage
from abg_fast.row_layers import Found


class CpuStage(Stage):
    def settle_on_batch(
        self, moments: Tensor, count: int, eps: float, unit: Tensor | None, group: str
    ) -> None:
        if group:
            super().settle_on_batch(moments, count, eps, unit, group)
        else:
            self._settle_at_once(moments, count, eps)

    def settle_on_running(self, eps: float, unit: Tensor | None) -> None:
        self.centre = self.weight.values.new_empty(self.table.shape[1])
        self._settle_at_once(None, 0, eps)

    def _settle_at_once(self, moments: Tensor | None, count: int, eps: float) -> None:
        centre, table = self.centre, self.table
        run(
            "settle",
            centre,
            table=table,
            channels=table.shape[1],
            moments=moments,
            pairs=count,
            centre=centre,
            eps=float(eps),
        )

    def backward(
        self,
        sums: Tensor,
        group: str,
        bound: Tensor | float | None,
        sum_unit: Tensor | None = None,
        scored: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        if group:
            return super().backward(sums, group, bound, sum_unit, scored)
        channels, pairs = sums.shape[1], self.pairs or 0
        terms = sums.new_empty(3, channels)
        run(
            "norm_terms",
            sums,
            table=self.table,
            channels=channels,
            pairs=pairs,
            scored=scored,
            sums=sums,
            terms=terms,
        )
        return terms, None


def track_at_once(found: Found, pairs: int) -> bool:
    """`track` for one norm, if it is of the usual kind and no tracer has to see that. Says whether it was."""
    norm, mean, var, kept = found
    if is_watched(mean) or not norm.training or norm.momentum is None:
        return False
    running: list[Any] = [norm.running_mean, norm.running_var]
    for buffer in running:
        if type(buffer) is not Tensor or buffer.dtype != torch.float32 or not buffer.is_contiguous():
            return False
    norm.num_batches_tracked.add_(1)  # type: ignore[union-attr]
    run(
        "track",
        mean,
        running_mean=running[0],
        running_var=running[1],
        mean=mean,
        var=var,
        kept=kept,
        count=mean.shape[0],
        channels=min(running[0].numel(), running[1].numel()),
        pairs=pairs,
        momentum=float(norm.momentum),
    )
    return True

"""One Linear-BatchNorm-LeakyReLU of the edge network: the per-channel algebra between passes.

A slab stores z = Z / unit - centre. The centre lies near the mean, so that rounding z loses little and
its variance can come from raw moments; the unit keeps float16 in range, and is None for other types.
Slab operations see neither: both are folded here into per-channel coefficients.

These vectors are short, so each operation on them costs only its launch. They are rows of one table,
written in place, which the backward pass takes as it is.
"""

from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.collectives import all_sum, merge_moments
from abg_fast.edges.backends.operands import Weight
from abg_fast.precision import PRODUCT_BITS, fit_unit

_WIDEST_MULTIPLE = 32


class Rows(NamedTuple):
    w: Tensor  # the score's weights; unused in the first layer
    beta: Tensor
    gamma: Tensor
    mean: Tensor  # of Z
    var: Tensor  # of Z, biased
    offset: Tensor  # the mean of z
    to_unit: Tensor  # ẑ = (z - offset) · to_unit
    scale: Tensor  # BatchNorm's output is scale · z + shift
    shift: Tensor


ROWS = len(Rows._fields)
W, BETA, MEAN, OFFSET, SCALE = map(Rows._fields.index, ("w", "beta", "mean", "offset", "scale"))


def _agreed(rows: Tensor) -> Tensor:
    """At a width that all processes share, whichever backend padded theirs."""
    return F.pad(rows, (0, -rows.shape[1] % _WIDEST_MULTIPLE))


class Stage:
    def __init__(self, weight: Tensor, table: Tensor, pairs: int | None, centre: Tensor) -> None:
        """`pairs` counts those behind the batch's statistics, and is None under running ones."""
        self.weight, self.table, self.pairs = Weight(weight), table, pairs
        self.affine, self.centre = table[SCALE:], centre

    @cached_property
    def rows(self) -> Rows:
        return Rows(*self.table.unbind())

    def settle_on_batch(
        self, moments: Tensor, count: int, eps: float, unit: Tensor | None, group: str
    ) -> None:
        """Take the batch's statistics from Σz and Σz² over this process's `count` pairs."""
        rows = self.rows
        self.table[OFFSET : OFFSET + 2].add_(moments, alpha=1 / count)  # to zeros
        square = rows.to_unit  # a row that `_settle` has yet to fill
        torch.addcmul(square, rows.offset, rows.offset, value=-1, out=rows.var).clamp_min_(0)
        torch.add(rows.offset, self.centre, out=rows.mean)
        if unit is not None:
            self.table[MEAN:OFFSET].mul_(unit)
            rows.var.mul_(unit)
        if group:
            assert self.pairs is not None
            mean, var = _agreed(self.table[MEAN:OFFSET])
            merged = merge_moments(mean, var, count / self.pairs, group)
            mean, var = torch.stack(merged)[:, : len(rows.mean)]
            shift = mean - rows.mean
            rows.offset.add_(shift if unit is None else shift / unit)
            rows.mean.copy_(mean)
            rows.var.copy_(var)
        self._settle(eps, unit)

    def settle_on_running(self, eps: float, unit: Tensor | None) -> None:
        """Take the running statistics. The centre is their mean, so it does not depend on the batch."""
        mean = centre = self.rows.mean
        if unit is not None:
            mean = mean / unit
            centre = mean.clamp(-(2.0**PRODUCT_BITS), 2.0**PRODUCT_BITS)
        self.centre = centre.to(self.weight.values.dtype, copy=True)
        torch.sub(mean, self.centre, out=self.rows.offset)
        self._settle(eps, unit)

    def _settle(self, eps: float, unit: Tensor | None) -> None:
        """Fix BatchNorm as `affine`."""
        rows = self.rows
        torch.add(rows.var, eps, out=rows.to_unit).rsqrt_()
        if unit is not None:
            rows.to_unit.mul_(unit)
        torch.mul(rows.gamma, rows.to_unit, out=rows.scale)
        torch.addcmul(rows.beta, rows.offset, rows.scale, value=-1, out=rows.shift)

    def fit_activations(self, out: Tensor) -> None:
        """Divide `affine` by a unit, written to `out`, that brings the activations into float16's range."""
        if self.pairs is None:
            factor, term = torch.linalg.vector_norm(self.affine, torch.inf, 1)
            reach = 2.0 ** (PRODUCT_BITS + 1)  # of z
        else:
            term, factor = torch.linalg.vector_norm(self.table[BETA:MEAN], torch.inf, 1)
            reach = self.pairs**0.5  # of ẑ, since Σẑ² ≤ P
        self.affine.div_(fit_unit(torch.add(term, factor, alpha=reach, out=out)))

    def backward(
        self,
        sums: Tensor,
        group: str,
        bound: Tensor | float | None,
        sum_unit: Tensor | None = None,
        scored: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Turn a pass's Σu and Σuz into Σu and Σuẑ in place, and return BatchNorm's backward.

        That is dz = a (u - Σu/P - ẑ Σuẑ/P), where a is `scale`, times w if the layer is `scored`. It comes
        as the terms in u, z and 1. With a `bound` on u, they are divided by the unit, returned too, that
        brings dz into float16's range. `sum_unit` is what u has been divided by.
        """
        rows, pairs = self.rows, self.pairs
        sum_u, sum_uz = sums.unbind()
        sum_uz.addcmul_(rows.offset, sum_u, value=-1).mul_(rows.to_unit)
        terms = F.pad(self.table[SCALE : SCALE + 1], (0, 0, 0, 2))
        a, b, c = terms.unbind()
        if scored:
            a.mul_(rows.w)
        if pairs is not None:
            if group:
                common = 1.0 if sum_unit is None else sum_unit  # each process has its own units
                sum_u, sum_uz = all_sum(_agreed(sums * common), group)[:, : len(a)] / common
            b.addcmul_(a, sum_uz, value=-1 / pairs)
            c.addcmul_(a, sum_u, value=-1 / pairs)
        unit = None
        if bound is not None:
            most_a, most_b, most_c = torch.linalg.vector_norm(terms, torch.inf, 1)
            most_c.add_(most_b, alpha=(pairs or 0) ** 0.5)
            if isinstance(bound, Tensor):
                most_c.addcmul_(most_a, bound)
            else:
                most_c.add_(most_a, alpha=bound)
            unit = fit_unit(most_c)
            terms.div_(unit)
        # So far the terms are in u, ẑ and 1.
        b.mul_(rows.to_unit)
        c.addcmul_(b, rows.offset, value=-1)
        return terms, unit

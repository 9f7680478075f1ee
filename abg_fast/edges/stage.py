"""One Linear-BatchNorm-LeakyReLU of the edge network: the per-channel algebra between passes.

A slab stores z = gain·Z - centre. The centre lies near the mean, so that rounding z loses little and
its variance can come from raw moments; the gain keeps float16 in range. Slab operations see neither:
both are folded here into weights and per-channel coefficients.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from abg_fast.collectives import all_sum, merge_moments
from abg_fast.precision import OPERAND_BITS, WEIGHT_BITS, Gain


class Statistics(NamedTuple):
    mean: Tensor  # of Z
    var: Tensor  # of Z, biased
    centre: Tensor
    offset: Tensor  # what `mean` is in stored z


class Stage:
    def __init__(
        self, weight: Tensor, vectors: Tensor, eps: float, input_gain: Gain, operand: torch.dtype
    ) -> None:
        self.gamma, self.beta, self.eps, self.operand = vectors[0], vectors[1], eps, operand
        self.input_gain = input_gain
        self.weight_gain = Gain.fit(
            operand, lambda: torch.cat([weight.abs().sum(0), weight.abs().sum(1)]), WEIGHT_BITS
        )
        self.weight = self.weight_gain.apply(weight).to(operand)
        self.gain = input_gain.times(self.weight_gain)

    def aim(self, inputs: Tensor) -> Tensor:
        """Centre on a sample of stored inputs, and return the sample's z."""
        z = inputs.to(self.operand) @ self.weight.T
        self.centre = z.mean(0)
        return z - self.centre

    def measured(self, moments: Tensor, count: int, pairs: int, group: str) -> Statistics:
        """Batch statistics from Σz and Σz² over this process's `count` of all `pairs`."""
        offset, square = moments / count
        centre = self.centre.to(offset.dtype)
        var = self.gain.undo(self.gain.undo(square.addcmul(offset, offset, value=-1).clamp_min(0)))
        own = self.gain.undo(centre + offset)
        mean, var = merge_moments(own, var, count / pairs, group)
        return Statistics(mean, var, centre, offset + self.gain.apply(mean - own) if group else offset)

    def given(self, mean: Tensor, var: Tensor) -> Statistics:
        """Running statistics. Their centre does not depend on the batch."""
        centre = scaled = self.gain.apply(mean)
        if self.operand == torch.float16:
            limit = 2.0 ** (OPERAND_BITS + WEIGHT_BITS)
            centre = scaled.clamp(-limit, limit)
        centre = centre.to(self.operand).to(mean.dtype)
        return Statistics(mean, var, centre, scaled - centre)

    def settle(self, statistics: Statistics, pairs: int | None, feeds_product: bool) -> None:
        """Fix BatchNorm as `affine`. `pairs` is None under running statistics."""
        self.statistics, self.pairs = statistics, pairs
        self.centre = statistics.centre.to(self.operand)
        self.inverse_std = (statistics.var + self.eps).rsqrt()
        self.to_unit = self.gain.undo(self.inverse_std)  # ẑ = (z - offset)·to_unit
        scale = self.gamma * self.to_unit
        affine = torch.stack([scale, self.beta.addcmul(statistics.offset, scale, value=-1)])
        self.output_gain = (
            Gain.fit(self.operand, self._output_bounds, OPERAND_BITS) if feeds_product else Gain()
        )
        self.affine = self.output_gain.apply(affine)
        if feeds_product:
            # A constant channel can have any scale, since its z is zero; infinity would make that NaN.
            largest = torch.finfo(self.operand).max
            self.operand_affine = self.affine.clamp(-largest, largest).to(self.operand)

    def _output_bounds(self) -> Tensor:
        product = 2.0**OPERAND_BITS * self.weight.abs().sum(1, dtype=torch.float32)
        unit = (product + self.statistics.centre.abs() + self.statistics.offset.abs()) * self.to_unit
        if self.pairs is not None:
            unit = unit.clamp_max(self.pairs**0.5)  # Σẑ² ≤ P
        return self.beta.abs().addcmul(unit, self.gamma.abs())

    def input_grad_bounds(self) -> Tensor:
        """What each channel of dZ·weight stays under in float16, as stored."""
        return 2.0**OPERAND_BITS * self.weight.abs().sum(0, dtype=torch.float32)

    def backward(
        self,
        sums: Tensor,
        gain: Gain,
        bounds: Callable[[], Tensor | float],
        group: str,
        weight: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Gain]:
        """Turn a pass's Σu and Σuz into BatchNorm's backward. u carries `gain` and is within `bounds()`.

        dZ = (γ·weight/σ)(u - Σu/P - ẑ·Σuẑ/P). Returns this process's true Σuẑ and Σu, the terms of
        dZ in u, z and 1, and the gain that dZ will carry.
        """
        offset = self.statistics.offset
        own = gain.undo(torch.stack([sums[1].addcmul(offset, sums[0], value=-1) * self.to_unit, sums[0]]))
        a = self.inverse_std * (self.gamma if weight is None else self.gamma * weight)
        pairs = self.pairs
        mean_uz, mean_u = torch.zeros_like(own) if pairs is None else gain.apply(all_sum(own, group)) / pairs
        minus_a = -a
        b = minus_a * self.to_unit * mean_uz
        terms = torch.stack([a, b, (minus_a * mean_u).addcmul(b, offset, value=-1)])
        extra = Gain.fit(
            self.operand,
            lambda: a.abs() * (bounds() + mean_u.abs() + (pairs or 0) ** 0.5 * mean_uz.abs()),
            OPERAND_BITS,
        )
        return own, extra.apply(terms), gain.times(extra)

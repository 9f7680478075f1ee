"""Which type the products run in, and the scaling that keeps float16 in range."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Precision = Literal["auto", "bfloat16", "float16", "float32", "float64"]
HALF_TYPES = (torch.bfloat16, torch.float16)

# In float16 every operand stays under 2^10 and every row and column of a weight sums to under 2^4
# in magnitude. So no product passes 2^14, nor a centred one 2^15, and none can overflow.
OPERAND_BITS, WEIGHT_BITS = 10, 4


def operand_type(precision: Precision, dtype: torch.dtype, device_type: str) -> torch.dtype:
    """The type of the products' operands for inputs of `dtype`."""
    if precision != "auto":
        return getattr(torch, precision)
    if dtype != torch.float64 and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    if dtype == torch.float32 and device_type == "cuda":
        from abg_fast.edges.backends.gpu import convolutions_use_tf32

        # Scaled float16 has TF32's mantissa at twice its rate.
        return torch.float16 if convolutions_use_tf32() else dtype
    return dtype


def sum_type(operand: torch.dtype) -> torch.dtype:
    """The type of sums, statistics, logits and edges."""
    return torch.float64 if operand == torch.float64 else torch.float32


class Gain(NamedTuple):
    """A power of two, held on the device, by which stored values exceed true ones. None is 1."""

    factor: Tensor | None = None

    @staticmethod
    def fit(dtype: torch.dtype, bounds: Callable[[], Tensor], bits: int) -> "Gain":
        """Bring the largest of `bounds()` just under 2^bits. Only float16 needs it.

        Zero and non-finite bounds give 1, so such values pass through as they are.
        """
        if dtype != torch.float16:
            return Gain()
        exponent = (bits - bounds().amax().log2()).floor()
        return Gain(exponent.nan_to_num(0, 0, 0).clamp(-60, 60).exp2())

    def apply(self, x: Tensor) -> Tensor:
        return x if self.factor is None else x * self.factor

    def undo(self, x: Tensor) -> Tensor:
        return x if self.factor is None else x / self.factor

    def times(self, other: "Gain") -> "Gain":
        return self if other.factor is None else Gain(self.apply(other.factor))

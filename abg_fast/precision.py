"""Which type the products run in, and the scaling that keeps float16 in range."""

from typing import Literal

import torch
from torch import Tensor

from abg_fast.devices import constant_when_traced

Precision = Literal["auto", "bfloat16", "float16", "float32", "float64"]
HALF_TYPES = (torch.bfloat16, torch.float16)

# In float16 every operand stays under 2^10 and every row and column of a weight sums to under 2^4
# in magnitude. So no product passes 2^14, nor a centred one 2^15, and none can overflow.
OPERAND_BITS, WEIGHT_BITS = 10, 4
PRODUCT_BITS = OPERAND_BITS + WEIGHT_BITS


@constant_when_traced
def _convolutions_use_tf32() -> bool:
    return torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]


def operand_type(precision: Precision, dtype: torch.dtype, device_type: str) -> torch.dtype:
    """The type of the products' operands for inputs of `dtype`."""
    if precision != "auto":
        return getattr(torch, precision)
    if dtype != torch.float64 and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    if dtype == torch.float32 and device_type == "cuda":
        # Scaled float16 has TF32's mantissa at twice its rate.
        return torch.float16 if _convolutions_use_tf32() else dtype
    return dtype


def sum_type(operand: torch.dtype) -> torch.dtype:
    """The type of sums, statistics, logits and edges."""
    return torch.float64 if operand == torch.float64 else torch.float32


def fit_unit(bounds: Tensor, bits: int = 0) -> Tensor:
    """In place, the powers of two that divide `bounds` to just under 2^bits. They stay on the device.

    Zero and non-finite bounds give 1, so such values pass through as they are.
    """
    exponents = bounds.log2_().ceil_()
    if bits:
        exponents.sub_(bits)
    return exponents.nan_to_num_(0, 0, 0).exp2_()

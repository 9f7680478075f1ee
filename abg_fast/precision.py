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
_SMALLEST_UNIT = 1e-33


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


def fit_unit(bound: Tensor) -> Tensor:
    """In place, what divides `bound` to 2^OPERAND_BITS. It stays on the device, and is 1 for a bound of 0."""
    return torch.threshold_(bound.mul_(2.0**-OPERAND_BITS), _SMALLEST_UNIT, 1.0)


def floor_to_powers_of_two(units: Tensor) -> Tensor:
    """In place, for float32. Dividing by these rounds nothing.

    Zero and non-finite units give 1, so such values pass through as they are.
    """
    units.view(torch.int32).bitwise_and_(0x7F800000)  # the exponent alone
    return torch.threshold_(units, _SMALLEST_UNIT, 1.0).nan_to_num_(posinf=1.0)

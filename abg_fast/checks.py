"""Refusing bad arguments before any kernel runs."""

from typing import Any, get_args

import torch
from torch import Tensor

from abg_fast.errors import InputError
from abg_fast.precision import HALF_TYPES

MAX_ROWS = 1 << 21
MAX_WIDTH = 1 << 16


def check_choice(name: str, value: str, choices: Any) -> None:
    """`choices` is a Literal type."""
    if value not in get_args(choices):
        raise InputError(f"{name} is {value!r}; choose from {', '.join(get_args(choices))}")


def check_count(name: str, value: int, least: int = 1, most: int = MAX_WIDTH) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= most:
        raise InputError(f"{name} is {value!r}; it must be a whole number from {least} to {most:,}")


def check_dropout(dropout: float) -> None:
    if not 0 <= dropout < 1:
        raise InputError(f"dropout is {dropout}; it must be at least 0 and less than 1")


def _autocast_converts(*tensors: Tensor) -> bool:
    converted = (torch.float32, *HALF_TYPES)
    return all(x.dtype in converted and torch.is_autocast_enabled(x.device.type) for x in tensors)


def check_side(name: str, x: Any, ranks: tuple[int, ...], width: int, weight: Tensor) -> None:
    """Check one input against a module's `width` and one of its weights."""
    if not isinstance(x, Tensor):
        raise InputError(f"{name} is a {type(x).__name__}; expected a torch.Tensor")
    if x.ndim not in ranks or x.shape[-1] != width:
        forms = " or ".join(f"({'rows' if rank == 2 else 'videos, frames'}, {width})" for rank in ranks)
        raise InputError(f"{name} has shape {tuple(x.shape)}; expected {forms}")
    if not 0 < x.numel() <= MAX_ROWS * width:
        raise InputError(f"{name} has shape {tuple(x.shape)}; it needs from 1 to {MAX_ROWS:,} rows")
    if x.device != weight.device:
        raise InputError(
            f"{name} is on {x.device} but the weights are on {weight.device}; move one with .to()"
        )
    mixed = x.dtype in HALF_TYPES and weight.dtype == torch.float32
    if x.dtype != weight.dtype and not mixed and not _autocast_converts(x, weight):
        raise InputError(f"{name} is {x.dtype} but the weights are {weight.dtype}; convert one with .to()")

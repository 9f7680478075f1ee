"""Padding masks. Padded rows are taken out before a layer and put back as zeros, so they cost nothing."""

import torch
from torch import Tensor

from abg_fast.errors import InputError


def real_rows(name: str, x: Tensor, mask: Tensor | None) -> Tensor:
    """Which of the rows of x (..., D), counted flat, are real. On a GPU this waits for the mask.

    The mask has an entry for each row, or for each video of (videos, K, D).
    """
    rows = x.shape[:-1]
    if mask is None:
        return torch.arange(rows.numel(), device=x.device)
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
        found = mask.dtype if isinstance(mask, Tensor) else f"a {type(mask).__name__}"
        raise InputError(f"{name}_mask is {found}; give a boolean tensor that is True for real rows")
    if mask.shape not in (rows, rows[:1]):
        raise InputError(f"{name}_mask has shape {tuple(mask.shape)}; {name} needs {tuple(rows)}")
    if mask.shape != rows:
        mask = mask[:, None].expand(rows)
    real = mask.flatten().nonzero()[:, 0].to(x.device)
    if not len(real):
        raise InputError(f"{name}_mask is False everywhere; it must be True for real rows")
    return real


def restore(x: Tensor, dim: int, real: Tensor, size: int) -> Tensor:
    """x with its rows along `dim` at the places `real` of `size`, and zeros between."""
    shape = list(x.shape)
    shape[dim] = size
    return x.new_zeros(shape).index_copy_(dim, real, x)

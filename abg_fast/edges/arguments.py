"""What the edge operation takes, and the channels that dropout leaves of it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.edges.backends.operands import Shape
from abg_fast.padding import restore


class Inputs(NamedTuple):
    """What is differentiated. Weights come whole, in the shapes of 1x1 convolutions."""

    source: Tensor  # (N, D)
    target: Tensor  # (M, D)
    w1: Tensor  # (H1, D, 1, 1)
    gamma1: Tensor
    beta1: Tensor
    w2: Tensor  # (H2, H1, 1, 1)
    gamma2: Tensor
    beta2: Tensor
    w: Tensor  # (1, H2, 1, 1)
    bias: Tensor  # (1)


class State(NamedTuple):
    """What is not: the channels that dropout keeps (None for all), and the running statistics (None
    where the batch's are used)."""

    kept1: Tensor | None
    mean1: Tensor | None
    var1: Tensor | None
    kept2: Tensor | None
    mean2: Tensor | None
    var2: Tensor | None


def shape_of(x: Inputs, state: State) -> Shape:
    """Counting only the channels that are kept."""
    channels1 = (x.gamma1 if state.kept1 is None else state.kept1).shape[0]
    channels2 = (x.gamma2 if state.kept2 is None else state.kept2).shape[0]
    return Shape(x.source.shape[0], x.target.shape[0], x.source.shape[1], channels1, channels2)


def take(x: Tensor, dim: int, kept: Tensor | None) -> Tensor:
    return x if kept is None else x.index_select(dim, kept)


def take_both(x: Tensor, rows: Tensor | None, columns: Tensor | None, at_once: bool = False) -> Tensor:
    """`at_once` takes fewer operations, which are several times slower on a CPU."""
    if at_once and rows is not None and columns is not None:
        return x[rows[:, None], columns]
    return take(take(x, 0, rows), 1, columns)


def as_operand(x: Tensor, shape: tuple[int, int], dtype: torch.dtype, unit: Tensor | None = None) -> Tensor:
    """x / unit in a new matrix of `dtype`, with zeros up to `shape`."""
    if unit is None and x.dtype == dtype:
        return F.pad(x, (0, shape[1] - x.shape[1], 0, shape[0] - x.shape[0])).contiguous()
    if x.shape == shape:
        corner = out = x.new_empty(shape, dtype=dtype)
    else:
        out = x.new_zeros(shape, dtype=dtype)
        corner = out[: x.shape[0], : x.shape[1]]
    if unit is None:
        corner.copy_(x)
    else:
        torch.div(x.to(unit.dtype), unit, out=corner)
    return out


def _first(x: Tensor, dim: int, count: int) -> Tensor:
    return x if x.shape[dim] == count else x.narrow(dim, 0, count)


def put_back(x: Tensor, dim: int, kept: Tensor | None, size: int) -> Tensor:
    """The reverse of `take` on a matrix, with zeros for what was dropped. Padding is cut off."""
    if kept is None:
        return _first(x, dim, size)
    if dim == 1:  # where index_copy_ takes the columns one by one
        return x.new_zeros(x.shape[0], size).scatter_(1, kept.expand(x.shape[0], -1), x)
    return restore(_first(x, 0, kept.shape[0]), 0, kept, size)


def put_back_both(
    x: Tensor, rows: Tensor | None, columns: Tensor | None, shape: tuple[int, int], at_once: bool = False
) -> Tensor:
    if at_once and rows is not None and columns is not None:
        return x.new_zeros(shape).index_put_((rows[:, None], columns), x[: rows.shape[0], : columns.shape[0]])
    return put_back(put_back(x, 1, columns, shape[1]), 0, rows, shape[0])

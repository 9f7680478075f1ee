"""Eq. 1's double normalisation of the affinities sigmoid(logits), in the log domain.

Either order gives E = exp(logsigmoid(logits) - rows - columns). The ops take columns first; the
other order is the same on the transpose.
"""

from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.collectives import all_logsumexp, all_sum
from abg_fast.edges.backends import slab_ops
from abg_fast.edges.logits_op import on_device_of

Order = Literal["columns-first", "rows-first"]


class Normalized(NamedTuple):
    edges: Tensor  # (N, M)
    rows: Tensor  # (N), the source rows' log normalisers
    columns: Tensor  # (M)


def normalize_edges(logits: Tensor, order: Order, backend: str, group: str = "") -> Normalized:
    """Only `edges` carries gradient. With a `group`, each process holds some rows of `logits`."""
    flip = order == "rows-first"
    logits = logits.T if flip else logits
    if backend == "reference":
        a = F.logsigmoid(logits)
        once = a.log_softmax(0)
        edges, rows, columns = once.softmax(1), once.logsumexp(1).detach(), a.logsumexp(0).detach()
    else:
        edges, rows, columns = double_normalize(logits, backend, *(("", group) if flip else (group, "")))
    return Normalized(edges.T, columns, rows) if flip else Normalized(edges, rows, columns)


def extend_edges(logits: Tensor, stored: Tensor, new_first: bool) -> Tensor:
    """Edges from stored rows to new columns, no column depending on another.

    `stored` holds the rows' normalisers against an earlier batch. `new_first` says whether the new
    side is the one that is normalised first.
    """
    a = F.logsigmoid(logits)
    if new_first:
        return (a.log_softmax(0) - stored[:, None]).exp()
    return (a - stored[:, None]).softmax(0)


@torch.library.custom_op("abg_fast::double_normalize", mutates_args=())
def double_normalize(
    logits: Tensor, backend: str, rows_group: str, columns_group: str
) -> tuple[Tensor, Tensor, Tensor]:
    """The fields of `Normalized`. A group is named for the dimension that is divided over it."""
    ops, logits = slab_ops(backend), logits.contiguous()
    with on_device_of(logits):
        columns = all_logsumexp(ops.column_normalizers(logits), rows_group)
        rows = all_logsumexp(ops.row_normalizers(logits, columns), columns_group)
        return ops.edges(logits, columns, rows), rows, columns


@double_normalize.register_fake
def _(logits: Tensor, *_: Any) -> tuple[Tensor, ...]:
    n, m = logits.shape
    return logits.new_empty(n, m), logits.new_empty(n), logits.new_empty(m)


@torch.library.custom_op("abg_fast::double_normalize_backward", mutates_args=())
def double_normalize_backward(
    grad: Tensor,
    logits: Tensor,
    edges: Tensor,
    columns: Tensor,
    backend: str,
    rows_group: str,
    columns_group: str,
) -> Tensor:
    ops, grad, logits = slab_ops(backend), grad.contiguous(), logits.contiguous()
    with on_device_of(grad):
        p = all_sum(ops.row_sums(grad, edges), columns_group)
        q = all_sum(ops.column_sums(grad, edges, p), rows_group)
        return ops.logit_grad(grad, edges, logits, columns, p, q)


@double_normalize_backward.register_fake
def _(grad: Tensor, *_: Any) -> Tensor:
    return grad.new_empty(grad.shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    logits, *ctx.settings = inputs
    edges, rows, columns = output
    ctx.save_for_backward(logits, edges, columns)
    ctx.mark_non_differentiable(rows, columns)


def _backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Any, ...]:
    return double_normalize_backward(grad, *ctx.saved_tensors, *ctx.settings), None, None, None


double_normalize.register_autograd(_backward, setup_context=_remember)

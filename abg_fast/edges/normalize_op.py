"""Eq. 1's double normalisation of the affinities sigmoid(logits), in the log domain.

Either order gives E = exp(logsigmoid(logits) - rows - columns). The ops take columns first; the
other order is the same on the transpose.
"""

from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.collectives import all_logsumexp, all_sum
from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.edges.custom_ops import Operation, final_gradients, is_watched

# Up to here PyTorch's softmax, which has few launches and keeps more matrices, beats the twins' passes.
_PLAIN_PAIRS = 1 << 20

Order = Literal["columns-first", "rows-first"]


class Normalized(NamedTuple):
    edges: Tensor  # (N, M)
    rows: Any  # (N), the source rows' log normalisers; None unless asked for
    columns: Any  # (M)


def normalize_edges(logits: Tensor, order: Order, backend: str, group: str, normalizers: bool) -> Normalized:
    """Only `edges` carries gradient. With a `group`, each process holds some rows of `logits`."""
    flip = order == "rows-first"
    logits = logits.T if flip else logits
    if _takes_passes(logits, backend, group):
        rows_group, columns_group = ("", group) if flip else (group, "")
        normalize = double_normalize if is_watched(logits) else _Eager.apply
        edges, rows, columns = normalize(logits, backend, rows_group, columns_group)
    else:
        a = F.logsigmoid(logits)
        once = a.log_softmax(0)
        edges, rows, columns = once.softmax(1), None, None
        if normalizers:
            rows, columns = once.detach().logsumexp(1), a.detach().logsumexp(0)
    return Normalized(edges.T, columns, rows) if flip else Normalized(edges, rows, columns)


def _takes_passes(logits: Tensor, name: str, group: str) -> bool:
    backend = backend_named(name)
    if not backend.slabbed:
        return False
    if group or backend.launch_bound or torch.compiler.is_compiling():
        return True
    return logits.numel() > _PLAIN_PAIRS


def extend_edges(logits: Tensor, stored: Tensor, new_first: bool) -> Tensor:
    """Edges from stored rows to new columns, no column depending on another.

    `stored` holds the rows' normalisers against an earlier batch. `new_first` says whether the new
    side is the one that is normalised first.
    """
    a = F.logsigmoid(logits)
    if new_first:
        return (a.log_softmax(0) - stored[:, None]).exp()
    return (a - stored[:, None]).softmax(0)


@Operation
def double_normalize(
    logits: Tensor, backend: str, rows_group: str, columns_group: str
) -> tuple[Tensor, Tensor, Tensor]:
    """The fields of `Normalized`. A group is named for the dimension that is divided over it."""
    ops, logits = backend_named(backend), logits.contiguous()
    columns = all_logsumexp(ops.column_normalizers(logits), rows_group)
    rows = all_logsumexp(ops.row_normalizers(logits, columns), columns_group)
    return ops.edges(logits, columns, rows), rows, columns


@double_normalize.op.register_fake
def _(logits: Tensor, *_: Any) -> tuple[Tensor, ...]:
    n, m = logits.shape
    return logits.new_empty(n, m), logits.new_empty(n), logits.new_empty(m)


@Operation
def double_normalize_backward(
    grad: Tensor, saved: list[Tensor], backend: str, rows_group: str, columns_group: str
) -> list[Tensor]:
    logits, edges, columns = saved
    ops, grad, logits = backend_named(backend), grad.contiguous(), logits.contiguous()
    p = all_sum(ops.row_sums(grad, edges), columns_group)
    q = all_sum(ops.column_sums(grad, edges, p), rows_group)
    return [ops.logit_grad(grad, edges, logits, columns, p, q)]


@double_normalize_backward.op.register_fake
def _(grad: Tensor, *_: Any) -> list[Tensor]:
    return [grad.new_empty(grad.shape)]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    logits, *ctx.settings = inputs
    edges, rows, columns = output
    ctx.save_for_backward(logits, edges, columns)
    ctx.mark_non_differentiable(rows, columns)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return None, None, None, None
    (found,) = final_gradients(double_normalize_backward, grad, list(ctx.saved_tensors), *ctx.settings)
    return found, None, None, None


double_normalize.op.register_autograd(_backward, setup_context=_remember)


class _Eager(torch.autograd.Function):
    """The same two rules, for calls that skip the dispatcher."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        output = double_normalize.direct(*inputs)
        _remember(ctx, inputs, output)
        return output

    backward = staticmethod(_backward)  # type: ignore[assignment]

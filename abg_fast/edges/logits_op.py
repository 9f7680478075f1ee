"""The schedule as a pair of functional custom ops, so that autograd and torch.compile can carry it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from abg_fast.edges import schedule
from abg_fast.edges.arguments import Inputs, State, shape_of
from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.edges.backends.operands import Shape
from abg_fast.edges.budget import plan_within
from abg_fast.edges.custom_ops import Operation, final_gradients, is_watched, refuse_other_derivatives
from abg_fast.edges.schedule import Gradients, Wanted
from abg_fast.edges.slabs import Job, Saved, Units
from abg_fast.edges.stage import MEAN, OFFSET, ROWS
from abg_fast.precision import HALF_TYPES, sum_type


class Settings(NamedTuple):
    """The ops take these as keywords."""

    backend: str
    operand: torch.dtype
    budget: int | None  # bytes, or the device's default
    share: float  # of the budget
    reread: bool  # whether any slab is needed twice
    pairs: int  # over all processes
    group: str


def _job(x: Inputs, state: State, settings: Settings) -> Job:
    """The plan follows from the arguments alone, so both ops and the fake arrive at the same one."""
    return _planned(shape_of(x, state), x.source.device, settings)


@lru_cache(maxsize=256)
def _planned(shape: Shape, device: torch.device, settings: Settings) -> Job:
    backend, operand = backend_named(settings.backend), settings.operand
    plan = plan_within(settings.budget, settings.share, shape, operand, backend, device, settings.reread)
    return Job(backend, operand, backend.padded(shape), plan, settings.reread, settings.pairs, settings.group)


@Operation
def edge_logits(
    source: Tensor,
    others: list[Tensor],
    kept1: Tensor | None,
    mean1: Tensor | None,
    var1: Tensor | None,
    kept2: Tensor | None,
    mean2: Tensor | None,
    var2: Tensor | None,
    *,
    eps: list[float],
    backend: str,
    operand: torch.dtype,
    budget: int | None,
    share: float,
    reread: bool,
    pairs: int,
    group: str,
) -> list[Tensor]:
    """Logits, then with `reread` the fields of `Saved`. `others` are the rest of `Inputs`."""
    x, chosen = Inputs(source, *others), State(kept1, mean1, var1, kept2, mean2, var2)
    job = _job(x, chosen, Settings(backend, operand, budget, share, reread, pairs, group))
    if reread:
        logits, saved = schedule.forward(x, chosen, (eps[0], eps[1]), job)
        return [logits, *saved]
    parts = []
    for target in x.target.split(job.plan.columns):
        narrower = job._replace(shape=job.shape._replace(targets=len(target)))
        parts.append(schedule.forward(x._replace(target=target), chosen, (eps[0], eps[1]), narrower)[0])
    return parts if len(parts) == 1 else [torch.cat(parts, 1)]


@edge_logits.op.register_fake
def _(source: Tensor, others: list[Tensor], *state: Any, eps: Any, **keywords: Any) -> list[Tensor]:
    x, chosen, settings = Inputs(source, *others), State(*state), Settings(**keywords)
    shape, operand, wide = shape_of(x, chosen), settings.operand, sum_type(settings.operand)
    n, m, d, h1, h2 = backend_named(settings.backend).padded(shape)
    logits = source.new_empty(n, m, dtype=wide)
    if not settings.reread:
        return [logits]
    if all(isinstance(size, int) for size in shape):
        plan = _job(x, chosen, settings).plan
        kept: list[Any] = [plan.z1 * m, plan.z2 * m]
    else:  # torch.compile would take minutes to reason about a symbolic plan
        kept = [torch.library.get_ctx().new_dynamic_size() for _ in range(2)]
    saved = Saved(
        table1=source.new_empty(ROWS, h1, dtype=wide),
        table2=source.new_empty(ROWS, h2, dtype=wide),
        centre1=source.new_empty(h1, dtype=operand),
        centre2=source.new_empty(h2, dtype=operand),
        w1=source.new_empty(h1, d, dtype=operand),
        w2=source.new_empty(h2, h1, dtype=operand),
        sides=source.new_empty(n + m if operand in HALF_TYPES else 0, d, dtype=operand),
        units=source.new_empty(len(Units._fields) if operand == torch.float16 else 0, dtype=wide),
        z1=source.new_empty(kept[0], h1, dtype=operand),
        z2=source.new_empty(kept[1], h2, dtype=operand),
    )
    return [logits, *saved]


@Operation
def edge_logits_backward(
    grad: Tensor,
    inputs: list[Tensor],
    state: list[Tensor | None],
    saved: list[Tensor],
    *,
    wanted: list[bool],
    backend: str,
    operand: torch.dtype,
    budget: int | None,
    share: float,
    reread: bool,
    pairs: int,
    group: str,
) -> list[Tensor]:
    """The fields of `Gradients`."""
    x, chosen = Inputs(*inputs), State(*state)
    job = _job(x, chosen, Settings(backend, operand, budget, share, reread, pairs, group))
    return list(schedule.backward(grad, x, chosen, Saved(*saved), Wanted(*wanted), job))


@edge_logits_backward.op.register_fake
def _(
    grad: Tensor, inputs: list[Tensor], state: Any, saved: Any, *, wanted: list[bool], **_: Any
) -> list[Tensor]:
    x, wants = Inputs(*inputs), Wanted(*wanted)
    grads = Gradients(
        source=grad.new_empty(x.source.shape if wants.sides else 0),
        target=grad.new_empty(x.target.shape if wants.sides else 0),
        w1=grad.new_empty(x.w1.shape[:2] if wants.w1 else 0),
        w2=grad.new_empty(x.w2.shape[:2] if wants.w2 else 0),
        vectors1=grad.new_empty(2, x.w1.shape[0]),
        vectors2=grad.new_empty(3, x.w2.shape[0]),
        bias=grad.new_empty(1),
    )
    return list(grads)


def _flops(inputs: list[Tensor], state: Sequence[Any]) -> tuple[int, int]:
    """Of each layer's product, on the kept channels. Padding and recomputation do not count."""
    n, m, d, h1, h2 = shape_of(Inputs(*inputs), State(*state))
    return 2 * n * m * d * h1, 2 * n * m * h1 * h2


@register_flop_formula(torch.ops.abg_fast.edge_logits, get_raw=True)
def _(source: Tensor, others: list[Tensor], *state: Any, **_: Any) -> int:
    return sum(_flops([source, *others], state))


@register_flop_formula(torch.ops.abg_fast.edge_logits_backward, get_raw=True)
def _(
    grad: Tensor, inputs: list[Tensor], state: list[Any], saved: Any, *, wanted: list[bool], **_: Any
) -> int:
    (first, second), wants = _flops(inputs, state), Wanted(*wanted)
    return first * (wants.sides + wants.w1) + second * (1 + wants.w2)


def _remember(ctx: Any, x: Inputs, state: State, settings: Settings, saved: Sequence[Tensor]) -> None:
    ctx.save_for_backward(*x, *saved)
    ctx.state, ctx.settings, ctx.needs = state, settings, [value.requires_grad for value in x]
    ctx.set_materialize_grads(False)  # or every kept slab would get a gradient of zeros


def _gradients(ctx: Any, grad: Tensor | None) -> list[Tensor | None]:
    """Those of `Inputs`."""
    count, needs = len(Inputs._fields), Inputs(*ctx.needs)
    if grad is None:
        return [None] * count
    tensors = list(ctx.saved_tensors)
    x, saved = tensors[:count], tensors[count:]
    wanted: list[Any] = [needs.source or needs.target, needs.w1, needs.w2]
    keywords = ctx.settings._asdict()
    grads = Gradients(
        *final_gradients(edge_logits_backward, grad, x, list(ctx.state), saved, wanted=wanted, **keywords)
    )
    (beta1, gamma1), (w, beta2, gamma2) = grads.vectors1.unbind(), grads.vectors2.unbind()
    like = Inputs(*x)
    w1 = grads.w1.view_as(like.w1) if needs.w1 else grads.w1
    w2 = grads.w2.view_as(like.w2) if needs.w2 else grads.w2
    result = Inputs(
        grads.source, grads.target, w1, gamma1, beta1, w2, gamma2, beta2, w.view_as(like.w), grads.bias
    )
    return [value if need else None for value, need in zip(result, needs, strict=True)]


def _remember_op(ctx: Any, inputs: Any, keyword_only_inputs: dict[str, Any], output: list[Tensor]) -> None:
    (source, others, *state), saved = inputs, output[1:]
    settings = Settings(*[keyword_only_inputs[name] for name in Settings._fields])
    _remember(ctx, Inputs(source, *others), State(*state), settings, saved)
    ctx.mark_non_differentiable(*saved)


def _differentiate_op(ctx: Any, grads: list[Tensor | None]) -> tuple[Any, ...]:
    source, *others = _gradients(ctx, grads[0])
    return source, others, *[None] * len(State._fields)


edge_logits.op.register_autograd(_differentiate_op, setup_context=_remember_op)


class _Eager(torch.autograd.Function):
    """The same two rules, for calls that skip the dispatcher."""

    @staticmethod
    def forward(
        ctx: Any, state: State, eps: list[float], settings: Settings, *x: Tensor
    ) -> tuple[Tensor, ...]:
        logits, *saved = edge_logits.direct(x[0], x[1:], *state, eps=eps, **settings._asdict())
        _remember(ctx, Inputs(*x), state, settings, saved)
        tables = saved[:2]
        ctx.mark_non_differentiable(*tables)
        return logits, *tables

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        return None, None, None, *_gradients(ctx, grad)


def slabbed_logits(
    x: Inputs, state: State, eps: list[float], settings: Settings
) -> tuple[Tensor, list[Tensor]]:
    """Logits (N, M), and each BatchNorm's (2, H) mean and biased variance, padded, if it measured them."""
    refuse_other_derivatives(*x)
    if settings.reread and not is_watched(x.source):
        logits, *saved = _Eager.apply(state, eps, settings, *x)
    else:
        logits, *saved = edge_logits(x.source, list(x[1:]), *state, eps=eps, **settings._asdict())
    return logits, [table[MEAN:OFFSET] for table in saved[:2]]

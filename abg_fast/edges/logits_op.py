"""The schedule as a pair of functional custom ops, so that autograd and torch.compile can carry it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from abg_fast.edges import schedule
from abg_fast.edges.budget import padded_shape, plan_within
from abg_fast.edges.schedule import Inputs, Saved, Settings

_COUNT = len(Inputs._fields)


@contextmanager
def on_device_of(x: Tensor) -> Iterator[None]:
    """Make the tensor's device current, and suspend autocast, which stays on inside a custom op."""
    kind = x.device.type
    with (
        torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext(),
        torch.cuda.device(x.device) if x.is_cuda else nullcontext(),
    ):
        yield


def _settings(
    x: Inputs,
    backend: str,
    operand: torch.dtype,
    budget: int | None,
    share: float,
    reread: bool,
    eps: list[float],
    pairs: int,
    group: str,
) -> Settings:
    """The plan follows from the arguments alone, so both ops and the fake arrive at the same one."""
    plan = plan_within(budget, share, x.shape, operand, backend, x.source.device, reread)
    return Settings(backend, operand, plan, (eps[0], eps[1]), pairs, group)


@torch.library.custom_op("abg_fast::edge_logits", mutates_args=())
def edge_logits(
    source: Tensor,
    target: Tensor,
    w1: Tensor,
    w2: Tensor,
    vectors1: Tensor,
    vectors2: Tensor,
    running1: Tensor | None,
    running2: Tensor | None,
    backend: str,
    operand: torch.dtype,
    budget: int | None,
    share: float,
    reread: bool,
    eps: list[float],
    pairs: int,
    group: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Logits, then the fields of `Saved`. The arguments after `running2` give `Settings`."""
    x = Inputs(source, target, w1, w2, vectors1, vectors2)
    settings = _settings(x, backend, operand, budget, share, reread, eps, pairs, group)
    with on_device_of(source):
        parts = [
            schedule.forward(x._replace(target=columns), running1, running2, settings)
            for columns in target.split(settings.plan.columns)
        ]
    logits, saved = parts[0]
    return logits if len(parts) == 1 else torch.cat([part for part, _ in parts], 1), *saved


@edge_logits.register_fake
def _(*arguments: Any) -> tuple[Tensor, ...]:
    x, settings = Inputs(*arguments[:_COUNT]), arguments[_COUNT + 2 :]
    backend, operand = settings[:2]
    (n, m, _, h1, h2), new = padded_shape(x.shape, backend), x.source.new_empty
    if all(isinstance(size, int) for size in x.shape):
        plan = _settings(x, *settings).plan
        pairs: list[Any] = [plan.z1 * m, plan.z2 * m]
    else:  # torch.compile would take minutes to reason about a symbolic plan
        pairs = [torch.library.get_ctx().new_dynamic_size() for _ in range(2)]
    return (
        new(n, m),
        new(4, h1),
        new(4, h2),
        new(pairs[0], h1, dtype=operand),
        new(pairs[1], h2, dtype=operand),
    )


@torch.library.custom_op("abg_fast::edge_logits_backward", mutates_args=())
def edge_logits_backward(
    grad: Tensor,
    inputs: list[Tensor],
    saved: list[Tensor],
    batch: list[bool],
    wanted: list[bool],
    backend: str,
    operand: torch.dtype,
    budget: int | None,
    share: float,
    reread: bool,
    eps: list[float],
    pairs: int,
    group: str,
) -> list[Tensor]:
    x = Inputs(*inputs)
    settings = _settings(x, backend, operand, budget, share, reread, eps, pairs, group)
    with on_device_of(grad):
        return schedule.backward(grad, x, Saved(*saved), (batch[0], batch[1]), wanted, settings)


@edge_logits_backward.register_fake
def _(
    grad: Tensor, inputs: list[Tensor], saved: Any, batch: Any, wanted: list[bool], *_: Any
) -> list[Tensor]:
    return [x.new_empty(x.shape) for x, flag in zip(inputs, wanted, strict=True) if flag]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    tensors, (running1, running2, *ctx.settings) = inputs[:_COUNT], inputs[_COUNT:]
    ctx.batch = [running1 is None, running2 is None]
    ctx.wanted = [x.requires_grad for x in tensors]
    ctx.save_for_backward(*tensors, *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # or every kept slab would get a gradient of zeros


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Any, ...]:
    grads: list[Tensor | None] = [None] * len(ctx.wanted)
    if grad is not None:
        tensors = list(ctx.saved_tensors)
        found = iter(
            edge_logits_backward(
                grad, tensors[:_COUNT], tensors[_COUNT:], ctx.batch, ctx.wanted, *ctx.settings
            )
        )
        grads = [next(found) if flag else None for flag in ctx.wanted]
    return *grads, *[None] * (2 + len(ctx.settings))


edge_logits.register_autograd(_backward, setup_context=_remember)

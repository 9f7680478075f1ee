"""What the two custom operations share."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from abg_fast.errors import InputError

USE_REFERENCE = 'build the layer with backend="reference", which holds the whole N x M x D tensor'


class Operation[**P, R]:
    """A function whose first argument is a tensor, registered as a custom op for tracers and modes.

    Plain eager calls skip the dispatcher, which would double the time of a small one.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        @wraps(function)
        def on_its_device(first: Tensor, *args: Any, **kwargs: Any) -> R:
            # As inside any kernel, autograd has nothing to record. Autocast would stay on.
            with (
                torch._C._AutoDispatchBelowADInplaceOrView(),
                torch._C._DisableAutocast(),
                torch.cuda.device(first.device) if first.is_cuda else nullcontext(),
            ):
                return function(first, *args, **kwargs)  # type: ignore[arg-type, call-arg]

        self.direct = on_its_device
        self.op = torch.library.custom_op(f"abg_fast::{function.__name__}", on_its_device, mutates_args=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return (self.op if is_watched(args[0]) else self.direct)(*args, **kwargs)  # type: ignore[arg-type]


def is_watched(x: Any) -> bool:
    """Whether a tracer or a dispatch mode has to see operations on x."""
    return (
        torch.compiler.is_compiling()
        or type(x) not in (Tensor, torch.nn.Parameter)
        or x.is_meta
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._dynamo.eval_frame.get_eval_frame_callback() not in (None, False)
    )


def refuse_other_derivatives(*tensors: Tensor) -> None:
    """The operations have a reverse mode and no other."""
    if torch.compiler.is_compiling():
        return
    if torch._C._are_functorch_transforms_active():
        raise InputError(f"torch.func cannot transform the edge kernels: {USE_REFERENCE}")
    forward_ad = torch.autograd.forward_ad
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise InputError(f"the edge kernels have no forward-mode derivative: {USE_REFERENCE}")


class _NoSecondDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> None:
        raise InputError(f"the edge kernels cannot be differentiated twice: {USE_REFERENCE}")


def final_gradients(
    backward: Callable[..., list[Tensor]], grad: Tensor, inputs: list[Tensor], *args: Any, **kwargs: Any
) -> list[Tensor]:
    """Call `backward`. Under `create_graph` its results raise if differentiated, where zeros would lie."""
    if not torch.is_grad_enabled():
        return backward(grad, inputs, *args, **kwargs)
    with torch.no_grad():
        found = backward(grad, inputs, *args, **kwargs)
    return [_NoSecondDerivative.apply(value, grad, *inputs) for value in found]

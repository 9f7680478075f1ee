"""The edge network as the paper writes it, in plain PyTorch. It holds the N x M x D tensor."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from abg_fast.edges.arguments import Inputs, State, take, take_both
from abg_fast.edges.backends.operands import SLOPE
from abg_fast.precision import sum_type


def _gaps(source: Tensor, target: Tensor) -> Tensor:
    return (source[:, None] - target).abs().flatten(0, 1)


def reference_logits(
    x: Inputs, state: State, eps: list[float], operand: torch.dtype
) -> tuple[Tensor, list[Tensor]]:
    """Logits (N, M), and each BatchNorm's (2, H) mean and biased variance over the kept channels."""
    x = Inputs(*[value.to(sum_type(operand)) for value in x])
    w1 = take(x.w1.flatten(1), 0, state.kept1)
    w2 = take_both(x.w2.flatten(1), state.kept2, state.kept1)
    w = take(x.w.flatten(), 0, state.kept2)
    # Dropout's rescaling goes into the layer that follows.
    if state.kept1 is not None:
        w2 = w2 * (x.w1.shape[0] / w1.shape[0])
    if state.kept2 is not None:
        w = w * (x.w2.shape[0] / w2.shape[0])
    layers = (
        (w1, x.gamma1, x.beta1, state.kept1, state.mean1, state.var1, eps[0]),
        (w2, x.gamma2, x.beta2, state.kept2, state.mean2, state.var2, eps[1]),
    )
    with torch.autocast(x.source.device.type, enabled=False):
        a, statistics = _gaps(x.source.to(operand), x.target.to(operand)), []
        for weight, gamma, beta, kept, mean, var, epsilon in layers:
            z = F.linear(a, weight.to(operand))
            gamma, beta = take(gamma, 0, kept), take(beta, 0, kept)
            if mean is None or var is None:
                wide = z.detach().to(gamma.dtype)
                mean = wide.mean(0)
                var = (wide - mean).square().mean(0)
                y = F.batch_norm(z, None, None, gamma, beta, True, eps=epsilon)
            else:
                mean, var = take(mean, 0, kept).to(gamma.dtype), take(var, 0, kept).to(gamma.dtype)
                y = F.batch_norm(z, mean, var, gamma, beta, False, eps=epsilon)
            statistics.append(torch.stack([mean, var]))
            a = F.leaky_relu(y, SLOPE)
        logits = (a @ w.to(operand)).to(x.bias.dtype) + x.bias
    return logits.view(x.source.shape[0], x.target.shape[0]), statistics


def called_logits(
    source: Tensor,
    target: Tensor,
    layers: Sequence[tuple[nn.Module, nn.Module, Tensor | None]],
    score: nn.Module,
) -> Tensor:
    """The same by calling each linear layer and norm, whatever it is, and applying dropout's mask."""
    a = _gaps(source, target)
    for linear, norm, mask in layers:
        a = F.leaky_relu(norm(linear(a)), SLOPE)
        if mask is not None:
            a = a * mask.to(a.dtype)
    logits = score(a)
    return logits.to(sum_type(logits.dtype)).view(source.shape[0], target.shape[0])

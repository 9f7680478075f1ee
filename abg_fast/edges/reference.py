"""The edge network as the paper writes it. It holds the N x M x D tensor: an oracle for tests."""

import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.edges.backends.torch_ops import SLOPE
from abg_fast.edges.schedule import Inputs


def reference_logits(
    x: Inputs, running: list[Tensor | None], eps: list[float], operand: torch.dtype
) -> tuple[Tensor, list[Tensor]]:
    """Logits (N, M) and each BatchNorm's (2, H) mean and biased variance."""
    with torch.autocast(x.source.device.type, enabled=False):
        a = (x.source.to(operand)[:, None] - x.target.to(operand)).abs().flatten(0, 1)
        statistics = []
        layers = ((x.w1, *x.vectors1), (x.w2, *x.vectors2[:2]))
        for (weight, gamma, beta), given, epsilon in zip(layers, running, eps, strict=True):
            z = F.linear(a, weight.to(operand))
            if given is None:
                wide = z.detach().to(gamma.dtype)
                mean = wide.mean(0)
                statistics.append(torch.stack([mean, (wide - mean).square_().mean(0)]))
                y = F.batch_norm(z, None, None, gamma, beta, True, eps=epsilon)
            else:
                statistics.append(given)
                y = F.batch_norm(z, given[0], given[1], gamma, beta, False, eps=epsilon)
            a = F.leaky_relu(y, SLOPE)
        logits = (a @ x.vectors2[2].to(operand)).to(x.w1.dtype)
    return logits.view(x.source.shape[0], x.target.shape[0]), statistics

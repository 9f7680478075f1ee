"""The parts that losses between domains are made of."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from abg_fast.model.settings import Architecture


def head(in_features: int, out_features: int) -> nn.Linear:
    """A linear layer that starts near zero, as the authors' heads do."""
    layer = nn.Linear(in_features, out_features)
    nn.init.normal_(layer.weight, std=0.001)
    nn.init.zeros_(layer.bias)
    return layer


def reverse_gradient(x: Tensor, strength: float) -> Tensor:
    """x itself going forward, with its gradient multiplied by -strength."""
    return torch.add(x.detach(), x - x.detach(), alpha=-strength)


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1)


def attention(domain_logits: Tensor) -> Tensor:
    """(..., 1) from a critic's (..., 2): more weight where the domains are easy to tell apart."""
    return (2 - entropy(domain_logits))[..., None]


class Critic(nn.Sequential):
    """Tells source (class 0) from target (class 1)."""

    def __init__(self, width: int) -> None:
        super().__init__(head(width, width), nn.LeakyReLU(), head(width, 2))

    def loss(self, source: Tensor, target: Tensor, reversal: float) -> Tensor:
        """One mean cross-entropy over the rows of both."""
        source, target = source.flatten(0, -2), target.flatten(0, -2)
        logits = self(reverse_gradient(torch.cat([source, target]), reversal))
        domains = torch.arange(logits.shape[0], device=logits.device) >= source.shape[0]
        return F.cross_entropy(logits, domains.long())


class ScaleCritics(nn.ModuleList):
    """One critic for each of TRN's scales, and none for another aggregator."""

    def __init__(self, config: Architecture) -> None:
        scales = config.frames - 1 if config.aggregator == "trn" else 0
        super().__init__(Critic(config.width) for _ in range(scales))

    def forward(self, parts: Tensor) -> Tensor:
        """Domain logits (videos, scales, 2)."""
        return torch.stack([critic(parts[:, k]) for k, critic in enumerate(self)], 1)

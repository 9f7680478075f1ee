"""The losses that pull the two domains together: ABG's (Eq. 10) and the baselines'."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from abg_fast.model.outputs import Encoded
from abg_fast.model.settings import Architecture, LossWeights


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


class Alignment(nn.Module):
    """`forward` gives the loss, unweighted."""

    default_weight = 1.0

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__()

    def attend(self, frames: Tensor, aggregator: nn.Module) -> tuple[Tensor, Tensor]:
        """A video's parts, and the vector that they add up to."""
        parts = aggregator(frames)
        return parts, parts.sum(1)


class Conditional(Alignment):
    """Eq. 10: the critic sees each video plus an embedding of its label or its prediction."""

    default_weight = 4.0

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__(config, classes)
        self.label_embedding, self.critic = head(classes, config.width), Critic(config.width)

    def forward(self, source: Encoded, target: Encoded, labels: Tensor, weights: LossWeights) -> Tensor:
        one_hot = torch.zeros_like(source.logits).scatter_(1, labels[:, None], 1)
        return self.critic.loss(
            source.videos + self.label_embedding(one_hot),
            target.videos + self.label_embedding(target.logits.softmax(1)),
            weights.reversal,
        )


class Adversarial(Alignment):
    """DANN: a critic on the videos."""

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__(config, classes)
        self.critic = Critic(config.width)

    def forward(self, source: Encoded, target: Encoded, labels: Tensor, weights: LossWeights) -> Tensor:
        return self.critic.loss(source.videos, target.videos, weights.reversal)


class Temporal(Adversarial):
    """TA2N: critics on frames, on each of TRN's scales, and on videos. TA3N adds attention."""

    def __init__(self, config: Architecture, classes: int, attentive: bool) -> None:
        super().__init__(config, classes)
        self.attentive, self.frame_critic = attentive, Critic(config.width)
        scales = config.frames - 1 if config.aggregator == "trn" else 0
        self.scale_critics: list[Critic] = nn.ModuleList(Critic(config.width) for _ in range(scales))  # type: ignore[assignment]

    def attend(self, frames: Tensor, aggregator: nn.Module) -> tuple[Tensor, Tensor]:
        if not self.attentive:
            return super().attend(frames, aggregator)
        if not self.scale_critics:
            return super().attend(frames * self._attention(self.frame_critic(frames)), aggregator)
        parts = aggregator(frames)
        domains = torch.stack([critic(parts[:, k]) for k, critic in enumerate(self.scale_critics)], 1)
        return parts, (parts * self._attention(domains)).sum(1)

    @staticmethod
    def _attention(domain_logits: Tensor) -> Tensor:
        """More weight where the domains are easy to tell apart."""
        return (2 - entropy(domain_logits.detach()))[..., None]

    def forward(self, source: Encoded, target: Encoded, labels: Tensor, weights: LossWeights) -> Tensor:
        loss = super().forward(source, target, labels, weights)
        loss = loss + self.frame_critic.loss(source.frames, target.frames, weights.reversal)
        for k, critic in enumerate(self.scale_critics):
            scale = critic.loss(source.parts[:, k], target.parts[:, k], weights.reversal)
            loss = loss + scale / len(self.scale_critics)
        if self.attentive:
            doubt = entropy(self.critic(torch.cat([source.videos, target.videos])).detach())
            attentive_entropy = (1 + doubt) * entropy(torch.cat([source.logits, target.logits]))
            loss = loss + weights.entropy_weight * attentive_entropy.mean()
        return loss


class JointMMD(Alignment):
    """JAN: maximum mean discrepancy under the product of a kernel on videos and one on predictions."""

    def forward(self, source: Encoded, target: Encoded, labels: Tensor, weights: LossWeights) -> Tensor:
        n = source.videos.shape[0]
        videos, logits = torch.cat([source.videos, target.videos]), torch.cat([source.logits, target.logits])
        with torch.autocast(videos.device.type, enabled=False):
            joint = self._kernel(videos.to(logits.dtype)) * self._kernel(logits.softmax(1))
        return joint[:n, :n].mean() + joint[n:, n:].mean() - 2 * joint[:n, n:].mean()

    @staticmethod
    def _kernel(x: Tensor) -> Tensor:
        """The mean of five Gaussians whose widths double around the mean squared distance."""
        x = x - x.mean(0)
        norms = x.square().sum(1)
        distances = (norms[:, None] + norms - 2 * x @ x.T).clamp_min(0)
        # The floor stops the near-equal predictions of an untrained model from being magnified.
        distances = distances / distances.detach().mean().clamp_min(0.1)
        return torch.stack([(-distances * 2.0**k).exp() for k in range(-2, 3)]).mean(0)


class Discrepancy(Alignment):
    """MCD in one step: two classifiers that fit the source learn to disagree on the target, and the
    features learn to make them agree."""

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__(config, classes)
        self.classifiers = nn.ModuleList(nn.Linear(config.width, classes) for _ in range(2))

    def forward(self, source: Encoded, target: Encoded, labels: Tensor, weights: LossWeights) -> Tensor:
        videos = reverse_gradient(target.videos, weights.reversal)
        first, second = (classifier(videos).softmax(1) for classifier in self.classifiers)
        fit = sum(F.cross_entropy(classifier(source.videos), labels) for classifier in self.classifiers)
        return fit - (first - second).abs().mean()


ALIGNMENTS = {
    None: Alignment,
    "conditional": Conditional,
    "adversarial": Adversarial,
    "temporal": partial(Temporal, attentive=False),
    "attentive": partial(Temporal, attentive=True),
    "joint-mmd": JointMMD,
    "discrepancy": Discrepancy,
}

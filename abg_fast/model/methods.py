"""Every method of the paper's tables, as a choice among the same few parts and a loss between domains."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from abg_fast.errors import InputError
from abg_fast.model.alignment import Critic, ScaleCritics, attention, entropy, head, reverse_gradient
from abg_fast.model.outputs import Encoded
from abg_fast.model.registry import METHODS, Method
from abg_fast.model.settings import Architecture, LossWeights
from abg_fast.replicas import first_weight


def find_method(name: str) -> type[Method]:
    """The class of a built-in or defined method, such as "abg", to build on."""
    if name not in METHODS:
        raise InputError(
            f"method is {name!r}; choose from {', '.join(METHODS)}, or define it (--plugin FILE.py)"
        )
    return METHODS[name]


class Conditional(Method, name="abg"):
    """Eq. 10: the critic sees each video plus an embedding of its label or its prediction."""

    graphs, separate_norms, entropy, default_weight = 1, True, True, 4.0

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__(config, classes)
        self.label_embedding, self.critic = head(classes, config.width), Critic(config.width)

    def forward(self, source: Encoded, target: Encoded, labels: Tensor, weights: LossWeights) -> Tensor:
        one_hot = torch.zeros_like(source.logits).scatter_(1, labels[:, None], 1)
        dtype = first_weight(self).dtype  # logits are wider in a half-precision model
        return self.critic.loss(
            source.videos + self.label_embedding(one_hot.to(dtype)),
            target.videos + self.label_embedding(target.logits.softmax(1).to(dtype)),
            weights.reversal,
        )


class Hierarchical(Conditional, name="habg"):
    graphs = 2


class NoGraph(Conditional, name="abg-no-graph"):
    graphs = 0


class NoDomain(Method, name="abg-no-domain"):
    graphs, separate_norms, entropy = 1, True, True


class NoEntropy(Conditional, name="abg-no-entropy"):
    entropy = False


class SourceOnly(Method, name="source-only"):
    sees_target = False


class TargetOnly(SourceOnly, name="target-only"):
    """The trainer gives it the target as its source."""


class AdaBN(Method, name="adabn"):
    separate_norms = True


class Adversarial(Method, name="dann"):
    """DANN: a critic on the videos."""

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__(config, classes)
        self.critic = Critic(config.width)

    def forward(self, source: Encoded, target: Encoded, labels: Tensor, weights: LossWeights) -> Tensor:
        return self.critic.loss(source.videos, target.videos, weights.reversal)


class Temporal(Adversarial, name="ta2n"):
    """TA2N: critics on frames, on each of TRN's scales, and on videos."""

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__(config, classes)
        self.frame_critic = Critic(config.width)
        self.scale_critics = ScaleCritics(config)

    def forward(self, source: Encoded, target: Encoded, labels: Tensor, weights: LossWeights) -> Tensor:
        loss = super().forward(source, target, labels, weights)
        loss = loss + self.frame_critic.loss(source.frames, target.frames, weights.reversal)
        for k, critic in enumerate(self.scale_critics):
            scale = critic.loss(source.parts[:, k], target.parts[:, k], weights.reversal)  # type: ignore[operator]
            loss = loss + scale / len(self.scale_critics)
        return loss


class Attentive(Temporal, name="ta3n"):
    """TA3N: TA2N with attention, and entropy weighted by the critic's doubt."""

    def attend(self, frames: Tensor, aggregator: nn.Module) -> tuple[Tensor, Tensor]:
        if not self.scale_critics:
            return super().attend(frames * attention(self.frame_critic(frames).detach()), aggregator)
        parts = aggregator(frames)
        return parts, (parts * attention(self.scale_critics(parts).detach())).sum(1)

    def forward(self, source: Encoded, target: Encoded, labels: Tensor, weights: LossWeights) -> Tensor:
        loss = super().forward(source, target, labels, weights)
        doubt = entropy(self.critic(torch.cat([source.videos, target.videos])).detach())
        attentive_entropy = (1 + doubt) * entropy(torch.cat([source.logits, target.logits]))
        return loss + weights.entropy_weight * attentive_entropy.mean()


class JointMMD(Method, name="jan"):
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


class Discrepancy(Method, name="mcd"):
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

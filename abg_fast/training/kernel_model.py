"""The pilots' classifier: kernel ridge regression on one-hot labels, which can train on its own guesses.

Read as a Gaussian process, fitting the source leaves a mean and a covariance over the target. Those are
all that self-training needs, and they give each video's prediction with its own guess left out.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_RIDGE = 0.1
_REACH = 0.45  # how much each hop between neighbours counts, against the one before
_ROUNDS = 8
_FIRST_CONTRAST, _LAST_CONTRAST = 1.5, 3.0  # the deviation of the logits that guesses are made from
_BALANCING_PASSES = 4


def kernel(first: Tensor, second: Tensor) -> Tensor:
    """exp(cosine - 1), between rows of unit length."""
    return (first @ second.T).sub_(1).exp_()


def _inverse(covariance: Tensor) -> Tensor:
    return torch.cholesky_inverse(torch.linalg.cholesky(covariance + _RIDGE * torch.eye(len(covariance))))


def _left_out_errors(inverse: Tensor, residuals: Tensor) -> Tensor:
    """By how much each row is missed by a fit to all the others."""
    return inverse @ residuals / inverse.diagonal()[:, None]


def left_out_error(rows: Tensor, labels: Tensor) -> float:
    """The mean squared error of leave-one-out validation."""
    wanted = F.one_hot(labels).float()
    errors = _left_out_errors(_inverse(kernel(rows, rows)), wanted - 1 / wanted.shape[1])
    return float(errors.square().sum(1).mean())


def fit(rows: Tensor, labels: Tensor, classes: int, target: Tensor) -> tuple[Tensor, Tensor]:
    """The target's scores (videos, classes) and their covariance. Every class counts the same."""
    counts = labels.bincount()
    ridge = _RIDGE * counts[labels] / counts[counts > 0].float().mean()
    factor = torch.linalg.cholesky(kernel(rows, rows) + ridge.diag())
    across, wanted = (
        torch.linalg.solve_triangular(factor, right, upper=False)
        for right in (kernel(rows, target), F.one_hot(labels, classes) - 1 / classes)
    )
    return across.T @ wanted, kernel(target, target) - across.T @ across


class SelfTraining:
    """Refits `scores` to ever surer guesses, each spread over neighbours by the matrix `smoothing`."""

    def __init__(self, scores: Tensor, covariance: Tensor, smoothing: Tensor) -> None:
        self.scores, self.inverse, self.smoothing = scores, _inverse(covariance), smoothing

    def run(self, evenness: float, shares: Tensor) -> Tensor:
        """Probabilities. `evenness`, from 0 to 1, is how firmly the classes are held to `shares`."""
        scores = self.scores
        for contrast in torch.linspace(_FIRST_CONTRAST, _LAST_CONTRAST, _ROUNDS + 1)[:-1].tolist():
            guesses = self._guess(scores, contrast, evenness, shares) - 1 / len(shares)
            scores = guesses - _left_out_errors(self.inverse, guesses - self.scores)
        return self._guess(scores, _LAST_CONTRAST, evenness, shares)

    def _guess(self, scores: Tensor, contrast: float, evenness: float, shares: Tensor) -> Tensor:
        scores = self.smoothing @ scores
        free = (contrast * scores / scores.std().clamp_min(1e-12)).softmax(1) * (shares > 0) + 1e-30
        guesses, boost = F.normalize(free, 1, eps=0), torch.ones_like(shares)
        for _ in range(_BALANCING_PASSES if evenness else 0):  # Sinkhorn's, stopped short
            boost = (boost * shares / (guesses.mean(0) + 1e-7)).clamp_max(1e20) ** evenness
            guesses = F.normalize(free * boost, 1, eps=1e-37)
        return guesses


def smoothing_over(neighbours: Tensor) -> Tensor:
    """Label spreading (Zhou et al., 2004) as a matrix."""
    identity = torch.eye(len(neighbours))
    links = torch.zeros_like(identity).scatter_(1, neighbours, 1.0)
    return (1 - _REACH) * torch.linalg.inv(identity - _REACH * F.normalize(links + links.T, 1))

"""Which of many classes a target holds, by each sampled video's nearest class mean.

Pilots see too few videos of each of many classes, on both sides. Their self-training then merges
classes, and a model trained to their class mix falls below one that never adapted.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.training.miniature import MAX_CLASSES, Sample, mix_entropy, spread_over_classes
from abg_fast.training.task import labels_of

MANY_CLASSES = 40  # with more in a target, their mix hardly moves its statistics
_VIDEOS_A_CLASS = 32
_SPREAD = 0.65  # of an even target's variety. Wrong guesses make one of few classes look wider than it is
_LEAST_LISTED = 10  # the pilots need rivals for a target's only class
_COLLAPSED_VARIETY, _COLLAPSED_SCORE = 0.25, 0.3  # a true handful of classes scores higher
_COMPARED_AT_ONCE = 256


class Census:
    def __init__(self, sample: Sample) -> None:
        task, labels = sample.task, torch.tensor(labels_of(sample.task.source))
        videos = spread_over_classes(task.tame["source"], labels.numpy(), _VIDEOS_A_CLASS * sample.classes)
        self.known, places = labels[videos].unique(return_inverse=True)
        sums, first = torch.zeros(len(self.known), sample.view.source.shape[1]), 0
        for outlines in sample.outlines(task.source, videos):
            sums.index_add_(0, places[first : first + len(outlines)], sample.view.describe_source(outlines))
            first += len(outlines)
        means = F.normalize(sums, dim=1)
        nearest = [(rows @ means.T).argmax(1) for rows in sample.view.target.split(_COMPARED_AT_ONCE)]
        self.guesses = torch.where(sample.seen >= 0, sample.seen, self.known[torch.cat(nearest)])

    def shortlist(self) -> np.ndarray | None:
        """The classes for pilots to choose among, or None if the target is spread over too many."""
        if is_spread(self.guesses, len(self.known)):
            return None
        counts = self.guesses.bincount(minlength=int(self.known[-1]) + 1)[self.known]
        listed = max(int(counts.count_nonzero()), _LEAST_LISTED)
        return np.sort(self.known[counts.argsort(descending=True, stable=True)[:listed]].numpy())

    def disowns(self, scores: Tensor) -> bool:
        """Whether a pilot's `scores` show a shift that drives all videos, faintly, into few classes."""
        best, guesses = scores.max(1)
        narrow = _variety(guesses) < _COLLAPSED_VARIETY * _variety(self.guesses)
        return narrow and float(best.mean()) < _COLLAPSED_SCORE


def is_spread(guesses: Tensor, classes: int) -> bool:
    """Whether they name more classes than pilots take, or many and nearly as many as an even target would."""
    if classes <= MANY_CLASSES:
        return False
    even = torch.from_numpy(np.random.default_rng(0).integers(classes, size=len(guesses)))
    nearly_even = _variety(guesses) > max(MANY_CLASSES, _SPREAD * _variety(even))
    return nearly_even or len(guesses.unique()) > MAX_CLASSES


def _variety(guesses: Tensor) -> float:
    """The number of equal classes that would have the same entropy."""
    return float(mix_entropy(guesses).exp())

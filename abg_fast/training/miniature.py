"""A run's data in small: what the pilots are flown on, and what any model is judged on."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.data import Domain
from abg_fast.training import kernel_model, views
from abg_fast.training.neighbours import main_directions, nearest
from abg_fast.training.task import Task, labels_of

SAMPLED_VIDEOS = 1600  # of each domain; the cost grows with the cube
MAX_CLASSES = SAMPLED_VIDEOS // 4
_SEGMENTS = 8
_OUTLINE_NUMBERS = 4096  # wide features get fewer segments
_ORDER_GAIN = 0.1  # of the error. Speech and skeletons gain 0.12 to 0.55, ResNet features under 0.09
_JUDGING_NEIGHBOURS = 10
_VARIETY_WEIGHT = 1 / 3  # neighbours agree most with a model that has collapsed onto a few classes
_SEARCHED_WIDTH = 128  # of a target too large for the sample
_DESCRIBED_AT_ONCE = 4096


def draw_target(tame: np.ndarray) -> np.ndarray:
    """The same videos for every seed, so that the scores of different runs can be compared."""
    return np.sort(np.random.default_rng(0).permutation(tame)[:SAMPLED_VIDEOS])


def most_segments(width: int, longest: int) -> int:
    return max(1, min(_SEGMENTS, longest, _OUTLINE_NUMBERS // width))


def agreement(predicted: Tensor, neighbours: Tensor) -> Tensor:
    return (predicted[neighbours] == predicted[:, None]).float().mean()


def mix_entropy(predicted: Tensor) -> Tensor:
    return torch.special.entr(predicted.bincount() / len(predicted)).sum()


def label_free_score(predicted: Tensor, neighbours: Tensor, classes: int) -> float:
    """From about 0 to 1: how far neighbours get the same class beyond chance, and how many are in use."""
    chance = (predicted.bincount() / len(predicted)).square().sum()
    kappa = (agreement(predicted, neighbours) - chance) / (1 - chance + 1e-3)
    variety = mix_entropy(predicted) / math.log(max(classes, 2))
    return float(kappa + _VARIETY_WEIGHT * variety) / (1 + _VARIETY_WEIGHT)


def judging_neighbours(rows: Tensor) -> Tensor:
    centred = F.normalize(rows - rows.mean(0), dim=1)
    return nearest(centred, min(_JUDGING_NEIGHBOURS, max(1, len(rows) // 8)))


class Sample:
    """Outlines of up to `SAMPLED_VIDEOS` videos of each domain. No hidden label is looked at.

    With a `shortlist`, it knows only those classes, and numbers them from 0.
    """

    def __init__(self, task: Task, shortlist: np.ndarray | None = None) -> None:
        self.listed = np.arange(len(task.class_names)) if shortlist is None else shortlist
        self.task, self.classes = task, len(self.listed)
        numbers = np.full(len(task.class_names) + 1, -1)  # the last is for label -1
        numbers[self.listed] = np.arange(self.classes)
        labels, tame = numbers[labels_of(task.source)], task.tame["source"]
        candidates = tame[labels[tame] >= 0]
        sources = spread_over_classes(candidates, labels, SAMPLED_VIDEOS)
        self.candidates = len(candidates)  # source videos that could have been drawn
        self.videos = draw_target(task.tame["target"])
        self.labels = torch.tensor(labels[sources])
        self.seen = torch.tensor(numbers[task.seen[self.videos]])
        present = self.labels.bincount(minlength=self.classes) + torch.bincount(
            self.seen[self.seen >= 0], minlength=self.classes
        )
        self.even = F.normalize((present > 0).float(), 1, 0)

        segments = most_segments(task.source.width, min(task.source.longest, task.target.longest))
        self.source = views.outline(task.source, sources, segments)
        self.order_gain = self._order_gain() if segments > 1 and self.classes <= MAX_CLASSES else 0.0
        self.ordered = self.order_gain >= _ORDER_GAIN
        if not self.ordered:
            self.source = self.source.mean(1, keepdim=True)
        self.target = views.outline(task.target, self.videos, self.source.shape[1])

    def _order_gain(self) -> float:
        """The share of the error on the source that goes when a video's segments are kept apart."""
        apart, pooled = (
            kernel_model.left_out_error(views.Standard.of(outlines)(outlines), self.labels)
            for outlines in (self.source, self.source.mean(1, keepdim=True))
        )
        return 1 - apart / max(pooled, 1e-12)

    @property
    def sides(self) -> tuple[Tensor, Tensor, Tensor]:
        """The first arguments of a view."""
        return self.source, self.labels, self.target

    @cached_property
    def view(self) -> views.View:
        """The one in which neighbours are found."""
        return views.aligned(*self.sides, self.even)

    @cached_property
    def neighbours(self) -> Tensor:
        return judging_neighbours(self.view.target)

    def fit(self, view: views.View) -> tuple[Tensor, Tensor]:
        """`kernel_model.fit` on every label that training may see."""
        known = self.seen >= 0
        rows, labels = (
            torch.cat([view.source, view.target[known]]),
            torch.cat([self.labels, self.seen[known]]),
        )
        return kernel_model.fit(rows, labels, self.classes, view.target)

    def score(self, predicted: Tensor) -> float:
        return label_free_score(predicted, self.neighbours, self.classes)

    def all_neighbours(self, count: int) -> Tensor:
        """(target videos, count), for the whole target. A wild video is its own neighbour alone."""
        tame = self.task.tame["target"]
        if len(tame) == len(self.videos):
            found = self.neighbours[:, :count]
        else:
            found = nearest(self._described(tame), count)
        positions = torch.from_numpy(tame)
        table = torch.arange(len(self.task.target))[:, None].repeat(1, found.shape[1])
        return table.index_copy_(0, positions, positions[found])

    def outlines(self, domain: Domain, videos: np.ndarray) -> Iterator[Tensor]:
        """Of more videos than the sample's own, some at a time."""
        for first in range(0, len(videos), _DESCRIBED_AT_ONCE):
            yield views.outline(domain, videos[first : first + _DESCRIBED_AT_ONCE], self.target.shape[1])

    def _described(self, videos: np.ndarray) -> Tensor:
        centre, directions = self.view.target.mean(0), main_directions(self.view.target, _SEARCHED_WIDTH)
        parts = map(self.view.describe, self.outlines(self.task.target, videos))
        return torch.cat([F.normalize((rows - centre) @ directions, dim=1) for rows in parts])


def spread_over_classes(videos: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """A sample that takes a video from each class in turn, so that rare classes are in it."""
    videos = np.random.default_rng(0).permutation(videos)
    videos = videos[np.argsort(labels[videos], kind="stable")]
    turn = np.arange(len(videos)) - np.searchsorted(labels[videos], labels[videos])
    return np.sort(videos[np.argsort(turn, kind="stable")[:count]])

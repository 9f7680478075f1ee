"""Videos as unit vectors, under one guess at how the target differs from the source."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.data import Domain
from abg_fast.sizes import ceil_div

_FRAMES_PER_SEGMENT = 4
_VIDEOS_AT_ONCE = 256
_SCALE_FLOOR = 0.1  # of the mean deviation, so that a nearly constant feature is not blown up
_WHITENED_DIRECTIONS = 64
_WHITENED_SHARE = 0.02  # a direction with this share of the variance within classes has it halved


def outline(domain: Domain, videos: np.ndarray, segments: int) -> Tensor:
    """(videos, segments, D): the mean of a few frames from each of so many equal segments."""
    most = _FRAMES_PER_SEGMENT if segments > 1 else 2 * _FRAMES_PER_SEGMENT
    each = min(most, ceil_div(domain.longest, segments))
    parts = [
        domain.centres(videos[first : first + _VIDEOS_AT_ONCE], segments * each)
        .unflatten(1, (segments, each))
        .mean(2)
        for first in range(0, len(videos), _VIDEOS_AT_ONCE)
    ]
    return torch.cat(parts)


class Standard(NamedTuple):
    """Takes outlines to standard scores, and those to unit length."""

    centre: Tensor
    scale: Tensor

    def __call__(self, outlines: Tensor) -> Tensor:
        return F.normalize(((outlines - self.centre) / self.scale).flatten(1), dim=1)

    @staticmethod
    def of(outlines: Tensor, weights: Tensor | None = None, by_segment: bool = True) -> "Standard":
        """`weights` (videos,) add up to 1. Without `by_segment`, the segments share their statistics."""
        weights = torch.full((len(outlines),), 1 / len(outlines)) if weights is None else weights

        def mean(values: Tensor) -> Tensor:
            by_place = torch.tensordot(weights, values, 1)
            return by_place if by_segment else by_place.mean(0, keepdim=True)

        centre = mean(outlines)
        deviation = mean((outlines - centre).square()).sqrt()
        return Standard(centre, (deviation + _SCALE_FLOOR * deviation.mean()).clamp_min(1e-20))


class Whitening:
    """Shrinks the directions in which videos of one class differ most, such as who is filmed."""

    def __init__(self, rows: Tensor, labels: Tensor) -> None:
        counts = labels.bincount()
        means = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, labels, rows)
        within = rows - means[labels] / counts[labels, None]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            _, values, self.directions = torch.svd_lowrank(within, min(_WHITENED_DIRECTIONS, *within.shape))
        shares = values.square() / within.square().sum().clamp_min(1e-12)
        self.removed = 1 - (1 + shares / _WHITENED_SHARE).rsqrt()

    def __call__(self, rows: Tensor) -> Tensor:
        return F.normalize(rows - (rows @ self.directions * self.removed) @ self.directions.T, dim=1)


class View:
    """`source` and `target` are the outlines as unit vectors; `describe` does the same for more targets."""

    def __init__(
        self, source: Tensor, labels: Tensor, target: Tensor, standards: tuple[Standard, Standard]
    ) -> None:
        source, self._standards = standards[0](source), standards
        self._whitening = Whitening(source, labels)
        self.source, self.target = self._whitening(source), self.describe(target)

    def describe(self, outlines: Tensor) -> Tensor:
        return self._whitening(self._standards[1](outlines))

    def describe_source(self, outlines: Tensor) -> Tensor:
        return self._whitening(self._standards[0](outlines))


def aligned(source: Tensor, labels: Tensor, target: Tensor, mix: Tensor, by_segment: bool = False) -> View:
    """Each domain by its own statistics, the source's as if its classes came in the shares `mix`."""
    weights = mix[labels] / labels.bincount()[labels]
    weights = weights / weights.sum()
    ours, theirs = Standard.of(source, weights, by_segment), Standard.of(target, None, by_segment)
    # What all videos have in common over time says nothing about their classes.
    common = (torch.tensordot(weights, source, 1) - ours.centre) / ours.scale
    ours, theirs = (side._replace(centre=side.centre + common * side.scale) for side in (ours, theirs))
    return View(source, labels, target, (ours, theirs))


def unaligned(source: Tensor, labels: Tensor, target: Tensor) -> View:
    """Both domains by the same statistics."""
    shared = Standard(source.mean(0), Standard.of(torch.cat([source, target])).scale)
    return View(source, labels, target, (shared, shared))


def changes(source: Tensor, labels: Tensor, target: Tensor) -> View:
    """Only how each video changes over time, which no constant offset between the domains affects."""
    source, target = (side - side.mean(1, keepdim=True) for side in (source, target))
    return unaligned(source, labels, target)

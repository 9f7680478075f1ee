"""Cheap classifiers that each assume something else about the target, and their vote."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.training import views
from abg_fast.training.kernel_model import SelfTraining, smoothing_over
from abg_fast.training.miniature import Sample, agreement, label_free_score

EVENNESS = {"classes held even": 1.0, "classes nudged towards even": 0.5, "classes left free": 0.0}
_SMOOTHING_NEIGHBOURS = 5
_STEADINESS_WEIGHT = 0.4  # a pilot that overturns many of its first guesses has usually gone astray
_EVEN_CREDIT = 0.04  # many targets are even, and holding them so costs a little steadiness even then
_VOTE_SHARPNESS = 75  # a pilot whose merit is lower by 0.03 gets a tenth of the say
_ONE_CLASS_SHARE = 0.85
_SURE_SCORE = 0.6  # a shift that drives all videos into one class seldom leaves them scores above this
_CLEAN_AGREEMENT = 0.95


class Pilot(NamedTuple):
    name: str
    aligned: bool
    evenness: float
    first: Tensor  # (videos, classes), its scores before self-training
    probabilities: Tensor


class Vote(NamedTuple):
    probabilities: Tensor
    score: float  # label-free
    pilots: Sequence[Pilot]
    scores: list[float]
    says: Tensor  # the pilots' weights, which add up to 1

    @property
    def leader(self) -> int:
        return int(self.says.argmax())

    @property
    def say_of_aligned(self) -> float:
        return float(self.says[[pilot.aligned for pilot in self.pilots]].sum())


def vote(pilots: Sequence[Pilot], neighbours: Tensor) -> Vote:
    classes = pilots[0].first.shape[1]
    guesses = [pilot.probabilities.argmax(1) for pilot in pilots]
    scores = [label_free_score(guess, neighbours, classes) for guess in guesses]
    steadiness = torch.stack(
        [
            (guess == pilot.first.argmax(1)).float().mean()
            for guess, pilot in zip(guesses, pilots, strict=True)
        ]
    )
    held_even = torch.tensor([pilot.evenness == 1 for pilot in pilots])
    merits = torch.tensor(scores) + _STEADINESS_WEIGHT * steadiness + _EVEN_CREDIT * held_even
    says = (_VOTE_SHARPNESS * merits).softmax(0)
    probabilities = torch.tensordot(says, torch.stack([pilot.probabilities for pilot in pilots]), 1)
    score = label_free_score(probabilities.argmax(1), neighbours, classes)
    return Vote(probabilities, score, pilots, scores, says)


def mostly_one_class(scores: Tensor) -> bool:
    return bool(scores.argmax(1).bincount().max() >= _ONE_CLASS_SHARE * len(scores))


def sees_one_class(found: Vote, neighbours: Tensor) -> bool:
    """Whether the unaligned pilot is sure of a single class, and the vote has no clean clusters to show.

    The label-free score cannot tell such a target from a collapsed model, and would have it split.
    """
    first = found.pilots[0].first
    clean = agreement(found.probabilities.argmax(1), neighbours) >= _CLEAN_AGREEMENT
    return mostly_one_class(first) and bool(first.amax(1).mean() >= _SURE_SCORE and not clean)


def unadapted(pilot: Pilot) -> Pilot:
    """With the guesses that it had before self-training."""
    return pilot._replace(probabilities=F.one_hot(pilot.first.argmax(1), pilot.first.shape[1]).float())


class Flight:
    """Gathers the pilots of one target."""

    def __init__(self, neighbours: Tensor, even: Tensor) -> None:
        self.even, self.smoothing = even, smoothing_over(neighbours[:, :_SMOOTHING_NEIGHBOURS])
        self.pilots: list[Pilot] = []

    def add(self, name: str, fitted: tuple[Tensor, Tensor], aligned: bool, any_mix: bool = True) -> Pilot:
        """Without `any_mix`, the fit has assumed even classes, and is also tried with them held so."""
        training = SelfTraining(*fitted, self.smoothing)
        for manner, evenness in ({"": 0.0} if any_mix else EVENNESS).items():
            probabilities = training.run(evenness, self.even)
            self.pilots.append(
                Pilot(f"{name}, {manner}" if manner else name, aligned, evenness, fitted[0], probabilities)
            )
        return self.pilots[-1]

    def mix(self, scores: Tensor) -> Tensor:
        """The shares of the classes that `scores` point to. None is quite zero."""
        return (self.smoothing @ scores).argmax(1).bincount(minlength=len(self.even)) / len(scores) + 0.002


def fly(sample: Sample) -> list[Pilot]:
    """The first pilot is the unaligned one."""
    flight, sides = Flight(sample.neighbours, sample.even), sample.sides
    scouts = [flight.add("unaligned", sample.fit(views.unaligned(*sides)), aligned=False)]
    if sample.ordered:
        scouts.append(flight.add("changes over time alone", sample.fit(views.changes(*sides)), aligned=True))
        by_segment = views.aligned(*sides, sample.even, by_segment=True)
        flight.add("aligned segment by segment", sample.fit(by_segment), aligned=True, any_mix=False)
    free = flight.add("aligned", sample.fit(sample.view), aligned=True, any_mix=False)

    # Aligning is right only if the source is weighted to the target's mix, which pilots can estimate.
    def realign(name: str, scores: Tensor) -> Tensor:
        view = views.aligned(*sides, flight.mix(scores))
        return flight.add(f"aligned to {name}", sample.fit(view), aligned=True).probabilities

    own = realign("its own class mix", free.first)
    joint = realign(
        "the pilots' class mix", sum((scout.probabilities for scout in scouts), free.probabilities)
    )
    realign("the pilots' revised class mix", own + joint)
    return flight.pilots

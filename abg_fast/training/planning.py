"""The choices of `--method auto`: sizes from the job, and the rest from the pilots."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from abg_fast.domains.problems import some
from abg_fast.errors import InputError
from abg_fast.model.settings import MAX_TRN_FRAMES
from abg_fast.training import pilots
from abg_fast.training.census import MANY_CLASSES, Census
from abg_fast.training.config import Settled, TrainConfig
from abg_fast.training.guidance import NEIGHBOURS, Guidance
from abg_fast.training.miniature import Sample
from abg_fast.training.task import LEAST_STEPS, Task

_CPU_SIZES = {"width": 64, "batch_size": 32}
_NAMED_CLASSES = 5


@dataclass
class Plan:
    """As run.json holds it. Named methods have an empty one."""

    settings: dict[str, Any] = field(default_factory=dict)  # for options that the user left open
    reasons: list[str] = field(default_factory=list)
    mix: list[float] | None = None  # the share of each class in the source's batches

    @staticmethod
    def read(recorded: Any, classes: int, origin: Path) -> "Plan":
        try:
            plan = Plan(**recorded)
            Settled(**plan.settings)
            plan.reasons = list(plan.reasons)
            np.array(plan.mix or [1] * classes, float).reshape(classes)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{origin} is damaged (its plan: {error}), or is of other data: train again with --overwrite"
            ) from error
        return plan

    def choose(self, config: TrainConfig, reason: str, **settings: Any) -> None:
        """Take those of `settings` that are open, and say why."""
        if taken := {name: value for name, value in settings.items() if getattr(config, name) is None}:
            self.settings |= taken
            self.reasons.append(f"{', '.join(f'{name} {value}' for name, value in taken.items())}: {reason}.")


def sizes(task: Task, config: TrainConfig, device: torch.device, processes: int = 1) -> dict[str, Any]:
    """Width, batch size and steps, for those that `config` leaves open."""
    chosen = (
        dict(_CPU_SIZES) if device.type == "cpu" else {name: getattr(Settled, name) for name in _CPU_SIZES}
    )
    chosen["batch_size"] = max(chosen["batch_size"], 2 * processes)
    if config.epochs is None:
        # A batch made small to suit a CPU must not multiply the steps.
        batch = max(config.batch_size or 0, Settled.batch_size)
        chosen["steps"] = max(LEAST_STEPS, task.steps(Settled.epochs, batch))
    return {name: value for name, value in chosen.items() if getattr(config, name) is None}


def make_plan(
    task: Task, config: TrainConfig, device: torch.device, processes: int = 1
) -> tuple[Plan, Guidance]:
    plan, sample = Plan(), Sample(task)
    where = "a CPU" if device.type == "cpu" else "a GPU"
    reason = f"sized for {len(task.source):,} source and {len(task.target):,} target videos on {where}"
    plan.choose(config, reason, **sizes(task, config, device, processes))
    vote: pilots.Vote | None
    if sample.classes > MANY_CLASSES:
        sample, vote = _vote_among_many(plan, sample)
    else:
        vote = _hold_vote(plan, sample)
    votes = torch.zeros(0 if vote is None else len(sample.videos), len(task.class_names))
    _choose_aggregator(plan, config, sample)
    if vote is not None:
        _choose_adaptation(plan, config, sample, vote)
        # Pilots that saw only a part of the source know less than the model will.
        weighed = vote.probabilities * len(sample.labels) / sample.candidates
        votes[:, torch.from_numpy(sample.listed)] = weighed
    voted_on = torch.from_numpy(sample.videos[: len(votes)])
    return plan, Guidance.start(sample.all_neighbours(NEIGHBOURS), voted_on, votes)


def _vote_among_many(plan: Plan, sample: Sample) -> tuple[Sample, pilots.Vote | None]:
    """The sample that the pilots took and their vote, if it is of use."""
    census = Census(sample)
    if (shortlist := census.shortlist()) is None:
        plan.reasons.append(
            "No pilots ran, as the target is spread over many classes: the domains are aligned."
        )
        return sample, None
    plan.reasons.append(
        f"The target seems to hold at most {len(shortlist)} of the {sample.classes:,} classes."
    )
    listed = Sample(sample.task, shortlist)
    vote = _hold_vote(plan, listed)
    if vote.say_of_aligned < 0.5 and census.disowns(vote.pilots[0].first):
        plan.reasons.append(
            "The pilots have collapsed onto a few of them, and are ignored: the domains are aligned."
        )
        return listed, None
    return listed, vote


def _hold_vote(plan: Plan, sample: Sample) -> pilots.Vote:
    flown = pilots.fly(sample)
    vote = pilots.vote(flown, sample.neighbours)
    if not pilots.sees_one_class(vote, sample.neighbours):
        return vote
    plan.reasons.append("The target looks like a single class, which aligning would split.")
    return pilots.vote([pilots.unadapted(flown[0])], sample.neighbours)


def _choose_aggregator(plan: Plan, config: TrainConfig, sample: Sample) -> None:
    if sample.ordered and 2 <= config.frames <= MAX_TRN_FRAMES:
        reason = f"the order of frames removes {sample.order_gain:.0%} of a pilot's error on the source"
        plan.choose(config, reason, aggregator="trn")
    else:
        plan.choose(config, "no pilot found a use for the order of frames", aggregator="avgpool")


def _choose_adaptation(plan: Plan, config: TrainConfig, sample: Sample, vote: pilots.Vote) -> None:
    unadapted = sample.score(vote.pilots[0].first.argmax(1))
    scores = f"label-free score {vote.score:.2f}, against {unadapted:.2f} without adapting"
    if vote.score < unadapted and not config.asks_for_adaptation():
        plan.choose(config, f"not adapting, as adapting looks worse ({scores})", base_method="source-only")
        return
    plan.reasons.append(
        f'Of {len(vote.pilots)} pilots, "{vote.pilots[vote.leader].name}" leads with '
        f"{vote.says[vote.leader]:.0%} of the vote, which has {scores}."
    )
    if vote.say_of_aligned < 0.5:
        reason = "the domains are not aligned, as aligning them looks worse"
        plan.choose(config, reason, shared_norm=True, domain_weight=0.0)
    if config.balance_classes:
        # One more video in each class, so that the model still learns those that seem absent.
        names = sample.task.class_names
        counts = np.bincount(sample.listed[vote.probabilities.argmax(1).numpy()], minlength=len(names)) + 1
        plan.mix = (counts / counts.sum()).tolist()
        shares = [f"{names[label]} {plan.mix[label]:.0%}" for label in np.argsort(-counts, kind="stable")]
        plan.reasons.append(
            f"Source batches follow the target's estimated class mix: {some(shares, _NAMED_CLASSES)}."
        )

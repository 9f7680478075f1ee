"""A run's checked data, and which target labels training may see."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from abg_fast.data import Domain, align, class_names_of, wild_videos
from abg_fast.domains.problems import some
from abg_fast.errors import InputError
from abg_fast.sizes import ceil_div
from abg_fast.training.config import AUTO, Settled

# Streams of randomness that follow from the seed.
SOURCE_BATCHES, TARGET_BATCHES, DROPOUT, REVEALED, CONTEXT = range(5)
LEAST_STEPS = 240
_SAMPLED_FRAMES = 4096


@dataclass(frozen=True)
class Task:
    source: Domain
    target: Domain
    test: Domain | None
    class_names: tuple[str, ...]
    labelled: Domain  # what the classifier is fitted to: the source, except in target-only
    seen: np.ndarray  # the target labels that training uses, -1 elsewhere
    hidden: np.ndarray  # the others, which only measure it
    tame: dict[str, np.ndarray]  # of "source", "target" and "labelled": the positions of all but wild videos
    mix: Sequence[float] | None = None  # the classes' shares of the labelled batches, if not as they come
    opinions: Sequence[Tensor] = ()  # a saved model's probabilities for a source that stands in for its own

    @staticmethod
    def prepare(
        source: Domain,
        target: Domain,
        test: Domain | None,
        config: Settled,
        class_names: Sequence[str] | None = None,
    ) -> "Task":
        """`class_names` are by default the source's."""
        names = class_names_of(source) if class_names is None else tuple(class_names)
        source, target = (align(side, names, source.width, source.backbone) for side in (source, target))
        test = None if test is None else align(test, names, source.width, source.backbone or target.backbone)
        labels = labels_of(target)
        seen = _reveal(labels, target.origin, config)
        tame = {"source": tame_videos(source), "target": tame_videos(target)}
        labelled, tame["labelled"] = source, tame["source"]
        if config.method == "target-only":
            labelled = target if (seen >= 0).all() else target.select(seen >= 0)
            tame["labelled"] = np.flatnonzero(np.isin(np.flatnonzero(seen >= 0), tame["target"]))
        if test is not None and test.labels is not None and _same_videos(test, target):
            test = replace(test, labels=np.where(seen < 0, test.labels, -1))
        task = Task(source, target, test, names, labelled, seen, np.where(seen < 0, labels, -1), tame)
        for side in task.trained_on(config.recipe.sees_target):
            if (videos := len(tame[side])) < 2:
                origin = getattr(task, side).origin
                raise InputError(f"{origin} gives {videos} video to train on; training needs two")
        return task

    @staticmethod
    def trained_on(with_target: bool) -> tuple[str, ...]:
        return ("labelled", "target") if with_target else ("labelled",)

    def batch_videos(self, side: str, config: Settled) -> int:
        return min(config.batch_size, len(self.tame[side]))

    def steps(self, epochs: int, batch_size: int) -> int:
        return epochs * ceil_div(max(len(self.source), len(self.target)), batch_size)

    def fit(self, config: Settled) -> Settled:
        """The configuration with its frames and steps settled for this data."""
        config = config.settled()
        frames = min(config.frames, max(self.source.longest, self.target.longest))
        return replace(
            config, frames=frames, steps=config.steps or self.steps(config.epochs, config.batch_size)
        )

    def remarks(self, config: Settled) -> Iterator[str]:
        """What the user should know about how `config` meets this data."""
        fitted = self.fit(config)
        if fitted.frames < config.frames:
            yield f"Frames a video: {fitted.frames}, the length of the longest."
        if config.method != AUTO and not config.steps and (fitted.steps or 0) < LEAST_STEPS:
            yield f"Only {fitted.steps} steps, which is usually too few: try --steps {LEAST_STEPS}."
        known = int((self.hidden >= 0).sum())
        if known and not config.labelled_share and config.recipe.sees_target:
            yield (
                f"{known} of {len(self.target)} target videos have labels. They only measure accuracy; "
                "to train on them, add --labelled-share 1 (or a smaller share)."
            )

    def warnings(self) -> Iterator[str]:
        for side, domain in (("source", self.source), ("target", self.target)):
            if len(wild := np.setdiff1d(np.arange(len(domain)), self.tame[side])):
                yield (
                    f"Not trained on, as their features are far from all others in the {side}: "
                    f"{some(domain.ids[video] for video in wild)}."
                )

    def class_counts(self) -> np.ndarray:
        return np.bincount(labels_of(self.labelled)[self.tame["labelled"]], minlength=len(self.class_names))

    def class_weights(self) -> np.ndarray:
        """Inverse frequencies. A class with no video is never a label, so its weight is unused."""
        return len(self.tame["labelled"]) / self.class_counts().clip(1)

    def chances(self, side: str) -> np.ndarray | None:
        """With which each tame video of `side` is drawn for a batch; None where all are alike."""
        if self.mix is None or side != "labelled":
            return None
        chances = (self.mix * self.class_weights())[labels_of(self.labelled)[self.tame["labelled"]]]
        return chances / chances.sum()

    def draw(self, side: str, count: int, seed: int) -> np.ndarray:
        """Positions of tame videos, as a batch would hold them. No target label is looked at."""
        return draw_videos(self.tame[side], count, seed, self.chances(side))

    def fingerprint(self) -> dict[str, str]:
        """Digests that tell whether a run is being resumed on the same data."""
        source = {} if self.opinions else {"source": self.source.digest()}
        return source | {"target": replace(self.target, labels=self.seen).digest()}

    def sampled_fingerprint(self) -> dict[str, str]:
        """The same as version 1 of run.json holds it."""
        return {
            "source": _sampled_digest(self.source, labels_of(self.source)),
            "target": _sampled_digest(self.target, self.seen),
        }

    def scoring_fingerprint(self) -> str:
        """The same for what a run is measured on, which is free to change."""
        hidden = hashlib.sha256(self.hidden.astype(np.int64).tobytes()).hexdigest()
        return hidden + ("" if self.test is None else self.test.digest())


def tame_videos(domain: Domain) -> np.ndarray:
    return np.setdiff1d(np.arange(len(domain)), wild_videos(domain))


def draw_videos(videos: np.ndarray, count: int, seed: int, chances: np.ndarray | None = None) -> np.ndarray:
    random = np.random.default_rng([seed, CONTEXT])
    if chances is None:
        return random.permutation(videos)[:count]
    return random.choice(videos, min(count, len(videos)), p=chances)


def labels_of(domain: Domain) -> np.ndarray:
    """A copy of the labels, all -1 where the domain has none."""
    return np.full(len(domain), -1) if domain.labels is None else np.array(domain.labels)


def _same_videos(first: Domain, second: Domain) -> bool:
    return len(first) == len(second) and first.features_digest() == second.features_digest()


def _sampled_digest(domain: Domain, labels: np.ndarray) -> str:
    sample = domain.frames[:: max(1, len(domain.frames) // _SAMPLED_FRAMES)].astype(np.float32)
    arrays = (domain.offsets, sample, np.array(labels, np.int64))
    return hashlib.sha256(
        b"".join(a.tobytes() for a in arrays) + repr(domain.class_names).encode()
    ).hexdigest()


def _reveal(labels: np.ndarray, origin: str, config: Settled) -> np.ndarray:
    known = np.flatnonzero(labels >= 0)
    share = 0.0 if config.method == "source-only" else config.labelled_share
    if config.method == "target-only":
        share = share or 1.0
    if share and not len(known):
        asked = "target-only" if config.method == "target-only" else f"labelled_share {share}"
        raise InputError(f"{asked} needs target labels, and {origin} has none")
    count = max(1, round(share * len(known))) if share else 0
    chosen = np.random.default_rng([config.seed, REVEALED]).permutation(known)[:count]
    seen = np.full_like(labels, -1)
    seen[chosen] = labels[chosen]
    return seen

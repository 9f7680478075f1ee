"""A run's checked data, and which target labels training may see."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from abg_fast.data import Domain, align, class_names_of
from abg_fast.errors import InputError
from abg_fast.model.methods import find_method
from abg_fast.training.config import TrainConfig

# Streams of randomness that follow from the seed.
SOURCE_BATCHES, TARGET_BATCHES, DROPOUT, REVEALED, CONTEXT = range(5)
_DIGESTED_FRAMES = 4096  # evenly spaced, so that a large pack need not be read whole


@dataclass(frozen=True)
class Task:
    source: Domain
    target: Domain
    test: Domain | None
    class_names: tuple[str, ...]
    labelled: Domain  # what the classifier is fitted to: the source, except in target-only
    seen: np.ndarray  # the target labels that training uses, -1 elsewhere
    hidden: np.ndarray  # the others, which only measure it

    @staticmethod
    def prepare(source: Domain, target: Domain, test: Domain | None, config: TrainConfig) -> "Task":
        names = class_names_of(source)
        source, target = (align(side, names, source.width, source.backbone) for side in (source, target))
        test = None if test is None else align(test, names, source.width, source.backbone or target.backbone)
        labels = labels_of(target)
        seen = _reveal(labels, target.origin, config)
        labelled = source
        if config.method == "target-only":
            labelled = target if (seen >= 0).all() else target.select(seen >= 0)
        for domain in (labelled, target) if find_method(config.method).sees_target else (labelled,):
            if len(domain) < 2:
                raise InputError(f"{domain.origin} gives {len(domain)} video to train on; training needs two")
        if test is not None and test.labels is not None and _digest(test) == _digest(target):
            test = replace(test, labels=np.where(seen < 0, test.labels, -1))  # it is the target over again
        return Task(source, target, test, names, labelled, seen, np.where(seen < 0, labels, -1))

    def fit(self, config: TrainConfig) -> TrainConfig:
        """The configuration with its frames and steps settled for this data."""
        frames = min(config.frames, max(self.source.longest, self.target.longest))
        larger = max(len(self.source), len(self.target))
        steps = config.steps or config.epochs * -(-larger // config.batch_size)
        return replace(config, frames=frames, steps=steps)

    def remarks(self, config: TrainConfig) -> Iterator[str]:
        """What the user should know about how `config` meets this data."""
        if (frames := self.fit(config).frames) < config.frames:
            yield f"Frames a video: {frames}, the length of the longest."
        known = int((self.hidden >= 0).sum())
        if known and not config.labelled_share and find_method(config.method).sees_target:
            yield (
                f"{known} of {len(self.target)} target videos have labels. They only measure accuracy; "
                "to train on them, add --labelled-share 1 (or a smaller share)."
            )

    def class_weights(self) -> np.ndarray:
        """Inverse frequencies. A class with no video is never a label, so its weight is unused."""
        assert self.labelled.labels is not None
        return len(self.labelled) / np.bincount(self.labelled.labels, minlength=len(self.class_names)).clip(1)

    def fingerprint(self) -> dict[str, str]:
        """Digests that tell whether a run is being resumed on the same data."""
        return {
            "source": _digest(self.source, self.source.labels),
            "target": _digest(self.target, self.seen),
        }

    def scoring_fingerprint(self) -> str:
        """The same for what a run is measured on, which is free to change."""
        test = "" if self.test is None else _digest(self.test, self.test.labels)
        return _digest(self.target, self.hidden) + test


def labels_of(domain: Domain) -> np.ndarray:
    """A copy of the labels, all -1 where the domain has none."""
    return np.full(len(domain), -1) if domain.labels is None else np.array(domain.labels)


def _digest(domain: Domain, labels: np.ndarray | None = None) -> str:
    sample = domain.frames[:: max(1, len(domain.frames) // _DIGESTED_FRAMES)].astype(np.float32)
    arrays = (domain.offsets, sample, np.array([] if labels is None else labels, np.int64))
    return hashlib.sha256(
        b"".join(a.tobytes() for a in arrays) + repr(domain.class_names).encode()
    ).hexdigest()


def _reveal(labels: np.ndarray, origin: str, config: TrainConfig) -> np.ndarray:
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

"""The one shape that every input takes once it is read."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from abg_fast.domains.backbone import Backbone
from abg_fast.domains.checksums import Seal, checksum, each_video
from abg_fast.domains.names import number_names
from abg_fast.domains.problems import Problems, some
from abg_fast.domains.sampling import centre_frames
from abg_fast.domains.values import (
    NOT_FINITE,
    as_features,
    as_numbers,
    as_numpy,
    as_video,
    bad_rows,
    release_pages,
    squeezed_videos,
)
from abg_fast.errors import InputError


@dataclass(frozen=True, eq=False)
class Domain:
    """Videos of any length, as frame features laid end to end."""

    frames: np.ndarray = field(repr=False)
    """(total frames, D), of any float type; may be a memory map."""
    offsets: np.ndarray = field(repr=False)
    """int64 (videos + 1,): video i is frames[offsets[i] : offsets[i + 1]]."""
    ids: Sequence[str] = field(repr=False)
    labels: np.ndarray | None = field(default=None, repr=False)
    """int64 (videos,), -1 for none. They index `class_names` where there are names."""
    class_names: tuple[str, ...] | None = None
    backbone: Backbone | None = None
    origin: str = "features"
    """What to call this domain in messages."""
    skipped: tuple[str, ...] = ()
    """A line of `path: cause` for each video that could not be decoded and was left out."""
    default_backbone: bool = False
    """Whether the backbone was the default, chosen neither by the user nor by other features."""
    seal: Seal | None = field(default=None, repr=False)
    """What mapped frames are checked against as they are read."""

    def __post_init__(self) -> None:
        if self.seal and not self.seal.covers(self.frames, self.offsets):
            object.__setattr__(self, "seal", None)  # `replace` gave it other frames

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def width(self) -> int:
        return self.frames.shape[1]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def longest(self) -> int:
        return int(self.lengths.max(initial=0))

    def video(self, index: int) -> np.ndarray:
        """All frames of one video, as a (T, D) view."""
        self.verify([index])
        return self.frames[self.offsets[index] : self.offsets[index + 1]]

    def verify(self, videos: Sequence[int] | np.ndarray | slice = slice(None)) -> None:
        """Refuse a pack's damaged videos. Each is read for this once, however often it is asked for.

        The methods here do so themselves. Call it before reading `frames` directly.
        """
        if self.seal:
            Problems(
                f"{self.origin}: video {self.ids[video]} {fault}" for video, fault in self.seal.faults(videos)
            ).check()

    def checksums(self) -> bytes:
        """One for each video, end to end. A pack carries them; other features are read whole."""
        if self.seal and self.seal.checksums:
            return self.seal.checksums
        return b"".join(
            checksum(video) for _, video in each_video(self.frames, self.offsets, range(len(self)))
        )

    def features_digest(self) -> str:
        """Changes with any feature, and with the videos' lengths or order. Packing leaves it as it is."""
        return hashlib.sha256(f"{self.width} ".encode() + self.checksums()).hexdigest()

    def digest(self) -> str:
        """Changes with any feature, id, label or class name. Packing leaves it as it is."""
        labels = None if self.labels is None else self.labels.tolist()
        facts = [self.features_digest(), [str(name) for name in self.ids], labels, self.class_names]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    @classmethod
    def from_arrays(
        cls,
        features: Any,
        labels: Any = None,
        class_names: Sequence[str] | None = None,
        ids: Sequence[str] | None = None,
        origin: str = "features",
    ) -> "Domain":
        """Check and wrap (videos, T, D), (videos, D) or a list of (T, D), in NumPy or torch.

        Labels are numbers from 0 with -1 for none, or names. Ids default to the row numbers.
        """
        problems = Problems()
        with problems.catching(origin):
            frames, lengths = _end_to_end(features)
        problems.check()
        domain = cls(frames, offsets_of(lengths), [str(row) for row in range(len(lengths))], origin=origin)
        with problems.catching(origin):
            if ids is not None:
                domain = replace(domain, ids=_distinct(one_each(ids, len(domain), "ids"), "ids"))
        with problems.catching(origin):
            domain = _labelled(domain, labels, class_names)
        for video in np.unique(np.searchsorted(domain.offsets, bad_rows(frames), side="right") - 1):
            problems.add(f"{origin}: video {domain.ids[video]} holds {NOT_FINITE}")
        problems.check()
        return domain

    def select(self, indices: Any) -> "Domain":
        """A copy in memory of some videos, given by positions, a mask or a slice."""
        videos = self._positions(indices)
        self.verify(videos)
        lengths = self.offsets[videos + 1] - self.offsets[videos]
        offsets = offsets_of(lengths)
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[videos] - offsets[:-1], lengths)
        labels = None if self.labels is None else self.labels[videos]
        ids = [self.ids[video] for video in videos]
        return replace(self, frames=self.frames[rows], offsets=offsets, ids=ids, labels=labels)

    def centres(self, videos: Any, k: int) -> torch.Tensor:
        """float32 (videos, k, D): the centre frame of each of k equal segments."""
        videos = self._positions(videos)
        self.verify(videos)
        starts = self.offsets[videos]
        rows = starts[:, None] + centre_frames(self.offsets[videos + 1] - starts, k)
        features = np.asarray(self.frames[rows], dtype=np.float32)
        release_pages(self.frames)
        return torch.from_numpy(features)

    def _positions(self, indices: Any) -> np.ndarray:
        if isinstance(indices, slice):
            return np.arange(*indices.indices(len(self)))
        indices = as_numpy(indices) if len(indices) else slice(0)
        return np.arange(len(self))[indices]


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def _end_to_end(features: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(features, list | tuple) and features:
        videos = [as_video(video) for video in features]
        if len(widths := {video.shape[1] for video in videos}) > 1:
            raise InputError(f"the videos differ in width: {some(sorted(widths))}")
        return np.concatenate(videos), np.array([len(video) for video in videos])
    array = squeezed_videos(as_features(features))
    if array.ndim not in (2, 3):
        raise InputError(f"features must be (videos, frames, width) or (videos, width), not {array.shape}")
    frames = np.ascontiguousarray(array).reshape(-1, array.shape[-1])
    return frames, np.full(len(array), len(frames) // len(array))


def one_each(values: Any, videos: int, what: str) -> np.ndarray:
    array = as_numpy(values)
    if array.shape not in ((videos,), (videos, 1)):
        raise InputError(f"{videos} videos need {videos} {what}, one each, but their shape is {array.shape}")
    return array.reshape(videos)


def _texts(values: np.ndarray) -> list[str]:
    return [v.decode(errors="backslashreplace") if isinstance(v, bytes) else str(v) for v in values.tolist()]


def _distinct(values: np.ndarray, what: str) -> tuple[str, ...]:
    texts = tuple(_texts(values))
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise InputError(f"{what} must be distinct, but these repeat: {some(repeated)}")
    return texts


def _labelled(domain: Domain, labels: Any, class_names: Any) -> Domain:
    names = None if class_names is None else _distinct(as_numpy(class_names).ravel(), "class names")
    if labels is None:
        return replace(domain, class_names=names)
    labels = one_each(labels, len(domain), "labels")
    if labels.dtype.kind in "USO":
        written = [None if text in ("", "-1") else text for text in _texts(labels)]
        labels, found = number_names(written)
        if names is None:
            return replace(domain, labels=labels, class_names=found)
        if unknown := [name for name in found if name not in names]:
            raise InputError(f"these labels are not among the class names: {some(unknown)}")
        labels = np.array([*map(names.index, found), -1])[labels]
    labels = as_numbers(labels)
    if names is not None and labels.max() >= len(names):
        raise InputError(
            f"label {labels.max()} has no name: {len(names)} class names cover labels 0 to {len(names) - 1}"
        )
    return replace(domain, labels=labels, class_names=names)

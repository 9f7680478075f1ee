"""A domain whose shape is known but whose features are still on disk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from abg_fast.data.items import fingerprint
from abg_fast.domains.checksums import CHECKSUM_BYTES, each_video
from abg_fast.domains.domain import Domain
from abg_fast.domains.problems import Problems
from abg_fast.domains.values import stored_type


@dataclass(frozen=True)
class Unread:
    outline: Domain
    """Right in everything but the values of its frames."""
    stamps: Sequence[str]
    """One for each video, which changes whenever its features may have."""
    read_from: Callable[[int], Iterator[np.ndarray | str]]
    """Yields each video's (T, D) features from a position on, or why they cannot be had."""

    @classmethod
    def of_domain(cls, domain: Domain) -> "Unread":
        """For a domain that is read or mapped already: its own values are its stamps."""
        stamps = domain.checksums().hex(" ", CHECKSUM_BYTES).split()

        def read_from(start: int) -> Iterator[np.ndarray]:
            domain.verify()
            return (
                video for _, video in each_video(domain.frames, domain.offsets, range(start, len(domain)))
            )

        return cls(domain, stamps, read_from)

    @property
    def dtype(self) -> np.dtype:
        return stored_type(self.outline.frames.dtype)

    @property
    def stamp(self) -> str:
        return fingerprint(list(self.stamps))

    def videos(self, start: int = 0) -> Iterator[np.ndarray]:
        """Yield videos up to the first bad one, then look through the rest and raise every fault."""
        problems = Problems()
        for video in self.read_from(start):
            if isinstance(video, str):
                problems.add(video)
            elif not problems:
                yield np.ascontiguousarray(video, dtype=self.dtype)
        problems.check()

    def into_memory(self) -> Domain:
        domain = replace(self.outline, frames=np.empty(self.outline.frames.shape, self.dtype))
        for position, video in enumerate(self.videos()):
            domain.video(position)[:] = video
        return domain

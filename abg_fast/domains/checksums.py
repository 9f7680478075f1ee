"""Telling whether a video's features are still the ones that were stored."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from abg_fast.domains.values import CHUNK_VALUES, NOT_FINITE, release_pages, stored_type

CHECKSUM_BYTES = 8


def checksum(video: np.ndarray) -> bytes:
    """Of (T, D) features as a pack would store them."""
    stored = np.ascontiguousarray(video, dtype=stored_type(video.dtype))
    return hashlib.sha256(stored.data).digest()[:CHECKSUM_BYTES]


def each_video(
    frames: np.ndarray, offsets: np.ndarray, positions: Iterable[int]
) -> Iterator[tuple[int, np.ndarray]]:
    """Walk possibly mapped videos in bounded memory."""
    plain, held = np.asarray(frames), 0  # a plain array is sliced faster than a map
    for position in positions:
        video = plain[offsets[position] : offsets[position + 1]]
        yield position, video
        held += video.size
        if held > CHUNK_VALUES:
            release_pages(frames)
            held = 0


class Seal:
    """Checks mapped videos on first use, so that opening a pack need not read it.

    Only finite features are given checksums. A pack of version 1 has none, and is searched for NaN.
    """

    def __init__(self, frames: np.ndarray, offsets: np.ndarray, checksums: bytes | None) -> None:
        self.checksums = checksums
        self._frames, self._offsets = frames, offsets
        self._sound = np.zeros(len(offsets) - 1, dtype=bool)

    def covers(self, frames: np.ndarray, offsets: np.ndarray) -> bool:
        return frames is self._frames and offsets is self._offsets

    def faults(self, videos: Sequence[int] | np.ndarray | slice) -> Iterator[tuple[int, str]]:
        """The position of each of `videos` that is not as it should be, and what is wrong with it."""
        if self._sound[videos].all():
            return
        count = len(self._sound)
        positions = np.arange(count)[videos] if isinstance(videos, slice) else np.unique(videos) % count
        for position, video in each_video(
            self._frames, self._offsets, positions[~self._sound[positions]].tolist()
        ):
            if fault := self._fault(position, video):
                yield position, fault
            else:
                self._sound[position] = True

    def _fault(self, position: int, video: np.ndarray) -> str | None:
        start = position * CHECKSUM_BYTES
        if self.checksums and checksum(video) == self.checksums[start : start + CHECKSUM_BYTES]:
            return None
        if not np.isfinite(video).all():
            return f"holds {NOT_FINITE}: copy or pack it again"
        return "is damaged (its checksum differs): copy or pack it again" if self.checksums else None

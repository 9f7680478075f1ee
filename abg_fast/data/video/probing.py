"""Checking videos without a backbone."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from abg_fast.data.items import Item, Listing
from abg_fast.data.parallel import read_groups
from abg_fast.data.video.containers import open_video, packets_of
from abg_fast.data.video.footage import Footage, by_file, clips_in, numbers_in
from abg_fast.data.video.selection import Sampling, frames_shown
from abg_fast.data.video.video_options import DEFAULT_SAMPLED_FRAMES
from abg_fast.errors import InputError

WHOLE_UP_TO = 500  # frames. Of a longer video, only those that extraction would take are decoded.


@dataclass(frozen=True)
class Probed:
    frames: np.ndarray
    """(videos,) the frames in each video or segment; 0 for one that extraction would leave out."""
    seconds: np.ndarray
    """(videos,) NaN for a folder of images."""
    problems: tuple[str, ...]
    """Why each video would be left out."""
    damaged: tuple[str, ...]
    """The files that are kept in spite of damage."""


def probe(listing: Listing, workers: int | None) -> Probed:
    damaged: list[str] = []

    def check(items: list[Item]) -> list[tuple[int, float] | InputError]:
        footage = Footage(items, Sampling(DEFAULT_SAMPLED_FRAMES))
        _try_decoding(footage)
        if footage.damage:
            damaged.append(footage.damage)
        return [
            clips if isinstance(clips, InputError) else _length(footage, item)
            for item, clips in zip(items, footage.chosen, strict=True)
        ]

    found = dict(read_groups(check, by_file(listing.items), workers, f"Checking {listing.origin}"))
    results = [found[item] for item in listing.items]
    frames, seconds = np.array([(0, 0.0) if isinstance(result, str) else result for result in results]).T
    problems = tuple(result for result in results if isinstance(result, str))
    return Probed(frames.astype(int), seconds, problems, tuple(sorted(damaged)))


def _try_decoding(footage: Footage) -> None:
    numbers, length = numbers_in(clips_in(footage.chosen)), len(footage.timeline)
    if footage.decoder is None:
        deque(footage.pictures(numbers), maxlen=0)
    elif footage.timeline.numbers is not None:  # else it has just been decoded, to count its frames
        deque(footage.decoder.frames(range(length) if length <= WHOLE_UP_TO else numbers), maxlen=0)


def _length(footage: Footage, item: Item) -> tuple[int, float]:
    if footage.decoder is None:
        return len(footage.timeline), np.nan
    frames, edges = frames_shown(footage.timeline, item.segment), footage.timeline.edges
    return len(frames), edges[frames.stop] - edges[frames.start]


def holds_video(path: Path) -> bool:
    """Whether FFmpeg finds more than one picture in a file, whatever its name."""
    with suppress(InputError, OSError), open_video(path) as stream:
        first_two = islice(packets_of(stream.container, stream), 2)
        return bool(stream.codec_context.width) and len(list(first_two)) == 2
    return False

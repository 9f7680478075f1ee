"""The pictures that some items need from one video file or folder of images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from abg_fast.data.items import Item, Kind
from abg_fast.data.video import display
from abg_fast.data.video.decoding import Decoder
from abg_fast.data.video.selection import Clip, Sampling
from abg_fast.data.video.timeline import Timeline
from abg_fast.errors import InputError, import_extra


def by_file(items: Sequence[Item]) -> list[list[Item]]:
    """Gather the segments of each video file, which are then decoded in one pass."""
    if items:  # here, so that a missing package is one error and not a fault in every video
        import_extra("PIL.Image", "video")
    if any(item.kind is Kind.VIDEO for item in items):
        import_extra("av", "video")
    groups: dict[Path | int, list[Item]] = {}
    for position, item in enumerate(items):
        groups.setdefault(item.path if item.kind is Kind.VIDEO else position, []).append(item)
    return list(groups.values())


class Footage:
    """One group from `by_file`."""

    def __init__(self, items: Sequence[Item], sampling: Sampling) -> None:
        self._items, self._sampling = items, sampling
        self.decoder: Decoder | None = None
        if items[0].kind is Kind.VIDEO:
            self.decoder = Decoder(items[0].path, self._foresee, count=sampling.as_stored)
            self.timeline = self.decoder.timeline
        else:
            self._paths = items[0].frame_paths()  # already cut to the segment
            self.timeline = Timeline.even(len(self._paths))
        self.chosen = self._choose(self.timeline)
        """For each item, the clip of each feature, or why it has none."""

    def pictures(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        """The frames with these rising numbers, as uint8 RGB (height, width, 3)."""
        if self.decoder is None:
            return (_read_image(self._paths[number]) for number in numbers)
        frames = self.decoder.frames(numbers)
        if self._sampling.as_stored:
            return display.as_stored(frames)
        return display.as_shown(frames, self.decoder.pixel_aspect)

    @property
    def damage(self) -> str | None:
        """A line about the damage that was met so far, which a player would pass over."""
        if self.decoder and self.decoder.damaged:
            return f"{self.decoder.path}: {self.decoder.damaged:,} of its frames cannot be decoded cleanly"
        return None

    def _choose(self, timeline: Timeline) -> list[list[Clip] | InputError]:
        chosen: list[list[Clip] | InputError] = []
        for item in self._items:
            try:
                chosen.append(
                    self._sampling.choose(timeline, item.segment if item.kind is Kind.VIDEO else None)
                )
            except InputError as error:
                chosen.append(error)
        return chosen

    def _foresee(self, timeline: Timeline) -> list[int]:
        return numbers_in(clips_in(self._choose(timeline)))


def clips_in(chosen: Sequence[list[Clip] | InputError]) -> list[Clip]:
    """The distinct clips, in the order in which they end. An image model's have one frame."""
    clips = {clip for clips in chosen if not isinstance(clips, InputError) for clip in clips}
    return sorted(clips, key=lambda clip: clip[::-1])


def numbers_in(clips: Sequence[Clip]) -> list[int]:
    return sorted({number for clip in clips for number in clip})


def _read_image(path: Path) -> np.ndarray:
    images, operations = import_extra("PIL.Image", "video"), import_extra("PIL.ImageOps", "video")
    try:
        with images.open(path) as image:
            deep = image.mode.startswith(("I", "F"))  # converting would clip nearly every pixel to white
            upright = operations.exif_transpose(image).convert("RGB")
    except (OSError, SyntaxError, ValueError, images.DecompressionBombError) as error:
        raise InputError(f"{path.name} cannot be decoded ({error})") from error
    if deep:
        raise InputError(f"{path.name} has over 8 bits a pixel of grey: convert it to 8")
    return np.array(upright)

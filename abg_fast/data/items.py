"""Videos on disk, one file or folder each, before anything is decoded or loaded."""

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Literal

import numpy as np

from abg_fast.domains.names import natural_key
from abg_fast.errors import InputError

# These are taken for video unopened, and may be left off an id. A listed file may have any other suffix.
VIDEO_SUFFIXES = (
    ".mp4", ".avi", ".mkv", ".mov", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".flv", ".ts", ".mts", ".m2ts",
    ".m2t", ".3gp", ".3g2", ".gif", ".ogv", ".asf", ".vob", ".mxf", ".dv", ".y4m", ".qt", ".f4v", ".divx",
    ".mpe", ".m2v", ".rm", ".rmvb", ".nut", ".ivf", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg",
    ".mjpg",
)  # fmt: skip
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
FILE_SUFFIXES = (*VIDEO_SUFFIXES, ".npy")
_T7_NUMBER = re.compile(r"([0-9]{1,18})\.t7$", re.IGNORECASE)


class Kind(Enum):
    VIDEO = "a video file"
    IMAGES = "a folder of images"
    NPY = "a .npy file"
    T7 = "a folder of .t7 files"

    @property
    def needs_backbone(self) -> bool:
        return self in (Kind.VIDEO, Kind.IMAGES)


@dataclass(frozen=True)
class Segment:
    """A part of a longer video, from `start` up to but without `stop`. The first frame is at 0."""

    start: float
    stop: float
    unit: Literal["frames", "seconds"]

    def __str__(self) -> str:
        return f"{self.unit} {self.start:.10g} to {self.stop:.10g}"


@dataclass(frozen=True)
class Item:
    """One video."""

    id: str
    path: Path
    kind: Kind
    where: str
    """How messages about it begin: its path, after the list and line if it is listed."""
    stamp: str
    """Changes whenever one of its files does, and differs between segments."""
    count: int | None = None
    """How many frames to use, where that is known."""
    segment: Segment | None = None
    """Only a video file's is ever in seconds."""

    @property
    def frames(self) -> slice:
        """Which of a folder's frames, or an array's rows, to use."""
        return slice(int(self.segment.start), int(self.segment.stop)) if self.segment else slice(self.count)

    def frame_paths(self) -> list[Path]:
        return [self.path / name for name in frame_names(visible(self.path))[self.frames]]


@dataclass(frozen=True)
class Listing:
    """The videos of one input, in order, with labels as in a `Domain`."""

    origin: str
    items: list[Item]
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None


def find_item(
    video_id: str, path: Path, where: str, listed: int | None = None, segment: Segment | None = None
) -> Item:
    """Check that a video is there, with the `listed` number of frames."""
    if not path.is_dir():
        kind = Kind.NPY if path.name.lower().endswith(".npy") else Kind.VIDEO
        if listed is not None and kind is Kind.VIDEO:
            raise InputError("a video file takes one label and no frame count")
        stamp = stamp_of(path) if segment is None else fingerprint(stamp_of(path), segment)
        return Item(video_id, path, kind, where, stamp, listed, segment)
    names = frame_names(visible(path))
    if not names:
        raise InputError("the folder holds no images or .t7 files")
    if listed is not None and listed > len(names):
        raise InputError(f"{listed} frames listed, {len(names)} found")
    names = names[:listed]
    kind = Kind.T7 if names[0].lower().endswith(".t7") else Kind.IMAGES
    if kind is Kind.T7:
        _check_numbering(names)
    return Item(video_id, path, kind, where, stamp_of(path, names), len(names))


def visible(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries, without hidden files and the litter of archive tools."""
    with os.scandir(folder) as entries:
        return [entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"]


def frame_names(entries: list[os.DirEntry[str]]) -> list[str]:
    """The frames among a folder's entries, in order. Features win over the images they came from."""
    for suffixes in (".t7", IMAGE_SUFFIXES):
        if names := [entry.name for entry in entries if entry.name.lower().endswith(suffixes)]:
            # TSN and mmaction2 keep optical flow (flow_x_00001.jpg) beside the frames (img_00001.jpg).
            return sorted([name for name in names if name.startswith("img_")] or names, key=natural_key)
    return []


def stamp_of(path: Path, names: Iterable[str] = ("",)) -> str:
    """A hash of where a file, or the named files in a folder, lie and when they last changed.

    The change time is included because copying and unpacking can restore the modification time.
    """
    real = os.path.realpath(path)
    facts = []
    for name in names:
        status = os.stat(f"{real}/{name}" if name else real)  # noqa: PTH116  (half a million Paths are slow)
        facts.append((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return fingerprint(real, facts)


def fingerprint(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def _check_numbering(names: list[str]) -> None:
    numbers = [int(match[1]) if (match := _T7_NUMBER.search(name)) else None for name in names]
    for expected, (number, name) in enumerate(zip(numbers, names, strict=True), 0 if numbers[0] == 0 else 1):
        if number != expected:
            raise InputError(f"frame {expected} is missing: found {name} where img_{expected:05}.t7 belongs")

"""Videos on disk, one file or folder each, before anything is decoded or loaded."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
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
TENSOR_SUFFIXES = (".pt", ".pth")
FEATURE_SUFFIXES = (".npy", *TENSOR_SUFFIXES)
FILE_SUFFIXES = (*VIDEO_SUFFIXES, *FEATURE_SUFFIXES)
OVERRUN = 0.1  # of a segment's length: annotators round, and decoders differ by a few frames
_NUMBERED_FRAME = re.compile(r"(?:.*(?:img|image|frame)[ _-]?)?([0-9]{1,18})\.[a-z]+", re.IGNORECASE)
_T7_NUMBER = re.compile(r"([0-9]{1,18})\.t7$", re.IGNORECASE)


class Kind(Enum):
    VIDEO = "a video file"
    IMAGES = "a folder of images"
    NPY = "a .npy file"
    TENSOR = "a .pt file"
    HDF5 = "a data set in an HDF5 file"
    VECTORS = "a folder of one .t7, .npy or .pt file a frame"

    @property
    def needs_backbone(self) -> bool:
        return self in (Kind.VIDEO, Kind.IMAGES)


@dataclass(frozen=True)
class Segment:
    """A part of a longer video, from `start` up to but without `stop`. The first frame is at 0."""

    start: float
    stop: float
    unit: Literal["frames", "seconds"]

    def __post_init__(self) -> None:
        if self.stop <= self.start:
            raise InputError(f"{self} hold nothing: the stop must come after the start")

    def __str__(self) -> str:
        return f"{self.unit} {self.start:.10g} to {self.stop:.10g}"

    def within(self, length: float) -> "Segment":
        """Cut to a video of `length` of its unit. To end far beyond that, it must be of another video."""
        slack = max(1, OVERRUN * (self.stop - self.start))
        if self.start >= length or (self.start > 0 and self.stop > length + slack):
            raise InputError(
                f"{self} listed, {length:.6g} found. If the videos are cut already, add --segments ignore"
            )
        return replace(self, stop=min(self.stop, length))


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
    member: str = ""
    """Its data set's name, in an HDF5 file."""
    names: Sequence[str] = field(default=(), compare=False, repr=False)
    """A segment's frames in a folder, kept so that the whole folder need not be listed again."""

    def frame_paths(self) -> list[Path]:
        return [self.path / name for name in self.names or frames_in(self.path)[: self.count]]


@dataclass(frozen=True)
class Listing:
    """The videos of one input, in order, with labels as in a `Domain`."""

    origin: str
    items: list[Item]
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    """What was passed over, for the user to know."""
    listed: bool = False
    """Whether someone wrote the labels down, so that they may disagree with the folders."""

    @property
    def ids(self) -> list[str]:
        return [item.id for item in self.items]


def file_kind(name: str) -> Kind:
    """FFmpeg goes by content, so any suffix but a feature file's may be a video's."""
    if name.lower().endswith(TENSOR_SUFFIXES):
        return Kind.TENSOR
    return Kind.NPY if name.lower().endswith(".npy") else Kind.VIDEO


def frames_in(folder: Path) -> list[str]:
    return frame_names(visible(folder))


def find_item(
    video_id: str,
    path: Path,
    where: str,
    listed: int | None = None,
    segment: Segment | None = None,
    list_frames: Callable[[Path], list[str]] = frames_in,
) -> Item:
    """Check that a video is there, with the `listed` number of frames or the `segment`."""
    if not path.is_dir():
        kind = file_kind(path.name)
        if path.name.lower().endswith((".t7", *IMAGE_SUFFIXES)):
            raise InputError("this is a single frame: give its folder")
        if listed is not None and kind is Kind.VIDEO:
            raise InputError("a video file takes one label and no frame count: give the list a header")
        stamp = stamp_of(path) if segment is None else fingerprint(stamp_of(path), segment)
        return Item(video_id, path, kind, where, stamp, listed, segment)
    names = list_frames(path)
    if not names:
        raise InputError("the folder holds no images, .t7 files or numbered frames of features")
    part = frames_used(len(names), listed, segment)
    kind = Kind.IMAGES if names[0].lower().endswith(IMAGE_SUFFIXES) else Kind.VECTORS
    if names[0].lower().endswith(".t7"):
        _check_numbering(names, part)
    used = names[part]
    return Item(
        video_id, path, kind, where, stamp_of(path, used), len(used), segment, names=used if segment else ()
    )


def member_item(
    video_id: str,
    path: Path,
    member: str,
    where: str,
    listed: int | None = None,
    segment: Segment | None = None,
) -> Item:
    stamp = fingerprint(stamp_of(path), member, segment)
    return Item(video_id, path, Kind.HDF5, where, stamp, listed, segment, member)


def frames_used(length: int, listed: int | None, segment: Segment | None) -> slice:
    """Which to use of a folder's frames or an array's rows."""
    if segment:
        return slice(int(segment.start), int(segment.within(length).stop))
    if listed is not None and listed > length:
        raise InputError(f"{listed} frames listed, {length} found")
    return slice(0, listed or length)


def visible(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries, without hidden files and the litter of archive tools."""
    with os.scandir(folder) as entries:
        return [entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"]


def frame_names(entries: list[os.DirEntry[str]]) -> list[str]:
    """The frames among a folder's entries, in order. .t7 files win over the images they came from."""
    for suffixes in (".t7", IMAGE_SUFFIXES):
        if names := [entry.name for entry in entries if entry.name.lower().endswith(suffixes)]:
            # TSN and mmaction2 keep optical flow (flow_x_00001.jpg) beside the frames (img_00001.jpg).
            return sorted([name for name in names if name.startswith("img_")] or names, key=natural_key)
    return numbered_features(entry.name for entry in entries)


def numbered_features(names: Iterable[str]) -> list[str]:
    """The .npy or .pt files among `names`, in order, if they are named as a video's frames are."""
    files = [name for name in names if name.lower().endswith(FEATURE_SUFFIXES)]
    numbers = [int(match[1]) for name in files if (match := _NUMBERED_FRAME.fullmatch(name))]
    return sorted(files, key=natural_key) if len(numbers) == len(files) and {0, 1} & set(numbers) else []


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


def _check_numbering(names: list[str], part: slice) -> None:
    first = 0 if _t7_number(names[0]) == 0 else 1
    for expected, name in enumerate(names[part], first + part.start):
        if _t7_number(name) != expected:
            raise InputError(f"frame {expected} is missing: found {name} where img_{expected:05}.t7 belongs")


def _t7_number(name: str) -> int | None:
    return int(match[1]) if (match := _T7_NUMBER.search(name)) else None

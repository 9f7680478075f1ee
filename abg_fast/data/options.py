"""The flags of every command that reads videos or features."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from abg_fast.data.video.video_options import VideoOptions
from abg_fast.errors import InputError


@dataclass(frozen=True)
class ReadOptions(VideoOptions):
    """How to read the inputs."""

    classes: Path | None = None
    """A class file: `id name`, one name a line, a table or JSON."""
    root: Path | None = None
    """The folder or HDF5 file with a list's videos. Default: the list's folder, else the current one."""
    split: str | None = None
    """Which split to take from an input that has several, such as train or train,val."""
    id_column: str | None = None
    """The heading, or the number from 1, of the column that names each video."""
    label_column: str | None = None
    """The heading, or the number from 1, of the column of labels. `none` for no labels."""
    split_column: str | None = None
    """The heading, or the number from 1, of the column of splits. `none` for no splits."""
    ignore_columns: str | None = None
    """Headings of columns that play no part, with commas between."""
    segments: Literal["frames", "seconds", "ignore"] | None = None
    """The unit of a list's start and stop, where its headings leave a choice. `ignore` for clips that are
    cut already."""
    fps: float | None = None
    """Frames a second of features or folders of frames, for segments that are given in seconds."""
    labels_from: Literal["list", "folders"] | None = None
    """Which is right, where labels and class folders disagree."""
    skip_missing: bool = False
    """Leave out listed videos that are not there, as some of Kinetics never are."""
    rows: Literal["videos", "frames"] | None = None
    """What the rows are of a lone .npy or .pt matrix, or a folder's numbered files of one vector each:
    separate videos, or the frames of one. A saved model of several frames a video takes them for frames."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fps is not None and not 0 < self.fps < math.inf:
            raise InputError(f"--fps must be a positive number, not {self.fps}")

    def for_model(self, frames: int) -> "ReadOptions":
        """These options, for the input of a saved model that takes `frames` frames a video."""
        return replace(self, rows=self.rows or ("frames" if frames > 1 else "videos"))

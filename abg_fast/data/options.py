"""The flags of every command that reads videos or features."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from abg_fast.data.video.settings import VideoOptions


@dataclass(frozen=True)
class ReadOptions(VideoOptions):
    """How to read the inputs."""

    classes: Path | None = None
    """A class file: `id name` or one name a line."""
    root: Path | None = None
    """Where the paths in a list start. Default: the list's folder, else the current one."""
    rows: Literal["videos", "frames"] | None = None
    """What the rows are of a lone .npy or .pt matrix: separate videos, or the frames of one. Default:
    frames for a saved model that takes several frames a video, else videos."""

    def for_model(self, frames: int) -> "ReadOptions":
        """These options, for the input of a saved model that takes `frames` frames a video."""
        return replace(self, rows=self.rows or ("frames" if frames > 1 else "videos"))

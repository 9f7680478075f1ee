"""The flags that say how videos become features."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from abg_fast.domains.backbone import MOST, Preprocessing
from abg_fast.domains.problems import cause
from abg_fast.errors import InputError

DEFAULT_BACKBONE = "facebook/dinov2-small"
PAPER_BACKBONE = "microsoft/resnet-101"
DEFAULT_SAMPLED_FRAMES = 16
_LIMITS = {
    "sampled_frames": (1, MOST["frames"]),
    "image_size": (8, MOST["image_size"]),
    "clip_stride": (1, MOST["clip_stride"]),
    "workers": (0, 256),
}


@dataclass(frozen=True, kw_only=True)
class VideoOptions:
    """How to extract features from videos."""

    backbone: str | None = None
    """The Hugging Face name or folder of the image or video model that turns video into features. Default:
    the one that the saved model or the other inputs record, else facebook/dinov2-small."""
    paper_backbone: bool = False
    """Where no backbone is given or recorded, use microsoft/resnet-101 with the paper's preprocessing."""
    preprocessing: Preprocessing | None = None
    """The backbone's own processor; the paper's centre square with ImageNet's statistics; or that of
    release 0.1, to match features made by it. Default: as recorded, else own."""
    sampled_frames: int | None = None
    """Frames, or a video model's clips, to take from each video, spread over time. Default: as recorded,
    else 16."""
    image_size: int | None = None
    """Pixels on each side of the backbone's input. Default: as recorded, else the backbone's own."""
    clip_stride: int | None = None
    """For a video model, the step between the frames of a clip. Default: as recorded, else such that a clip
    spans 64 frames."""
    backbone_device: str | None = None
    """Where the backbone runs, such as cpu or cuda:1. Default: the GPU if there is one."""
    cache: Path | None = None
    """Where extracted and packed features are kept. Default: abg-fast in $XDG_CACHE_HOME or ~/.cache."""
    workers: int | None = None
    """How many videos to decode or read at once; 0 for no workers. Default: one a core, up to 16."""

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise InputError(f"--{name.replace('_', '-')} must be from {low} to {high}, not {value}")

    @property
    def cache_folder(self) -> Path:
        """The cache, made if need be and known to be writable."""
        folder = Path(self.cache or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "abg-fast")
        try:
            folder = folder.expanduser()
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except (OSError, RuntimeError) as error:  # the second if there is no home folder
            why = getattr(error, "strerror", None) or cause(error)
            raise InputError(
                f"cannot write the cache in {folder} ({why}): name another folder with --cache"
            ) from error
        return folder

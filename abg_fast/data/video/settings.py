"""The flags that say how videos become features."""

import os
from dataclasses import dataclass
from pathlib import Path

from abg_fast.errors import InputError

DEFAULT_BACKBONE = "microsoft/resnet-101"
DEFAULT_SAMPLED_FRAMES = 16
_LIMITS = {"sampled_frames": (1, 4096), "image_size": (8, 2048), "workers": (0, 256)}


@dataclass(frozen=True, kw_only=True)
class VideoOptions:
    """How to extract features from videos."""

    backbone: str | None = None
    """The Hugging Face name or folder of the image model that turns video into features. Default: the
    one that the saved model or the other inputs record, else microsoft/resnet-101."""
    sampled_frames: int | None = None
    """Frames to extract from each video, evenly spaced. Default: as recorded, else 16."""
    image_size: int | None = None
    """Pixels on each side of the backbone's input. Default: as recorded, else the backbone's own."""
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
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "abg-fast"
        return Path(self.cache or default).expanduser()

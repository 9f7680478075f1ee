"""From a picture, uint8 RGB (height, width, 3), to a backbone's input, float32 (3, height, width)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from abg_fast.data.video.hub import loading, processor_settings
from abg_fast.errors import InputError, import_extra

_VIDEO_PROCESSORS = ("VideoMAEVideoProcessor", "TimesformerVideoProcessor", "VJEPA2VideoProcessor")
_VIDEO_SETTINGS = {"size", "crop_size", "resample", "image_mean", "image_std"}
_MODES = {2: "bilinear", 3: "bicubic"}  # by Pillow's numbers


@dataclass(frozen=True)
class CentreSquare:
    """The paper's: scale the short side and crop, rounding as torchvision's Resize and CenterCrop do."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        images = import_extra("PIL.Image", "video")
        height, width = _with_short_side(picture, self.size)
        left, top = round((width - self.size) / 2), round((height - self.size) / 2)
        scaled = images.fromarray(picture).resize((width, height), images.Resampling.BILINEAR)
        square = np.asarray(scaled.crop((left, top, left + self.size, top + self.size)), np.float32)
        mean, std = np.array([self.mean, self.std], np.float32)
        return ((square / 255 - mean) / std).transpose(2, 0, 1)


class OwnProcessor:
    """The model's processor in transformers, optionally scaled to give inputs of another `size`.

    Its Pillow version is taken even where torchvision is installed, as the two round differently.
    """

    def __init__(self, name: str, folder: Path, size: int | None = None) -> None:
        settings = processor_settings(folder)
        if settings is None:
            raise InputError(
                f"the backbone {name} has no processor to say how its inputs are made. Save its processor "
                "beside it with save_pretrained, or choose --preprocessing paper"
            )
        self._name, self._folder, self._settings = name, folder, settings
        self._for_video = "video_processor_type" in settings and "image_processor_type" not in settings
        self._load()
        if size not in (None, self.size):
            lengths = {key: getattr(self._processor, key, None) for key in ("size", "crop_size")}
            self._load(**{key: _scaled(sides, size, self.size) for key, sides in lengths.items() if sides})
            if self.size != size:
                raise InputError(f"the processor of {name} cannot give {size} pixels: leave out --image-size")

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        if self._for_video:
            values = self._processor([self._resized(picture)], do_resize=False)["pixel_values"]
        elif len(picture) <= 4:  # so few rows would be taken for channels
            values = self._processor([import_extra("PIL.Image", "video").fromarray(picture)])["pixel_values"]
        else:  # an array saves a third of the time
            values = self._processor([picture])["pixel_values"]
        while np.ndim(values[0]) > 2:  # a batch of one, and for some a clip of one
            values = values[0]
        return np.asarray(values, np.float32)

    def _load(self, **changes: Any) -> None:
        with loading(f"the processor of {self._name}") as transformers:
            if self._for_video:
                self._check_video_settings()
                self._processor = transformers.VideoMAEImageProcessorPil.from_dict(self._settings | changes)
            else:
                self._processor = transformers.AutoImageProcessor.from_pretrained(
                    self._folder, backend="pil", trust_remote_code=False, **changes
                )
            wide, tall = (self(np.zeros(shape, np.uint8)).shape for shape in ((64, 96, 3), (96, 64, 3)))
        if wide != tall or len(wide) != 3 or wide[0] != 3:
            raise InputError(f"the processor of {self._name} does not give RGB pictures of one size")
        self.size: int = wide[1]

    def _check_video_settings(self) -> None:
        kind, lacking = self._settings["video_processor_type"], _VIDEO_SETTINGS - self._settings.keys()
        if kind not in _VIDEO_PROCESSORS:
            raise InputError(f"the backbone {self._name} has a {kind}, which is not supported")
        if lacking:
            raise InputError(f"the processor of {self._name} does not state its {', '.join(sorted(lacking))}")

    def _resized(self, picture: np.ndarray) -> np.ndarray:
        """transformers' video processors import only with torchvision. They differ from its VideoMAE image
        processor in this step alone, for which torchvision calls `interpolate` thus."""
        size = self._processor.size
        if not self._processor.do_resize:
            return picture
        sides = (
            _with_short_side(picture, size.shortest_edge) if size.shortest_edge else [size.height, size.width]
        )
        planes = torch.tensor(picture).permute(2, 0, 1)[None]
        mode = _MODES[self._processor.resample]
        return torch.nn.functional.interpolate(planes, sides, mode=mode, antialias=True)[0].numpy()


def _with_short_side(picture: np.ndarray, length: int) -> list[int]:
    """The height and width, in proportion."""
    sides = picture.shape[:2]
    return [length * side // min(sides) for side in sides]


def _scaled(sides: Any, size: int, own: int) -> dict[str, int]:
    return {key: length * size // own for key, length in dict(sides).items() if length}

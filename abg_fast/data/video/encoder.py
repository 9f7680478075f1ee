"""Running a Hugging Face image model on frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from abg_fast.domains.backbone import Backbone
from abg_fast.domains.problems import cause, some
from abg_fast.errors import InputError, import_extra

# Frames of 224 pixels in one forward pass.
_BATCH = {"cpu": 8, "cuda": 128}


class Encoder:
    """uint8 (frames, size, size, 3) -> float32 (frames, D). The model is loaded at the first call."""

    def __init__(self, backbone: Backbone, folder: Path, device: str | None) -> None:
        assert backbone.image_size and backbone.frames, "needs a record from resolve_backbone"
        self.backbone, self.size, self.frames = backbone, backbone.image_size, backbone.frames
        self._folder = folder
        try:
            self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
            self._mean, self._std = torch.tensor([backbone.mean, backbone.std], device=self._device)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"--backbone-device {device} cannot be used: {cause(error)}") from error
        self.batch = max(1, _BATCH.get(self._device.type, _BATCH["cpu"]) * 224**2 // self.size**2)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        model, pooled = self._model
        with torch.inference_mode(), torch.autocast(self._device.type, enabled=False), _without_tf32():
            parts = [
                self._forward(model, pooled, part) for part in torch.from_numpy(pixels).split(self.batch)
            ]
            return torch.cat(parts).cpu().numpy()

    @cached_property
    def width(self) -> int:
        return self(np.zeros((1, self.size, self.size, 3), np.uint8)).shape[1]

    def release(self) -> None:
        """Give the GPU's memory back before training measures what is free."""
        if vars(self).pop("_model", None) and self._device.type == "cuda":
            torch.cuda.empty_cache()

    def _forward(self, model: Any, pooled: bool, pixels: torch.Tensor) -> torch.Tensor:
        values = ((pixels.to(self._device).float() / 255 - self._mean) / self._std).permute(0, 3, 1, 2)
        try:
            output = model(pixel_values=values)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.backbone.name} cannot encode RGB images of {self.size} pixels: {error}"
            ) from error
        if pooled and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, 0].clone()

    @cached_property
    def _model(self) -> tuple[Any, bool]:
        """The model, and whether its pooling layer is trained: a ViT classifier's is left random."""
        transformers = import_extra("transformers", "video")
        try:
            # Loading draws random numbers, and a seeded run must not depend on what was cached.
            with _quiet(transformers.utils.logging), torch.random.fork_rng(devices=[]):
                model, report = transformers.AutoModel.from_pretrained(
                    self._folder, trust_remote_code=False, weights_only=True, output_loading_info=True
                )
        except Exception as error:  # each architecture and weight format has types of its own
            raise InputError(f"the backbone {self.backbone.name} cannot be loaded: {cause(error)}") from error
        missing = [key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")]
        if untrained := sorted(key for key in missing if not key.startswith("pooler.")):
            raise InputError(f"the backbone {self.backbone.name} lacks weights for {some(untrained, 3)}")
        model = getattr(model, "vision_model", model)  # the image half of CLIP and its kin
        return model.to(self._device, torch.float32).eval(), not missing


@contextmanager
def _without_tf32() -> Iterator[None]:
    """A GPU's convolutions would otherwise round to TF32, and one cache serves every device."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """Silence the report that a classifier's head is unused, which is the intention."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()

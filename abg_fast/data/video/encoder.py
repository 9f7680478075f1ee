"""Running a Hugging Face image or video model."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from abg_fast.data.video.architectures import clip_length, pooled
from abg_fast.data.video.hub import loading
from abg_fast.data.video.pretrained import read_config
from abg_fast.data.video.processors import CentreSquare, OwnProcessor
from abg_fast.data.video.selection import Sampling
from abg_fast.domains.backbone import Backbone
from abg_fast.domains.problems import cause, some
from abg_fast.errors import InputError

# Frames of 224 pixels in one forward pass.
_BATCH = {"cpu": 8, "cuda": 128}
_MOST_ELONGATED = 100  # scaling a sliver's short side up would take gigabytes
Encode = Callable[[np.ndarray], np.ndarray]


class Encoder:
    """float32 (clips, frames, 3, height, width) -> float32 (clips, D). The model is loaded on demand."""

    def __init__(self, backbone: Backbone, folder: Path, device: str | None) -> None:
        assert backbone.image_size and backbone.frames, "needs a record from resolve_backbone"
        self.backbone, self._folder = backbone, folder
        try:
            # With its index, since another thread has another current GPU.
            self._device = torch.ones(
                1, device=device or ("cuda" if torch.cuda.is_available() else "cpu")
            ).device
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"--backbone-device {device} cannot be used: {cause(error)}") from error
        length = clip_length(read_config(backbone, folder)) or 1
        self.sampling = Sampling(
            backbone.frames, length, backbone.clip_stride or 1, backbone.preprocessing == "0.1"
        )
        frames = _BATCH.get(self._device.type, _BATCH["cpu"]) * 224**2 // backbone.image_size**2
        self.batch = max(1, frames // length)
        self._processor: Callable[[np.ndarray], np.ndarray]
        if backbone.mean and backbone.std:
            self._processor = CentreSquare(backbone.image_size, backbone.mean, backbone.std)
        else:
            self._processor = OwnProcessor(backbone.name, folder, backbone.image_size)

    def preprocess(self, picture: np.ndarray) -> np.ndarray:
        """uint8 RGB (height, width, 3) -> (3, height, width)."""
        height, width = picture.shape[:2]
        if max(height, width) > _MOST_ELONGATED * min(height, width):
            raise InputError(f"its frames are slivers of {width} x {height} pixels")
        return self._processor(picture)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        model, trained_pooler = self._model
        with torch.inference_mode(), torch.autocast(self._device.type, enabled=False), _in_true_float32():
            return pooled(model, torch.from_numpy(pixels).to(self._device), trained_pooler).cpu().numpy()

    @cached_property
    def width(self) -> int:
        """Found by a trial, which also shows that the model runs and gives the same answer twice."""
        picture = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
        clip = np.stack([self.preprocess(picture)] * self.sampling.clip_length)[None]
        _ = self._model  # outside the block, as its faults have words of their own
        try:
            with torch.random.fork_rng(devices=[]):
                first, second = self(clip), self(clip)
            if not np.allclose(first, second, rtol=1e-3, atol=1e-4, equal_nan=True):
                raise InputError("its output is random, even in evaluation")
        except Exception as error:  # each architecture has types of its own
            name, size = self.backbone.name, self.backbone.image_size
            raise InputError(f"{name} cannot encode RGB images of {size} pixels: {cause(error)}") from error
        return first.shape[1]

    @contextmanager
    def serving(self) -> Iterator[Encode]:
        """Yield a call for any thread. The model runs in one, or each would start a team of its own."""
        _ = self.width
        with ThreadPoolExecutor(1, thread_name_prefix="abg-backbone") as runner:
            yield lambda pixels: runner.submit(self, pixels).result()

    def release(self) -> None:
        """Give the GPU's memory back before training measures what is free."""
        if vars(self).pop("_model", None) and self._device.type == "cuda":
            torch.cuda.empty_cache()

    @cached_property
    def _model(self) -> tuple[Any, bool]:
        """The model, and whether its pooling layer is trained: a ViT classifier's is left random."""
        with loading(f"the backbone {self.backbone.name}") as transformers:
            model, report = transformers.AutoModel.from_pretrained(
                self._folder, trust_remote_code=False, weights_only=True, output_loading_info=True
            )
        missing = [key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")]
        if untrained := sorted(key for key in missing if not key.startswith("pooler.")):
            raise InputError(f"the backbone {self.backbone.name} lacks weights for {some(untrained, 3)}")
        return model.to(self._device, torch.float32).eval(), not missing


@contextmanager
def _in_true_float32() -> Iterator[None]:
    """The model might otherwise round to TF32 or bfloat16, and one cache serves every device."""
    backends: Any = torch.backends
    with backends.flags(fp32_precision="ieee"), ExitStack() as stack:
        for operation in (
            backends.cudnn.conv,
            backends.cuda.matmul,
            backends.mkldnn.conv,
            backends.mkldnn.matmul,
        ):
            if operation.fp32_precision != "ieee":  # set by name, so it does not follow the general flag
                stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
                operation.fp32_precision = "ieee"
        yield

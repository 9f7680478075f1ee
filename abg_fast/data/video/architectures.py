"""How each kind of transformers model is called, and its output pooled to one vector."""

from collections.abc import Callable
from typing import Any

import torch

from abg_fast.errors import InputError

_CLIP_LENGTHS: dict[str, Callable[[Any], int]] = {
    "timesformer": lambda config: config.num_frames,
    "videomae": lambda config: config.num_frames,
    "vjepa2": lambda config: config.frames_per_clip,
    "xclip": lambda config: config.vision_config.num_frames,
}
# For models without a trained pooling layer. The shape of an output does not tell whether its first token
# stands for the whole, so any other is refused.
_CLASS_TOKEN = ("beit", "data2vec-vision", "deit", "pvt", "timesformer", "vit", "vit_mae", "vit_msn")
_MEAN_OF_TOKENS = ("ijepa", "videomae", "vjepa2")
_MEAN_OF_MAP = ("cvt", "poolformer", "pvt_v2", "segformer", "swiftformer")
POOLED_WRONGLY_BY_0_1 = ("ijepa", "vit_mae")


def clip_length(config: Any) -> int | None:
    """The frames that a video model takes at once; None for an image model."""
    length = _CLIP_LENGTHS.get(config.model_type)
    return length(config) if length else None


def pooled(model: Any, pixels: torch.Tensor, trained_pooler: bool) -> torch.Tensor:
    """(clips, frames, 3, height, width) -> (clips, D). An image model's clips have one frame."""
    kind = model.config.model_type
    output = _call(model, pixels)
    if trained_pooler and getattr(output, "pooler_output", None) is not None:
        return output.pooler_output.flatten(1)
    if kind in _CLASS_TOKEN:
        return output.last_hidden_state[:, 0].clone()
    if kind in _MEAN_OF_TOKENS:
        return output.last_hidden_state.mean(1)
    if kind in _MEAN_OF_MAP:
        return output.last_hidden_state.mean((2, 3))
    raise InputError(
        f"it is a {kind} model, with no trained pooling layer and no known way to pool its output"
    )


def _call(model: Any, pixels: torch.Tensor) -> Any:
    kind = model.config.model_type
    if kind == "xclip":
        return model.get_video_features(pixel_values=pixels)
    if kind == "vjepa2":
        return model(pixel_values_videos=pixels, skip_predictor=True)
    if kind in _CLIP_LENGTHS:
        return model(pixel_values=pixels)
    pixels = pixels[:, 0].contiguous(memory_format=torch.channels_last)  # convolutions are faster so
    if kind == "vit_mae":  # it hides and shuffles patches at random, even in evaluation
        model.config.mask_ratio = 0.0
        order = torch.arange(model.embeddings.patch_embeddings.num_patches, device=pixels.device)
        return model(pixel_values=pixels, noise=order.expand(len(pixels), -1))
    return getattr(model, "vision_model", model)(pixel_values=pixels)  # the image half of CLIP and its kin

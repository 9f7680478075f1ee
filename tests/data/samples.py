"""Makers of the small files that the data tests and benchmarks read."""

import av
import numpy as np
import pytest
import torch

from abg_fast.data import ReadOptions, read_domain
from abg_fast.errors import InputError

CODECS = {".avi": "mpeg4", ".mp4": "libx264", ".mkv": "libx264", ".mov": "mpeg4", ".webm": "libvpx"}


def features(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def pictures(count, seed=0, height=48, width=64):
    """Blocks of colour, which survive compression."""
    blocks = np.random.default_rng(seed).integers(
        256, size=(count, height // 16, width // 16, 3), dtype=np.uint8
    )
    return blocks.repeat(16, axis=1).repeat(16, axis=2)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_npy(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
    return path


def write_t7(folder, frames, zipped=False):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, 1):
        torch.save(torch.tensor(frame), folder / f"img_{number:05}.t7", _use_new_zipfile_serialization=zipped)
    return folder


def write_video(path, frames, rotation=0, first_pts=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(CODECS[path.suffix.lower()], rate=25)
        stream.height, stream.width = frames.shape[1:3]
        if rotation:
            stream.set_display_rotation(rotation)
        for pts, pixels in enumerate(frames, first_pts):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_backbone(folder, seed=0, size=32):
    """A tiny ResNet with random weights, whose features have width 12."""
    from transformers import ResNetConfig, ResNetModel

    torch.manual_seed(seed)
    ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8, 12], depths=[1, 1])).save_pretrained(folder)
    write(folder / "preprocessor_config.json", f'{{"size": {size}}}')
    return folder


def read(path, **options):
    return read_domain(path, ReadOptions(**options))


def refusal(path, **options):
    with pytest.raises(InputError) as caught:
        read(path, **options)
    return str(caught.value)


def names_of(domain):
    """Each video's class name, or None."""
    return [domain.class_names[label] if label >= 0 else None for label in domain.labels]

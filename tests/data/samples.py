"""Makers of the small files that the data tests and benchmarks read."""

import http.server
import threading
from contextlib import contextmanager

import av
import numpy as np
import pytest
import torch

from abg_fast.data import ReadOptions, read_domain
from abg_fast.data.items import find_item
from abg_fast.data.video.footage import Footage, numbers_in
from abg_fast.data.video.selection import Sampling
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


def write_video(path, frames, rotation=0, times=None, codec=None, coding=None, prepare=None, **options):
    """25 frames a second, or at `times` in 25ths. `coding` is for the encoder, `options` for the muxer."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec or CODECS[path.suffix.lower()], rate=25, options=coding or {})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        if rotation:
            stream.set_display_rotation(rotation)
        if prepare:
            prepare(stream)
        for pts, pixels in zip(range(len(frames)) if times is None else times, frames, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def all_frames(path):
    """Every frame, by plain PyAV."""
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def sampled(path, features=4, segment=None, **sampling):
    """The pictures that extraction takes from a video or folder."""
    footage = Footage([find_item("", path, "", segment=segment)], Sampling(features, **sampling))
    (clips,) = footage.chosen
    if isinstance(clips, InputError):
        raise clips
    numbers = numbers_in(clips)
    found = dict(zip(numbers, footage.pictures(numbers), strict=True))
    return np.stack([found[number] for clip in clips for number in clip])


def assert_shows(pixels, frames):
    """Up to compression; unrelated `pictures` differ by about 85."""
    assert pixels.shape == frames.shape
    assert np.abs(pixels.astype(int) - frames).mean(axis=(1, 2, 3)).max() < 15


def write_backbone(folder, seed=0, size=32):
    """A tiny ResNet with random weights, whose features have width 12."""
    from transformers import ResNetConfig, ResNetModel

    torch.manual_seed(seed)
    ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8, 12], depths=[1, 1])).save_pretrained(folder)
    write(folder / "preprocessor_config.json", f'{{"size": {size}}}')
    return folder


@contextmanager
def serving(handler):
    """The address of a web server on this machine."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def read(path, **options):
    return read_domain(path, ReadOptions(**options))


def refusal(path, **options):
    with pytest.raises(InputError) as caught:
        read(path, **options)
    return str(caught.value)


def names_of(domain):
    """Each video's class name, or None."""
    return [domain.class_names[label] if label >= 0 else None for label in domain.labels]

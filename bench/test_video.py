"""Speed of decoding and extraction. Run with `pytest bench/test_video.py -s` to see the figures."""

import time
from collections import deque

import av
import numpy as np
import pytest
import torch
from data.samples import sampled, write, write_backbone, write_video
from measure import best_seconds
from PIL import Image
from test_data import report

from abg_fast.data import ReadOptions
from abg_fast.data.items import Listing, Segment, find_item
from abg_fast.data.video.encoder import Encoder
from abg_fast.data.video.extraction import extract
from abg_fast.data.video.pretrained import resolve_backbone

RATE, GROUP_SECONDS, MINUTES = 25, 10, 10


def panning(count, height, width):
    """Two layers of texture that move against each other."""
    rng = np.random.default_rng(0)
    layers = [
        np.array(
            Image.fromarray(
                rng.integers(120, size=(height // step, width // step, 3), dtype=np.uint8)
            ).resize((width, height))
        )
        for step in (40, 12)
    ]
    return np.stack([np.roll(layers[0], 3 * t, axis=1) + np.roll(layers[1], t, axis=0) for t in range(count)])


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """10 minutes of 720p H.264, with a keyframe each 10 s as x264 gives by default: one group, repeated."""
    folder = tmp_path_factory.mktemp("long")
    coding = {"preset": "veryfast", "b": "3M", "x264-params": "scenecut=0:sliced-threads=0"}
    group = write_video(folder / "group.mp4", panning(RATE * GROUP_SECONDS, 720, 1280), coding=coding)
    with av.open(str(folder / "long.mp4"), "w") as out, av.open(str(group)) as first:
        stream = out.add_stream_from_template(first.streams.video[0])
        for start in range(0, 60 * MINUTES, GROUP_SECONDS):
            with av.open(str(group)) as source:
                for packet in filter(lambda packet: packet.size, source.demux()):
                    shift = int(start / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    out.mux(packet)
    return folder / "long.mp4"


def decode_all(path):
    with av.open(str(path)) as container:
        deque(container.decode(video=0), maxlen=0)


@pytest.fixture(scope="module")
def whole(long_video):
    """Seconds to decode all of it."""
    return best_seconds(lambda: decode_all(long_video), repeat=1)


def extraction_seconds(benchmark, items, options):
    """With the model loaded beforehand."""
    encoder = Encoder(*resolve_backbone(options, None), "cpu")
    assert encoder.width
    start = time.perf_counter()
    found = benchmark.pedantic(extract, (Listing("videos", items), encoder, options))
    assert len(found.outline) == len(items)
    return time.perf_counter() - start


@pytest.fixture
def light(tmp_path):
    """A backbone that takes almost no time, behind ResNet's processor at 224 pixels."""
    return ReadOptions(backbone=str(write_backbone(tmp_path / "model", size=224)), cache=tmp_path)


def test_16_frames_of_a_long_video_take_a_tenth_of_a_full_decode(benchmark, long_video, whole, light):
    seconds = extraction_seconds(benchmark, [find_item("", long_video, "")], light)
    report(benchmark, seconds=seconds, megabits_a_second=8e-6 * long_video.stat().st_size / 60 / MINUTES)
    assert seconds <= 3 / 29 * whole  # 3 s on Zen 5


def test_200_segments_take_one_and_a_half_full_decodes(benchmark, long_video, whole, light):
    """They cover the whole video, and give 3,200 frames."""
    items = [find_item("", long_video, "", segment=Segment(3 * n, 3 * n + 3, "seconds")) for n in range(200)]
    seconds = extraction_seconds(benchmark, items, light)
    report(benchmark, seconds=seconds, full_decode=whole, ratio=seconds / whole)
    assert seconds <= 1.5 * whole


@pytest.mark.parametrize("name", ["clip.avi", "clip.mp4"])
def test_a_short_clip_is_no_slower_than_decoding_all_of_it(benchmark, tmp_path, name):
    """Of UCF101's size: 320 x 240, 7 seconds. The peer counts the packets, decodes all and converts 16."""
    path = write_video(tmp_path / name, panning(175, 240, 320))

    def plainly():
        with av.open(str(path)) as container:
            step = sum(1 for packet in container.demux() if packet.size) // 16 + 1
        with av.open(str(path)) as container:
            return [frame.to_image() for n, frame in enumerate(container.decode(video=0)) if n % step == 0]

    benchmark(sampled, path, 16)
    # By turns: the lead is a tenth, and a busy second would otherwise fall on one side alone.
    turns = [(best_seconds(lambda: sampled(path, 16), 2), best_seconds(plainly, 2)) for _ in range(30)]
    ours, peer = map(min, zip(*turns, strict=True))
    report(benchmark, ours_ms=1e3 * ours, plain_ms=1e3 * peer)
    assert ours <= peer


def test_extraction_spends_80_percent_of_its_time_in_the_backbone(benchmark, tmp_path, monkeypatch):
    """The default's architecture with random weights, on 8 clips of UCF101's size."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6)
    for part in (
        transformers.Dinov2Model(config),
        transformers.BitImageProcessorPil(size={"shortest_edge": 256}),
    ):
        part.save_pretrained(tmp_path / "model")
    clip = write_video(tmp_path / "clip.avi", panning(175, 240, 320)).read_bytes()
    paths = [write(tmp_path / f"{video}.avi", "") for video in range(8)]
    for path in paths:
        path.write_bytes(clip)
    inside, call = [], Encoder.__call__

    def timed(self, pixels):
        start = time.perf_counter()
        features = call(self, pixels)
        inside.append((len(pixels), time.perf_counter() - start))
        return features

    monkeypatch.setattr(Encoder, "__call__", timed)
    # Without workers, all decoding counts against the backbone instead of hiding behind it.
    options = ReadOptions(backbone=str(tmp_path / "model"), cache=tmp_path, workers=0)
    total = extraction_seconds(benchmark, [find_item("", path, "") for path in paths], options)
    share = (
        sum(seconds for frames, seconds in inside if frames > 1) / total
    )  # not the trial, which came before
    report(benchmark, frames_a_second=16 * len(paths) / total, backbone_share=share)
    assert share >= 0.8

from fractions import Fraction

import av
import numpy as np
import pytest
from data.samples import assert_shows, pictures, sampled, write_video

FRAMES = pictures(2)
BT709_LUMA, BT2020_LUMA = (0.2126, 0.7152, 0.0722), (0.2627, 0.6780, 0.0593)
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
WHITE = 203  # cd/m², where ITU-R BT.2408 puts ordinary white in HDR


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_rotation_and_mirroring_are_honoured(tmp_path, turns, mirrored):
    """A player turns anticlockwise, then mirrors."""
    stored = np.rot90(FRAMES[:, :, ::-1] if mirrored else FRAMES, -turns, axes=(1, 2))
    path = write_video(
        tmp_path / "a.mp4",
        stored,
        prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored),
    )
    assert_shows(sampled(path), FRAMES)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_pixels_are_made_square_before_turning(tmp_path, suffix):
    turns = int(suffix == ".mp4")

    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    stored = np.rot90(FRAMES, -turns, axes=(1, 2))[:, :, ::2]
    assert_shows(sampled(write_video(tmp_path / f"a{suffix}", stored, 90 * turns, prepare=prepare)), FRAMES)


def pq(light):
    """ITU-R BT.2100, table 4, from light that is 1 at ordinary white."""
    power = (light * WHITE / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(light):
    """ITU-R BT.2100, table 5, for a display of 1000 cd/m²."""
    shown = light * WHITE / 1000
    scene = shown * np.maximum(shown @ BT2020_LUMA, 1e-9)[..., None] ** (-0.2 / 1.2)
    high = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), high)


def write_hevc(path, signal, luma, **colours):
    """10-bit 4:2:0 in the limited range, from R'G'B' between 0 and 1."""
    y = signal @ luma
    cb, cr = ((signal[::2, ::2, i] - y[::2, ::2]) / (2 - 2 * luma[i]) for i in (2, 0))
    planes = np.concatenate([64 + 876 * y.ravel(), 512 + 896 * cb.ravel(), 512 + 896 * cr.ravel()])
    frame = av.VideoFrame(*y.shape[::-1], "yuv420p10le")
    for plane, values in zip(frame.planes, np.split(planes, [y.size, y.size + cb.size]), strict=True):
        rows = np.zeros((plane.height, plane.line_size // 2), "<u2")
        rows[:, : plane.width] = values.round().reshape(plane.height, -1)
        plane.update(rows)
    # With B-frames on, x265 gives a lone frame no valid decoding time, and the muxer sometimes refuses it.
    coding = {"x265-params": "lossless=1:bframes=0:log-level=none:pools=none"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx265", 25, coding, width=frame.width, height=frame.height)
        stream.codec_context.pix_fmt = frame.format.name
        for name, value in colours.items():
            setattr(stream.codec_context, name, value)
        container.mux(stream.encode(frame) + stream.encode())
    return path


def error_in_blocks(path):
    """At the centres of the blocks of colour, where halving the chroma does not show."""
    return np.abs(sampled(path)[0].astype(int) - FRAMES[0])[8::16, 8::16].mean()


@pytest.mark.parametrize(("curve", "number"), [(pq, 16), (hlg, 18)])
def test_hdr_comes_out_as_the_ordinary_video_that_it_was_made_from(tmp_path, curve, number):
    signal = curve((FRAMES[0] / 255) ** 2.4 @ BT709_TO_BT2020.T)
    path = write_hevc(
        tmp_path / "a.mov", signal, BT2020_LUMA, color_trc=number, color_primaries=9, colorspace=9
    )
    assert error_in_blocks(path) < 3  # 30 and more if the curve is ignored


def test_bt709_is_not_read_as_bt601(tmp_path):
    path = write_hevc(
        tmp_path / "a.mov", FRAMES[0] / 255, BT709_LUMA, color_trc=1, color_primaries=1, colorspace=1
    )
    assert error_in_blocks(path) < 2

import av
import numpy as np
import pytest
from data.samples import CODECS, pictures, write, write_video
from PIL import Image

from abg_fast.data.items import find_item
from abg_fast.data.video import decoding
from abg_fast.errors import InputError

FRAMES = pictures(40)


def decode(path, frames=4):
    return decoding.decode(frames, 48, find_item("", path, ""))


def assert_shows(pixels, frames):
    """The centre squares of these frames, up to compression; unrelated frames differ by about 85."""
    assert pixels.shape == (len(frames), 48, 48, 3)
    assert np.abs(pixels.astype(int) - frames[:, :, 8:56]).mean(axis=(1, 2, 3)).max() < 15


@pytest.mark.parametrize("suffix", CODECS)
def test_frames_are_evenly_spaced_in_every_container(tmp_path, suffix):
    assert_shows(decode(write_video(tmp_path / f"a{suffix}", FRAMES)), FRAMES[[5, 15, 25, 35]])


def test_a_short_video_gives_each_frame_once(tmp_path):
    assert_shows(decode(write_video(tmp_path / "a.mp4", FRAMES[:3]), frames=16), FRAMES[:3])


def test_frames_that_an_edit_list_hides_are_not_sampled(tmp_path):
    assert_shows(decode(write_video(tmp_path / "a.mp4", FRAMES, first_pts=-8)), FRAMES[[12, 20, 28, 36]])


def test_a_wrong_packet_count_is_corrected(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_count_packets", lambda container: 80)
    assert_shows(decode(write_video(tmp_path / "a.avi", FRAMES)), FRAMES[[5, 15, 25, 35]])


def test_sound_that_outlasts_the_picture_is_not_truncation(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        video = container.add_stream("mpeg4", rate=25, width=64, height=48)
        sound = container.add_stream("pcm_s16le", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24000), np.int16), layout="mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux(sound.encode(silence))
        for pixels in FRAMES[:4]:
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(video.encode())
    assert_shows(decode(tmp_path / "a.mkv"), FRAMES[:4])


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotation_is_honoured(tmp_path, turns):
    stored = np.rot90(FRAMES[:4], -turns, axes=(1, 2))
    assert_shows(decode(write_video(tmp_path / "a.mp4", stored, rotation=90 * turns)), FRAMES[:4])


@pytest.mark.parametrize("name", [*(f"a{suffix}" for suffix in CODECS), "faststart.mp4"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.8])
def test_truncated_videos_are_refused(tmp_path, name, kept):
    options = {"movflags": "faststart"} if name == "faststart.mp4" else {}
    path = write_video(tmp_path / name, FRAMES, **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"empty|truncated|cannot be decoded"):
        decode(path)


def test_a_name_is_never_taken_for_a_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_video(tmp_path / "cam:1 [a] #%d.mp4", FRAMES[:4])
    assert_shows(decode(path.relative_to(tmp_path)), FRAMES[:4])


def test_images_come_in_natural_order_and_upright(tmp_path):
    sideways = Image.Exif()
    sideways[0x0112] = 6  # to be turned clockwise
    Image.fromarray(FRAMES[0]).save(tmp_path / "1.png")
    Image.fromarray(np.rot90(FRAMES[1])).save(tmp_path / "2.jpg", exif=sideways, quality=95)
    Image.fromarray(FRAMES[2]).convert("RGBA").save(tmp_path / "10.PNG")
    assert_shows(decode(tmp_path), FRAMES[:3])


def test_optical_flow_beside_the_frames_is_left_out(tmp_path):
    for name, pixels in zip(("flow_x_00001.png", "img_00001.png"), FRAMES, strict=False):
        Image.fromarray(pixels).save(tmp_path / name)
    assert_shows(decode(tmp_path), FRAMES[1:2])


def test_bad_images_are_named(tmp_path):
    with pytest.raises(InputError, match=r"1\.png cannot be decoded"):
        decode(write(tmp_path / "1.png", "not an image").parent)
    Image.fromarray(np.full((8, 8), 40_000, np.uint16)).save(tmp_path / "1.png")
    with pytest.raises(InputError, match=r"1\.png has over 8 bits"):
        decode(tmp_path)

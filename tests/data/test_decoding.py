import http.server
from unittest import mock

import av
import numpy as np
import pytest
from data.samples import CODECS, all_frames, assert_shows, pictures, sampled, serving, write, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from abg_fast.data.items import Listing, Segment, find_item
from abg_fast.data.video import decoding
from abg_fast.data.video.decoding import Decoder
from abg_fast.data.video.probing import holds_video, probe
from abg_fast.errors import InputError

FRAMES = pictures(40)
# A scene that drifts, so that encoders use every kind of frame.
DRIFT = np.stack([np.roll(pictures(1, height=64, width=160)[0], t, axis=1)[:, :96] for t in range(120)])
SHORT_GROUPS = {"g": "12", "bf": "2"}
STREAMS = {
    "h264.mp4": ("libx264", SHORT_GROUPS),
    "open groups.mkv": ("libx264", {"x264-params": "keyint=12:open-gop=1:bframes=3:b-adapt=0"}),
    "refreshed.mp4": ("libx264", {"x264-params": "keyint=12:intra-refresh=1"}),
    "interlaced.mts": ("libx264", {"x264-params": "keyint=12:interlaced=1"}),
    "h264.avi": ("libx264", SHORT_GROUPS),
    "h264.wmv": ("libx264", SHORT_GROUPS),
    "h264.flv": ("libx264", SHORT_GROUPS),
    "raw.h264": ("libx264", SHORT_GROUPS),
    "hevc.mov": ("libx265", {"x265-params": "keyint=12:log-level=none:pools=none"}),
    "mpeg2.ts": ("mpeg2video", SHORT_GROUPS),
    "mpeg2.mpg": ("mpeg2video", SHORT_GROUPS),
    "mpeg4.avi": ("mpeg4", {"g": "12"}),
    "reordered.avi": ("mpeg4", SHORT_GROUPS),
    "mpeg4.3gp": ("mpeg4", SHORT_GROUPS),
    "vp9.webm": ("libvpx-vp9", {"g": "12", "deadline": "realtime"}),
    "wmv2.wmv": ("wmv2", {"g": "12"}),
}
COUNTED = ("interlaced.mts", "h264.avi", "h264.wmv", "raw.h264", "reordered.avi")  # these cannot be sought in


@pytest.fixture(scope="module", params=STREAMS)
def stream(request, tmp_path_factory):
    codec, coding = STREAMS[request.param]
    path = write_video(tmp_path_factory.mktemp("streams") / request.param, DRIFT, codec=codec, coding=coding)
    return path, all_frames(path)


@pytest.fixture
def fed(monkeypatch):
    """The packets that reach a decoder."""
    packets, decode = [], Decoder._decode

    def counted(self, stream, packet):
        packets.extend([] if packet is None else [packet.size])
        return decode(self, stream, packet)

    monkeypatch.setattr(Decoder, "_decode", counted)
    return packets


def probed(*paths, segments=(None,)):
    items = [find_item("", path, path.name, segment=segment) for path in paths for segment in segments]
    return probe(Listing("videos", items), workers=2)


def spoil(path, numbers):
    """Overwrite the length that opens each of these packets of an H.264 file."""
    with av.open(str(path)) as container:
        places = [packet.pos for packet in container.demux(video=0)]
    data = bytearray(path.read_bytes())
    for number in numbers:
        data[places[number] : places[number] + 4] = b"\x7f\xff\xff\xff"
    path.write_bytes(data)
    return path


@settings(max_examples=12)
@given(
    wanted=st.sets(st.integers(0, len(DRIFT) - 1), min_size=1, max_size=12).map(sorted), threads=st.booleans()
)
def test_any_frames_equal_those_of_a_full_decode(stream, wanted, threads):
    path, whole = stream
    decoder = Decoder(path, lambda timeline: wanted[1:])
    assert len(decoder.timeline) == len(whole) == len(DRIFT)
    with mock.patch.object(decoding, "_THREADED_PIXELS", 0 if threads else np.inf):
        found = [frame.to_ndarray(format="rgb24") for frame in decoder.frames(wanted)]
    np.testing.assert_array_equal(found, whole[wanted])
    assert decoder.damaged == 0


def test_frames_are_evenly_spaced_in_every_container(stream):
    path, whole = stream
    np.testing.assert_array_equal(sampled(path), whole[[15, 45, 75, 105]])
    np.testing.assert_array_equal(sampled(path, 2, Segment(40, 80, "frames")), whole[[50, 70]])
    np.testing.assert_array_equal(sampled(path, 2, Segment(1.6, 3.2, "seconds")), whole[[50, 70]])


def test_only_the_groups_that_hold_wanted_frames_are_decoded(stream, fed):
    path, _ = stream
    sampled(path, 2)
    if path.name in COUNTED:
        assert len(fed) == len(DRIFT)
    elif path.name != "refreshed.mp4":  # which has one true keyframe
        assert len(fed) <= 2 * 16


def test_frames_that_could_not_be_held_are_decoded_again(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_HELD_PIXELS", 1)
    assert_shows(sampled(write_video(tmp_path / "a.h264", FRAMES, codec="libx264")), FRAMES[[5, 15, 25, 35]])


def test_a_gif_is_a_video(tmp_path):
    first, *rest = (Image.fromarray(pixels) for pixels in FRAMES[:8])
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=40)
    assert_shows(sampled(tmp_path / "a.gif"), FRAMES[[1, 3, 5, 7]])


def test_a_short_video_gives_each_frame_once(tmp_path):
    assert_shows(sampled(write_video(tmp_path / "a.mp4", FRAMES[:3]), 16), FRAMES[:3])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_frames_are_spread_over_time_at_a_varying_rate(tmp_path, suffix):
    times = [*range(25), 25, 49]  # frame 25 is on show for nearly all of the second second
    path = write_video(tmp_path / f"a{suffix}", FRAMES[:27], times=times)
    assert_shows(sampled(path), FRAMES[[6, 18, 25, 25]])
    assert_shows(sampled(path, 2, Segment(0.8, 1.2, "seconds")), FRAMES[[22, 25]])
    assert_shows(sampled(path, 2, Segment(1.2, 1.3, "seconds")), FRAMES[[25]])
    assert_shows(sampled(path, as_stored=True), FRAMES[[3, 10, 16, 23]])


def test_frames_that_an_edit_list_hides_are_not_sampled(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES, times=range(-8, 32))
    assert_shows(sampled(path), FRAMES[[12, 20, 28, 36]])


def test_streams_that_were_spliced_or_cut_at_the_front(tmp_path):
    path = write_video(tmp_path / "a.ts", DRIFT, codec="mpeg2video", coding={"g": "12"})
    data = path.read_bytes()
    for changed in (data + data, data[188 * 30 :]):
        path.write_bytes(changed)
        whole = all_frames(path)
        np.testing.assert_array_equal(sampled(path, 3), whole[len(whole) * np.array([1, 3, 5]) // 6])


def test_a_segment_must_lie_in_its_video(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES)
    assert_shows(sampled(path, 2, Segment(1.2, 2, "seconds")), FRAMES[[32, 37]])  # rounded up to a second
    for segment in (Segment(40, 41, "frames"), Segment(1.6, 2, "seconds"), Segment(10, 400, "frames")):
        with pytest.raises(InputError, match=rf"{segment} listed, (40|1\.6) found"):
            sampled(path, 2, segment)


def test_clips_lie_around_their_centres_and_within_the_video(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES)
    assert_shows(sampled(path, 2, clip_length=2, clip_stride=4), FRAMES[[8, 12, 28, 32]])
    assert_shows(sampled(path, 2, clip_length=2, clip_stride=16), FRAMES[[8, 24, 16, 32]])
    assert_shows(sampled(path, 1, Segment(4, 6, "frames"), clip_length=4), FRAMES[[4, 4, 5, 5]])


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
    assert_shows(sampled(tmp_path / "a.mkv"), FRAMES[:4])


@pytest.mark.parametrize(
    ("suffix", "marker", "offset", "value"),
    [
        (".avi", b"strh", 40, (50).to_bytes(4, "little")),
        (".mkv", b"\x44\x89\x88", 3, np.array(2e3, ">f8").tobytes()),
    ],
)
def test_a_header_that_overstates_the_length_is_not_truncation(tmp_path, suffix, marker, offset, value):
    path = write_video(tmp_path / f"a{suffix}", FRAMES)
    data = bytearray(path.read_bytes())
    place = data.index(marker) + offset
    data[place : place + len(value)] = value
    path.write_bytes(data)
    with av.open(str(path)) as container:
        assert container.duration == 2_000_000
    assert_shows(sampled(path), FRAMES[[5, 15, 25, 35]])


@pytest.mark.parametrize("name", [*(f"a{suffix}" for suffix in CODECS), "faststart.mp4"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.8])
def test_truncated_videos_are_refused(tmp_path, name, kept):
    options = {"movflags": "faststart"} if name == "faststart.mp4" else {}
    path = write_video(tmp_path / name, FRAMES, **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"empty|truncated|cannot be decoded"):
        sampled(path)


def test_a_lost_frame_shows_the_one_before_and_is_reported(tmp_path):
    path = spoil(write_video(tmp_path / "a.mp4", FRAMES, coding={"g": "1"}), [15])
    assert_shows(sampled(path), FRAMES[[5, 14, 25, 35]])
    found = probed(path)
    assert (found.problems, found.damaged) == ((), (f"{path}: 1 of its frames cannot be decoded cleanly",))
    with pytest.raises(InputError, match="damaged: most of its 40 frames"):
        sampled(spoil(path, range(10, 38)))


@settings(max_examples=60)
@given(suffix=st.sampled_from(list(CODECS)), seed=st.integers(0, 1000), flips=st.integers(1, 30))
def test_a_damaged_file_gives_frames_or_a_message(tmp_path_factory, suffix, seed, flips):
    path = tmp_path_factory.getbasetemp() / f"sound{suffix}"
    data = np.fromfile(path if path.exists() else write_video(path, FRAMES[:12]), np.uint8)
    rng = np.random.default_rng(seed)
    data[rng.integers(len(data), size=flips)] = rng.integers(256, size=flips)
    data.tofile(path.with_stem("damaged"))
    try:
        assert 1 <= len(sampled(path.with_stem("damaged"), 1)) <= 4
    except InputError as error:
        assert str(error).startswith(("cannot be decoded", "truncated", "damaged", "holds no frames"))


def test_a_name_is_never_taken_for_a_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_video(tmp_path / "cam:1 [a] #%d.mp4", FRAMES[:4])
    assert_shows(sampled(path.relative_to(tmp_path)), FRAMES[:4])


@pytest.fixture
def server():
    """The address of a server of our own, and the paths that it was asked for."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with serving(Handler) as address:
        yield address, asked


@pytest.mark.parametrize("name", ["list.m3u8", "list.mp4"])
@pytest.mark.parametrize(
    "text",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}/a.ts\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.ts\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile a.ts\n",
    ],
)
def test_a_playlist_opens_nothing(tmp_path, server, name, text):
    address, asked = server
    write_video(tmp_path / "a.ts", FRAMES, codec="mpeg2video")
    path = write(tmp_path / name, text.format(address))
    with pytest.raises(InputError, match=r"is a playlist|cannot be decoded"):
        sampled(path)
    assert (holds_video(path), asked) == (False, [])


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path):
    video = write_video(
        tmp_path / "a.avi", FRAMES, prepare=lambda s: s.container.metadata.update(title="Cafe")
    )
    want, saved = sampled(video), video.read_bytes()
    assert saved.count(b"Cafe") == 1
    video.write_bytes(saved.replace(b"Cafe", "Café".encode("latin-1")))
    np.testing.assert_array_equal(sampled(video), want)


def test_video_is_known_by_its_content(tmp_path):
    video = write_video(tmp_path / "a.mkv", FRAMES).rename(tmp_path / "a.dat")
    for name in ("a.png", "a.jpg"):
        Image.fromarray(FRAMES[0]).save(tmp_path / name)
    write(tmp_path / "notes.txt", "a line of text\n" * 500)
    write(tmp_path / "empty", "")
    assert [path for path in tmp_path.iterdir() if holds_video(path)] == [video]


def test_probing_gives_lengths_and_faults(tmp_path):
    video, empty = write_video(tmp_path / "a.mp4", FRAMES), write(tmp_path / "b.mp4", "")
    Image.fromarray(FRAMES[0]).save(write(tmp_path / "frames/1.png", ""))
    found = probed(video, empty, tmp_path / "frames")
    assert (found.frames.tolist(), found.problems) == ([40, 0, 1], ("b.mp4: the file is empty",))
    np.testing.assert_allclose(found.seconds, [1.6, 0, np.nan])
    found = probed(video, segments=[Segment(1, 1.2, "seconds"), Segment(9, 10, "seconds")])
    assert (found.frames.tolist(), len(found.problems)) == ([5, 0], 1)


def test_images_come_in_natural_order_and_upright(tmp_path):
    sideways = Image.Exif()
    sideways[0x0112] = 6  # to be turned clockwise
    Image.fromarray(FRAMES[0]).save(tmp_path / "1.png")
    Image.fromarray(np.rot90(FRAMES[1])).save(tmp_path / "2.jpg", exif=sideways, quality=95)
    Image.fromarray(FRAMES[2]).convert("RGBA").save(tmp_path / "10.PNG")
    assert_shows(sampled(tmp_path), FRAMES[:3])


def test_optical_flow_beside_the_frames_is_left_out(tmp_path):
    for name, pixels in zip(("flow_x_00001.png", "img_00001.png"), FRAMES, strict=False):
        Image.fromarray(pixels).save(tmp_path / name)
    assert_shows(sampled(tmp_path), FRAMES[1:2])


def test_bad_images_are_named(tmp_path):
    with pytest.raises(InputError, match=r"1\.png cannot be decoded"):
        sampled(write(tmp_path / "1.png", "not an image").parent)
    Image.fromarray(np.full((8, 8), 40_000, np.uint16)).save(tmp_path / "1.png")
    with pytest.raises(InputError, match=r"1\.png has over 8 bits"):
        sampled(tmp_path)

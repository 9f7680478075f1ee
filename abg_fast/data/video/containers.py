"""Opening one video file, and only that, with FFmpeg."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from abg_fast.errors import InputError, import_extra

# These formats name further files or addresses, run scripts, or draw text as pictures.
_NEVER_OPENED = {
    "hls", "dash", "webm_dash_manifest", "concat", "imf", "sdp", "rtp", "rtsp", "sap", "image2", "vobsub",
    "avisynth", "vapoursynth", "lavfi", "tty", "bin", "xbin", "adf", "idf",
}  # fmt: skip
# A whole file may end this far before its declared duration: a last frame or audio packet without one.
_SLACK_FRAMES, _SLACK_SECONDS = 2, 0.1
_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF


@contextmanager
def open_video(path: Path) -> Iterator[Any]:
    """Yield the file's video stream. FFmpeg's errors, in the block too, become InputError."""
    av = import_extra("av", "video")
    if path.stat().st_size == 0:
        raise InputError("the file is empty")
    limits = {"protocol_whitelist": "file", "format_whitelist": _formats()}
    # Before version 19, PyAV refuses tags that are not UTF-8 unless it is told otherwise.
    tags = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        # Absolute, or FFmpeg would take the "12:" of 12:30.mp4 for a protocol.
        container = av.open(str(path.absolute()), container_options=limits, **tags)
    except av.FFmpegError as error:
        if error.errno == errno.EINVAL:  # a format that is not on the list
            raise InputError("is a playlist, text or a still image: give the video file itself") from error
        raise InputError(f"cannot be decoded ({error.strerror})") from error
    with container:
        moving = [
            s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic
        ]
        if not moving:
            raise InputError("cannot be decoded (no video stream was found)")
        best = container.streams.best("video")
        stream = best if best in moving else moving[0]
        if stream.codec_context is None:
            raise InputError("cannot be decoded (FFmpeg has no decoder for its video)")
        try:
            yield stream
        except av.FFmpegError as error:
            raise InputError(f"cannot be decoded ({error.strerror})") from error


@cache
def _formats() -> str:
    names = import_extra("av", "video").formats_available
    return ",".join(name for name in names if name not in _NEVER_OPENED)


def packets_of(container: Any, *streams: Any) -> Iterator[Any]:
    """The packets that hold data, as far as they can be read."""
    with suppress(import_extra("av", "video").InvalidDataError):
        yield from (packet for packet in container.demux(*streams) if packet.size)


def check_whole(stream: Any, packets: int, end: float) -> None:
    """Refuse a file that was cut short, given how many video packets it has and when its last packet ends.

    Headers often count frames that were dropped or never written. So where a format also declares its
    length in bytes or packets, that must fall short too.
    """
    container = stream.container
    kind = container.format.name.split(",")[0]
    if kind == "avi":  # FFmpeg shortens a cut AVI's duration to suit its size
        declared = float(stream.frames * stream.time_base)
    elif kind in ("mov", "matroska", "flv", "asf"):
        declared = (container.duration or 0) / 1e6
    else:
        return  # the duration is measured or guessed
    slack = max(_SLACK_SECONDS, _SLACK_FRAMES / float(stream.average_rate or 1))
    if end >= declared - slack or (kind == "mov" and 0 < stream.frames <= packets):
        return
    if kind in _DECLARED_BYTES:
        path = Path(container.name)
        with path.open("rb") as file:
            if _DECLARED_BYTES[kind](file) <= path.stat().st_size:
                return
    raise InputError(f"truncated: it stops at {end:.2f} s of {declared:.2f} s")


def _riff_bytes(file: BinaryIO) -> int:
    """An AVI is a row of chunks: "RIFF", a 32-bit size, and that many bytes."""
    end = 0
    while file.read(4) == b"RIFF":
        size = int.from_bytes(file.read(4), "little")
        if size == _UNKNOWN_RIFF_SIZE:
            break
        end = file.seek(end + 8 + size + size % 2)
    return end


def _ebml_bytes(file: BinaryIO) -> int:
    """Matroska is a header and a segment: each a 4-byte id, a size, and that many bytes.

    The size's leading zeros count its further bytes, and a set bit parts them from its value.
    """
    end = 0
    for _ in ("header", "segment"):
        file.seek(end + 4)
        head = file.read(8).ljust(8, b"\0")
        width = min(9 - head[0].bit_length(), 8)
        end += 4 + width + int.from_bytes(head[:width], "big") % (1 << 7 * width)
    return end


_DECLARED_BYTES = {"avi": _riff_bytes, "matroska": _ebml_bytes}

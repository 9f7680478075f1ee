"""When each frame of a video is shown and where its packet lies, found without decoding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from abg_fast.data.video.containers import check_whole, packets_of
from abg_fast.errors import InputError, import_extra

_USUAL_RATE = 25
_JUMP_SECONDS = 10  # as ffmpeg does, take a longer gap in a broadcast stream for a splice
_PACKET = np.dtype([("pts", float), ("dts", float), ("duration", float), ("key", bool), ("shown", bool)])


@dataclass(frozen=True)
class Timeline:
    """Frames are numbered from 0 in the order shown, and packets in the order stored."""

    edges: np.ndarray
    """(frames + 1,) seconds at which each frame appears, and at which the last one ends."""
    numbers: np.ndarray | None = None
    """(packets,) the frame that each holds; hidden ones are below 0 or past the last. None if only decoding
    tells which frame is which, or how many there are."""
    keys: np.ndarray | None = None
    """The packets from which decoding can start."""

    def __len__(self) -> int:
        return len(self.edges) - 1

    @classmethod
    def even(cls, frames: int, seconds_each: float = 1.0) -> "Timeline":
        return cls(np.arange(frames + 1) * seconds_each)

    def recounted(self, frames: int) -> "Timeline":
        """The same stretch of time, which turned out to hold this many frames."""
        return Timeline(
            np.interp(np.linspace(0, len(self), frames + 1), np.arange(len(self) + 1), self.edges)
        )


def scan(stream: Any) -> Timeline:
    """Read a newly opened file to its end."""
    container = stream.container
    packets, paired = _read_packets(stream)
    if not packets["shown"].any():
        raise InputError("holds no frames")
    # AVI and WMV have a slot of time for each packet, but do not say in which a reordered frame is shown.
    reordered = container.format.name in ("avi", "asf") and stream.codec_context.has_b_frames
    if reordered:
        packets["pts"] = packets["dts"]
    if not _has_clock(stream, packets):
        rate = stream.average_rate or stream.guessed_rate or _USUAL_RATE
        return Timeline.even(int(packets["shown"].sum()), 1 / float(rate))

    pts, shown, keys = packets["pts"], packets["shown"], np.flatnonzero(packets["key"])
    mapped = len(keys) > 0 and (np.diff(pts[keys]) > 0).all() and not reordered and not paired
    if mapped and (decodable := shown & (pts >= pts[keys[0]])).any():
        shown = decodable  # a stream that was cut may begin with frames whose keyframe is gone
    times = np.sort(pts[shown])
    usual = np.median(np.diff(times)) if len(times) > 1 else 1 / _USUAL_RATE
    end = times[-1] + max(usual, packets["duration"][pts == times[-1]][0])
    zero = times[0] if container.start_time is None else min(times[0], container.start_time / 1e6)
    edges = np.append(times, end) - zero
    numbers = pts.argsort().argsort() - (pts < times[0]).sum()
    if mapped and numbers[shown].max() == len(times) - 1:  # no hidden frames among those shown
        return Timeline(edges, numbers, keys)
    return Timeline(edges)


def _read_packets(stream: Any) -> tuple[np.ndarray, bool]:
    """The video's packets, with times in seconds, and whether two of them may make one frame."""
    rows, end, paired = [], 0.0, None
    ticks = [float(other.time_base or 0) for other in stream.container.streams]
    for packet in packets_of(stream.container):
        tick = ticks[packet.stream_index]
        pts, dts = (np.nan if time is None else time * tick for time in (packet.pts, packet.dts))
        duration = (packet.duration or 0) * tick
        end = max(end, (dts if packet.pts is None else pts) + duration)
        if packet.stream_index == stream.index:
            rows.append((pts, dts, duration, packet.is_keyframe, not packet.is_discard))
            if paired is None and packet.is_keyframe:
                paired = _may_hold_one_field(stream, packet)
    check_whole(stream, len(rows), end)
    return np.array(rows, _PACKET), bool(paired)


def _may_hold_one_field(stream: Any, packet: Any) -> bool:
    """Interlaced H.264, as camcorders write it, may store the two fields of a frame as two packets."""
    av, decoder = import_extra("av", "video"), stream.codec_context
    if decoder.name != "h264":
        return False
    try:
        frames = decoder.decode(av.Packet(bytes(packet))) + decoder.decode(None)  # a copy is never hidden
    except av.FFmpegError:
        return True
    return any(frame.interlaced_frame for frame in frames)


def _has_clock(stream: Any, packets: np.ndarray) -> bool:
    """Whether every packet has a time of its own, on a clock that is never reset."""
    gaps = np.diff(np.sort(packets["pts"]))
    if np.isnan(packets["pts"]).any() or (gaps == 0).any() or (np.diff(packets["dts"]) < 0).any():
        return False
    flags = import_extra("av", "video").format.Flags
    spliced = stream.container.format.flags & flags.ts_discont.value and (gaps > _JUMP_SECONDS).any()
    return not spliced

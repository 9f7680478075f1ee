"""Which frames of a video, or of a segment, make each of its features."""

from dataclasses import dataclass

import numpy as np

from abg_fast.data.items import Segment
from abg_fast.data.video.timeline import Timeline
from abg_fast.domains.sampling import centre_frames

_ROUNDING = 0.0015  # seconds: Matroska and FLV round times to a millisecond

Clip = tuple[int, ...]
"""The numbers of the frames that make one feature."""


@dataclass(frozen=True)
class Sampling:
    features: int
    clip_length: int = 1
    clip_stride: int = 1
    as_stored: bool = False
    """Take frames as release 0.1 did: evenly by count, and turned but not otherwise corrected."""

    def choose(self, timeline: Timeline, segment: Segment | None) -> list[Clip]:
        """One clip a feature. A short video at a steady rate has one feature a frame."""
        frames = frames_shown(timeline, segment)
        edges = timeline.edges[frames.start : frames.stop + 1]
        if self.as_stored or np.ptp(np.diff(edges)) <= _ROUNDING:
            centres = _evenly(len(frames), min(len(frames), self.features))
        else:
            if segment and segment.unit == "seconds":
                edges = edges.clip(segment.start, segment.stop)
            times = np.linspace(edges[0], edges[-1], 2 * self.features + 1)[1::2]
            centres = np.searchsorted(edges[:-1], times, "right") - 1
        # Each clip lies around its centre, moved or narrowed to stay within the video.
        span = min(len(frames), self.clip_length * self.clip_stride)
        starts = (centres - span // 2).clip(0, len(frames) - span)
        clips = frames.start + starts[:, None] + _evenly(span, self.clip_length)
        return [tuple(clip) for clip in clips.tolist()]


def frames_shown(timeline: Timeline, segment: Segment | None) -> range:
    """The frames that are on show at some time during the segment."""
    if segment is None:
        return range(len(timeline))
    edges, length = timeline.edges, len(timeline)
    if segment.unit == "frames":
        segment = segment.within(length)
        return range(int(segment.start), int(segment.stop))
    segment = segment.within(edges[-1])
    first = np.clip(np.searchsorted(edges, segment.start + _ROUNDING) - 1, 0, length - 1)
    return range(first, max(first + 1, np.searchsorted(edges, segment.stop - _ROUNDING)))


def _evenly(length: int, count: int) -> np.ndarray:
    return centre_frames(np.array([length]), count)[0]

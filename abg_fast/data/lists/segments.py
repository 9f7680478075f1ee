"""The part of a video that a row marks."""

import re

from abg_fast.data.items import Segment
from abg_fast.data.lists.layouts import Row
from abg_fast.data.options import ReadOptions
from abg_fast.domains.names import whole_number
from abg_fast.errors import InputError

_CLOCK = re.compile(r"(?:([0-9]{1,3}):)?([0-9]{1,4}):([0-5]?[0-9](?:[.,][0-9]+)?)")
# A comma before exactly three digits may mark thousands.
_SECONDS = re.compile(r"(?![0-9]+,[0-9]{3}$)([0-9]{1,9}[.,]?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")


def segment_of(row: Row, is_video_file: bool, options: ReadOptions) -> Segment:
    """Given both units, a video file goes by time: frames are often counted at another rate than its own."""
    by_frame = bool(row.start_frames or row.stop_frames)
    by_time = bool(row.start_seconds or row.stop_seconds)
    if by_frame and by_time:
        usual = "seconds" if is_video_file or options.fps else "frames"
        by_time = (options.segments or usual) == "seconds"
    if not by_time:
        return _in_frames(row)
    segment = in_seconds(row)
    if is_video_file:
        return segment
    if options.fps is None:
        raise SecondsNeedRate
    start = round(segment.start * options.fps)
    return Segment(start, max(round(segment.stop * options.fps), start + 1), "frames")


class SecondsNeedRate(Exception):
    """Every row would say the same, so this ends the reading of the list."""


def has_segment(row: Row) -> bool:
    return bool(row.start_frames or row.stop_frames or row.start_seconds or row.stop_seconds)


def in_seconds(row: Row) -> Segment:
    start = _seconds(row.start_seconds)
    stop = start + _seconds(row.duration) if row.stop_seconds is None else _seconds(row.stop_seconds)
    return Segment(start, stop, "seconds")


def _in_frames(row: Row) -> Segment:
    start = _frame(row.start_frames)
    stop = start + _frame(row.frames) if row.stop_frames is None else _frame(row.stop_frames)
    return Segment(start, stop, "frames")


def _frame(text: str | None) -> int:
    number = whole_number(text or "")
    if number is None or number < 0:
        raise InputError(f"{text!r} is not a frame number")
    return number


def _seconds(text: str | None) -> float:
    if clock := _CLOCK.fullmatch(text or ""):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    if text and _SECONDS.fullmatch(text):
        return float(text.replace(",", "."))
    raise InputError(f"{text!r} is not a time: write seconds, as in 83.5 or 00:01:23.5")

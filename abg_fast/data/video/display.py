"""Decoded frames as a player shows them, by FFmpeg's own filters."""

import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from abg_fast.errors import InputError, import_extra

Filters = tuple[tuple[str, str | None], ...]

# The numbers are ITU-T H.273's.
_HDR_TRANSFERS = (16, 18)  # PQ, HLG
_WIDE_PRIMARIES = (9, 11, 12)  # BT.2020, DCI-P3, Display P3
_MOST_STRETCH = 10


def as_shown(frames: Iterable[Any], pixel_aspect: float) -> Iterator[np.ndarray]:
    """PyAV's frames -> RGB pictures: upright, unmirrored, with square pixels, in BT.709's colours."""
    reformatter = import_extra("av.video.reformatter", "video").VideoReformatter()
    turns = None
    for frame in frames:
        turns = _turns(frame) if turns is None else turns
        if (scaling := _scaling(frame, pixel_aspect)) or turns:
            source = (
                f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
                f":colorspace={frame.colorspace}:range={frame.color_range}"
            )
            graph = _graph((("buffer", source), *scaling, ("format", "rgb24"), *turns), threading.get_ident())
            graph.push(frame)
            frame = graph.pull()
        yield reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()


def as_stored(frames: Iterable[Any]) -> Iterator[np.ndarray]:
    """As release 0.1 took them. Both the display matrix and Pillow turn anticlockwise."""
    return (np.array(frame.to_image().rotate(frame.rotation, expand=True)) for frame in frames)


def forget_graphs() -> None:
    _graph.cache_clear()


def _scaling(frame: Any, pixel_aspect: float) -> Filters:
    if not 1 / _MOST_STRETCH <= pixel_aspect <= _MOST_STRETCH:
        raise InputError(f"damaged: its pixels are said to be {pixel_aspect:.3g} times as wide as high")
    width = max(1, round(frame.width * pixel_aspect))
    widening = ("scale", f"w={width}:h={frame.height}")
    if frame.color_trc in _HDR_TRANSFERS or frame.color_primaries in _WIDE_PRIMARIES:
        # By way of RGB: in one step, FFmpeg 8.1 makes greens a tenth too dark.
        return widening, ("format", "rgb48le"), ("scale", "out_transfer=bt709:out_primaries=bt709")
    return (widening,) if width != frame.width else ()


def _turns(frame: Any) -> Filters:
    """The display matrix takes (x, y) to (ax + cy, bx + dy). It is followed to the nearest right angle."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return ()
    (a, b, _), (c, d, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3).tolist()
    swapped = abs(b) > abs(a)
    across, down = (c, b) if swapped else (a, d)
    steps = {("transpose", "cclock_flip"): swapped, ("hflip", None): across < 0, ("vflip", None): down < 0}
    return tuple(step for step, needed in steps.items() if needed)


@lru_cache(maxsize=32)
def _graph(filters: Filters, _thread: int) -> Any:
    """Each thread keeps its graphs for the next video: one for HDR takes 2 s to build its colour table."""
    graph = import_extra("av.filter", "video").Graph()
    graph.threads = 1
    graph.link_nodes(*(graph.add(*step) for step in filters), graph.add("buffersink")).configure()
    return graph

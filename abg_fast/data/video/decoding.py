"""Decoding chosen frames of a video file, and as few others as may be."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from abg_fast.data.video.containers import open_video, packets_of
from abg_fast.data.video.timeline import Timeline, scan
from abg_fast.errors import InputError, import_extra

_HELD_PIXELS = 100_000_000  # about 50 frames of 1080p
_THREADS = 4  # for one file, of the many that may be decoded at once
_THREADED_PIXELS = 100_000_000  # less work does not repay handing frames between threads
_CAN_SKIP = ("h264", "mpeg2video")  # their "non-reference" frames are needed by no other; not so in HEVC


class Decoder:
    """The frames of one file, as PyAV gives them.

    Where packets do not tell how many frames there are, or with `count`, the file is decoded to find out.
    The frames that `foresee` expects to be wanted are then held, so that a short clip is decoded only once.
    """

    def __init__(self, path: Path, foresee: Callable[[Timeline], Sequence[int]], count: bool = False) -> None:
        self.path = path
        with open_video(path) as stream:
            self.timeline = scan(stream)
            self.pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self.damaged = 0
        """How many packets or frames were met that could not be decoded cleanly."""
        self._held: dict[int, Any] = {}
        if count or self.timeline.numbers is None:
            self._count(set(foresee(self.timeline)))

    def frames(self, wanted: Sequence[int]) -> Iterator[Any]:
        """Yield the frames of these rising numbers. A lost one is the frame before it, as in a player."""
        if all(number in self._held for number in wanted):
            yield from (self._held[number] for number in wanted)
            return
        done = 0
        if self.timeline.numbers is not None:
            for frame in self._from_keyframes(wanted):
                done += 1
                yield frame
        if done < len(wanted):
            yield from self._from_start(wanted[done:])

    def _count(self, foreseen: set[int]) -> None:
        count = 0
        for frame in self._every_frame(None):
            if count in foreseen and len(self._held) * frame.width * frame.height < _HELD_PIXELS:
                self._held[count] = frame
            count += 1
        self.timeline = self.timeline.recounted(count)

    def _from_start(self, wanted: Sequence[int]) -> Iterator[Any]:
        numbers, done, shown = self.timeline.numbers, 0, None
        for count, frame in enumerate(self._every_frame(numbers)):
            number = count if numbers is None or frame.pts is None else frame.pts
            while done < len(wanted) and wanted[done] < number:
                done += 1
                yield frame if shown is None else shown
            shown = frame
        yield from [shown] * (len(wanted) - done)

    def _every_frame(self, numbers: np.ndarray | None) -> Iterator[Any]:
        self.damaged = decoded = 0
        with open_video(self.path) as stream:
            for position, packet in enumerate(packets_of(stream.container, stream)):
                if numbers is not None:
                    packet.pts = int(numbers[position])
                for frame in self._decode(stream, packet):
                    decoded += 1
                    yield frame
            rest = self._decode(stream, None)
            decoded += len(rest)
            yield from rest
        sound = min(decoded, len(self.timeline) - self.damaged)
        if not decoded or (self.damaged and 2 * sound < len(self.timeline)):
            raise InputError(f"damaged: most of its {len(self.timeline):,} frames cannot be decoded")

    def _from_keyframes(self, wanted: Sequence[int]) -> Iterator[Any]:
        """Stop early at anything amiss: damage, a missing frame, or a keyframe that is none."""
        numbers, keys = self.timeline.numbers, self.timeline.keys
        assert numbers is not None and keys is not None
        ends = numbers.argsort()[np.array(wanted) - numbers.min()]
        starts = keys[np.maximum(np.searchsorted(numbers[keys], wanted, "right") - 1, 0)]
        needed = np.zeros(ends.max() + 1, bool)
        for start, end in zip(starts, ends, strict=True):
            needed[start : end + 1] = True
        done, entries = 0, set(numbers[starts].tolist())
        for frame in self._needed_frames(needed, set(ends.tolist())):
            if self.damaged or frame.pts is None or frame.pts > wanted[done]:
                return
            if frame.pts in entries and not frame.key_frame:
                return
            if frame.pts == wanted[done]:
                yield frame
                done += 1
                if done == len(wanted):
                    return

    def _needed_frames(self, needed: np.ndarray, ends: set[int]) -> Iterator[Any]:
        """Decode each run of `needed` packets. Passing over the others is exact in every container, where
        FFmpeg's own seeking is not, and costs little beside decoding."""
        assert self.timeline.numbers is not None
        with open_video(self.path) as stream:
            decoder = stream.codec_context
            if needed.sum() * decoder.width * decoder.height >= _THREADED_PIXELS:
                decoder.thread_type, decoder.thread_count = "AUTO", _THREADS
            for position, packet in zip(
                range(len(needed)), packets_of(stream.container, stream), strict=False
            ):
                if not needed[position]:
                    continue
                packet.pts = int(self.timeline.numbers[position])  # the frame comes out with it
                if decoder.name in _CAN_SKIP:
                    decoder.skip_frame = "DEFAULT" if position in ends else "NONREF"
                yield from self._decode(stream, packet)
                if position + 1 == len(needed) or not needed[position + 1]:
                    yield from self._decode(stream, None)
                    decoder.flush_buffers()

    def _decode(self, stream: Any, packet: Any) -> list[Any]:
        """The frames that a packet releases, or with None those that the decoder still holds."""
        try:
            frames = stream.codec_context.decode(packet)
        except import_extra("av", "video").FFmpegError:
            self.damaged += 1
            return []
        self.damaged += any(frame.is_corrupt for frame in frames)
        return frames

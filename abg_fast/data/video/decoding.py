"""From a video file or a folder of images to the pixels that a backbone takes."""

from pathlib import Path
from typing import Any

import numpy as np

from abg_fast.data.items import Item, Kind
from abg_fast.domains.sampling import centre_frames
from abg_fast.errors import InputError, import_extra

# A whole file may end this far before its declared duration: a last frame or audio packet without one.
_SLACK_FRAMES, _SLACK_SECONDS = 2, 0.1


def decode(frames: int, size: int, item: Item) -> np.ndarray:
    """uint8 RGB (T, size, size, 3): `frames` evenly spaced frames, or all of a shorter video."""
    if item.kind is Kind.IMAGES:
        paths = item.frame_paths()
        return np.stack([_read_image(paths[i], size) for i in _picks(len(paths), frames)])
    av = import_extra("av", "video")
    if item.path.stat().st_size == 0:
        raise InputError("the file is empty")
    # Absolute, or FFmpeg would take the "12:" of 12:30.mp4 for a protocol.
    path = str(item.path.absolute())
    try:
        with av.open(path, metadata_errors="ignore") as container:
            expected = _count_packets(container)
        # Packets nearly always equal frames. Where they do not, the first pass has counted them.
        for _ in range(2):
            with av.open(path, metadata_errors="ignore") as container:
                pixels, decoded = _decode_picks(container, _picks(expected, frames), size)
            if decoded in (expected, 0):
                break
            expected = decoded
    except av.FFmpegError as error:
        raise InputError(f"cannot be decoded ({error.strerror})") from error
    if not pixels:
        raise InputError("holds no frames")
    return np.stack(pixels)


def _picks(length: int, frames: int) -> list[int]:
    return centre_frames(np.array([length]), min(length, frames))[0].tolist() if length else []


def _video_stream(container: Any) -> Any:
    if not container.streams.video:
        raise InputError("cannot be decoded (no video stream was found)")
    return container.streams.best("video")


def _count_packets(container: Any) -> int:
    """Count without decoding, and refuse a file that stops before its header says it should."""
    stream = _video_stream(container)
    stored = shown = 0
    end, cut = 0.0, False
    for packet in container.demux():
        if not packet.size:
            continue
        if packet.stream.index == stream.index:
            stored, shown, cut = stored + 1, shown + (not packet.is_discard), packet.is_corrupt
        if (time := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((time + (packet.duration or 0)) * packet.time_base))
    if container.format.name == "avi":  # FFmpeg shortens a cut AVI's duration to suit its size
        declared = float(stream.frames * stream.time_base)
    else:
        declared = (container.duration or 0) / 1e6
    slack = max(_SLACK_SECONDS, _SLACK_FRAMES / float(stream.average_rate or 1))
    if cut or (not 0 < stream.frames <= stored and end < declared - slack):
        raise InputError(f"truncated: it stops at {end:.2f} s of {declared:.2f} s")
    return shown


def _decode_picks(container: Any, picks: list[int], size: int) -> tuple[list[np.ndarray], int]:
    wanted, pixels, decoded = set(picks), [], 0
    for frame in container.decode(_video_stream(container)):
        if decoded in wanted:
            # Both the display matrix and Pillow turn anticlockwise.
            pixels.append(_centre_square(frame.to_image().rotate(frame.rotation, expand=True), size))
        decoded += 1
    return pixels, decoded


def _read_image(path: Path, size: int) -> np.ndarray:
    images, operations = import_extra("PIL.Image", "video"), import_extra("PIL.ImageOps", "video")
    try:
        with images.open(path) as image:
            deep = image.mode.startswith(("I", "F"))  # converting would clip nearly every pixel to white
            upright = operations.exif_transpose(image).convert("RGB")
    except (OSError, SyntaxError, ValueError, images.DecompressionBombError) as error:
        raise InputError(f"{path.name} cannot be decoded ({error})") from error
    if deep:
        raise InputError(f"{path.name} has over 8 bits a pixel of grey: convert it to 8")
    return _centre_square(upright, size)


def _centre_square(image: Any, size: int) -> np.ndarray:
    """Scale the short side to `size` and crop, rounding as torchvision's Resize and CenterCrop do."""
    width, height = (size * side // min(image.size) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    scaled = image.resize((width, height), import_extra("PIL.Image", "video").Resampling.BILINEAR)
    return np.asarray(scaled.crop((left, top, left + size, top + size)))

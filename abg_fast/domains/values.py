"""Checks on arrays of features and labels, shared by every reader."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from abg_fast.errors import InputError

MAX_CLASSES = 100_000
CHUNK_VALUES = 1 << 22
NOT_FINITE = "NaN, infinity or a value too large for float32"


def as_numpy(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        if values.is_floating_point() and values.dtype not in (torch.float16, torch.float64):
            values = values.float()  # NumPy has no bfloat16 or float8
        return values.numpy()
    return np.asanyarray(values)


def as_features(values: Any) -> np.ndarray:
    """An array of a float type that torch knows; a view of the argument where that has one."""
    array = as_numpy(values)
    if array.dtype.kind not in "fiub":
        raise InputError(f"features must be real numbers, not {array.dtype}")
    if array.size == 0:
        raise InputError(f"the features are empty: their shape is {array.shape}")
    if array.dtype in (np.float16, np.float32, np.float64):
        return array
    with np.errstate(over="ignore"):
        return array.astype(np.float32)


def as_video(values: Any) -> np.ndarray:
    """One video's features as (T, D). A vector is a single frame."""
    array = as_features(values)
    shape = _without_spare_axes(array.shape)
    if len(shape) == 3 and {shape[0], shape[1]} & {3, 5, 10}:
        raise InputError(
            f"features of shape {array.shape} look like several crops of each frame: save their mean, as "
            f"(frames, width), with features.mean(axis=N) where axis N holds the crops"
        )
    if len(shape) not in (1, 2):
        raise InputError(f"one video's features must be (frames, width), not {array.shape}")
    return np.atleast_2d(array.reshape(shape))


def squeezed_videos(array: np.ndarray) -> np.ndarray:
    """Videos along the first axis, each without its spare axes."""
    return array.reshape(array.shape[:1] + _without_spare_axes(array.shape[1:]))


def _without_spare_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Where a video has over two axes, drop those of length 1, as pooling and batching leave them."""
    return shape if len(shape) <= 2 else tuple(size for size in shape if size != 1) or (1,)


def stored_type(dtype: np.dtype) -> np.dtype:
    """Half precision stays as it is. Nothing is narrowed below float32, which training uses."""
    return np.dtype(np.float16 if dtype == np.float16 else np.float32)


def row_chunks(frames: np.ndarray) -> Iterator[slice]:
    """Slices that walk a possibly mapped (rows, D) array in bounded memory."""
    step = max(1, CHUNK_VALUES // frames.shape[1])
    for start in range(0, len(frames), step):
        yield slice(start, start + step)
        release_pages(frames)


def release_pages(frames: np.ndarray) -> None:
    """Stop what was read of a mapped file from counting as this process's memory. It stays cached."""
    owner: Any = frames
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if (
        isinstance(owner.base, mmap.mmap)
        and getattr(owner, "mode", None) == "r"
        and hasattr(mmap, "MADV_DONTNEED")
    ):
        owner.base.madvise(mmap.MADV_DONTNEED)


def bad_rows(frames: np.ndarray) -> np.ndarray:
    """The rows of (rows, D) that are not finite as float32."""
    dtype = stored_type(frames.dtype)
    with np.errstate(over="ignore"):
        good = [np.isfinite(frames[rows].astype(dtype, copy=False)).all(1) for rows in row_chunks(frames)]
    return np.flatnonzero(~np.concatenate(good))


def as_numbers(labels: np.ndarray) -> np.ndarray:
    """Class numbers as int64, with -1 for none."""
    if labels.dtype.kind not in "fiub":
        raise InputError(f"labels must be whole numbers or names, not {labels.dtype}")
    wide = labels.astype(np.float64)
    wrong = np.flatnonzero(~((wide >= -1) & (wide < MAX_CLASSES) & (wide == np.round(wide))))
    if len(wrong):
        raise InputError(
            f"labels must be whole numbers from 0 to {MAX_CLASSES - 1:,}, or -1 for none; "
            f"video {wrong[0]} has {labels[wrong[0]]}"
        )
    return wide.astype(np.int64)

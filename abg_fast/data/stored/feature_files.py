"""Features kept as one .npy file, .pt file or HDF5 data set a video, or one file a frame."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from abg_fast.data.items import Item, Kind, Listing, file_kind, frames_used
from abg_fast.data.parallel import read_each
from abg_fast.data.progress import shown
from abg_fast.data.stored.arrays import map_npy
from abg_fast.data.stored.hdf5 import open_member
from abg_fast.data.stored.torch_files import is_dense, load_tensors
from abg_fast.data.unread import Unread
from abg_fast.domains.domain import Domain, offsets_of
from abg_fast.domains.problems import Problems, some
from abg_fast.domains.values import NOT_FINITE, as_features, as_video, bad_rows, stored_type
from abg_fast.errors import InputError


def survey_features(listing: Listing, workers: int | None, problems: Problems) -> Unread | None:
    """Learn each video's shape from a header or a first frame. Videos at fault are left out."""
    items, widths, dtypes = {}, {}, set()
    for position, item in enumerate(shown(listing.items, f"Measuring {listing.origin}")):
        with problems.catching(item.where):
            sample = (
                load_frame(item.frame_paths()[0])[None] if item.kind is Kind.VECTORS else _map_video(item)
            )
            items[position] = replace(item, count=item.count or len(sample))
            widths[position] = sample.shape[1]
            dtypes.add(stored_type(sample.dtype))
    if not items:
        return None
    width = Counter(widths.values()).most_common(1)[0][0]
    for position, found in widths.items():
        if found != width:
            problems.add(
                f"{items.pop(position).where}: features of width {found}, where the rest have {width}"
            )
    kept, dtype = list(items.values()), np.result_type(*dtypes)
    offsets = offsets_of([item.count or 0 for item in kept])
    outline = Domain(
        frames=np.broadcast_to(np.zeros((), dtype), (offsets[-1], width)),
        offsets=offsets,
        ids=[item.id for item in kept],
        labels=None if listing.labels is None else listing.labels[list(items)],
        class_names=listing.class_names,
        origin=listing.origin,
    )
    read = partial(_read_video, width, dtype)
    return Unread(
        outline,
        [f"{item.stamp} {item.count}" for item in kept],
        lambda start: read_each(read, kept[start:], workers, f"Reading {listing.origin}"),
    )


def load_frame(path: Path) -> np.ndarray:
    """One frame's (D,) features, from an .npy file or one of `torch.save`."""
    # Copied, since each map keeps a file open.
    saved = np.array(map_npy(path)) if file_kind(path.name) is Kind.NPY else load_tensors(path)
    if not (isinstance(saved, np.ndarray) or is_dense(saved)):
        raise InputError(f"{path.name} must hold one dense vector, not {type(saved).__name__}")
    if saved.squeeze().ndim > 1:
        raise InputError(f"{path.name} must hold one dense vector, not {tuple(saved.shape)}")
    return as_features(saved).ravel()


def _map_video(item: Item, values: bool = False) -> np.ndarray:
    """The item's (T, D) features. Without `values`, only their shape and type can be relied on."""
    if item.kind is Kind.HDF5:
        with open_member(item.path, item.member) as dataset:
            blank = as_video(np.broadcast_to(np.zeros((), dataset.dtype), dataset.shape))
            part = frames_used(len(blank), item.count, item.segment)
            if not values:
                return blank[part]
            return as_video(dataset[part]) if dataset.ndim == 2 else as_video(dataset[()])[part]
    try:
        video = as_video(
            map_npy(item.path) if item.kind is Kind.NPY else _one_tensor(load_tensors(item.path))
        )
    except InputError as error:
        raise InputError(str(error).removeprefix(f"{item.path} ")) from error
    return video[frames_used(len(video), item.count, item.segment)]


def _one_tensor(saved: Any) -> torch.Tensor:
    if isinstance(saved, dict) and len(saved) == 1:
        (saved,) = saved.values()
    if not is_dense(saved):
        found = f"the keys {some(saved)}" if isinstance(saved, dict) else type(saved).__name__
        raise InputError(f"one video's file must hold one dense tensor, not {found}")
    return saved


def _read_video(width: int, dtype: np.dtype, item: Item) -> np.ndarray:
    if item.kind is not Kind.VECTORS:
        video, names = np.array(_map_video(item, values=True)), None
    else:
        paths = item.frame_paths()
        frames, names = [load_frame(path) for path in paths], [path.name for path in paths]
        for name, frame in zip(names, frames, strict=True):
            if len(frame) != width:
                raise InputError(f"{name} has width {len(frame)}, where the rest have {width}")
            if stored_type(frame.dtype).itemsize > dtype.itemsize:
                raise InputError(f"{name} is {frame.dtype}, where every video begins in {dtype}")
        video = np.array(frames)
    if video.shape != (item.count, width):
        raise InputError("changed while it was being read")
    if len(bad := bad_rows(video)):
        raise InputError(f"{names[bad[0]] if names else f'row {bad[0]}'} holds {NOT_FINITE}")
    return video

"""A whole domain in one .npz, .safetensors, HDF5, .pt or .npy file."""

import json
import logging
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from abg_fast.data.items import TENSOR_SUFFIXES
from abg_fast.data.lists.columns import COUNT_HEADINGS, LABEL_HEADINGS, heading, words_of
from abg_fast.data.lists.headers import LABEL_WORDS, SPLIT_WORDS, ignored_headings
from abg_fast.data.lists.splits import SplitChoice, refuse_splits_as_videos
from abg_fast.data.options import ReadOptions
from abg_fast.data.stored.hdf5 import HDF5_SUFFIXES, open_hdf5, read_whole
from abg_fast.data.stored.torch_files import is_dense, load_tensors
from abg_fast.domains.backbone import Backbone
from abg_fast.domains.domain import Domain, one_each
from abg_fast.domains.problems import some
from abg_fast.domains.values import as_numpy, squeezed_videos
from abg_fast.errors import InputError

log = logging.getLogger("abg_fast")

ARRAY_SUFFIXES = (".npz", ".safetensors", ".npy", *TENSOR_SUFFIXES, *HDF5_SUFFIXES)
MAX_NPZ_BYTES = 32 << 30  # an archive cannot be mapped, so it is held in memory
_KEYS = ("features", "labels", "class_names", "ids", "backbone", "split")
_MAY_MATTER = {"length", "lengths", "mask", "start", "stop", "end", *SPLIT_WORDS}


def read_arrays(path: Path, options: ReadOptions, choice: SplitChoice) -> Domain:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return _bare(path, map_npy(path), options)
    saved = load_tensors(path) if suffix in TENSOR_SUFFIXES else None
    if is_dense(saved):
        return _bare(path, as_numpy(saved), options)
    with _reading(path):
        if suffix in TENSOR_SUFFIXES:
            arrays = _from_torch(path, saved, options)
        elif suffix in HDF5_SUFFIXES:
            arrays = _read_hdf5(path, options)
        else:
            arrays = _read_npz(path, options) if suffix == ".npz" else _read_safetensors(path, options)
        backbone, splits = _backbone(arrays.pop("backbone", "")), arrays.pop("split", None)
    domain = replace(Domain.from_arrays(**arrays, origin=str(path)), backbone=backbone)
    if splits is None:
        return domain
    with _reading(path):
        splits = one_each(splits, len(domain), "splits").astype(str).tolist()
    origin, chosen = choice.choose(str(path), splits)
    return domain if len(chosen) == len(domain) else replace(domain.select(chosen), origin=origin)


def _bare(path: Path, features: np.ndarray, options: ReadOptions) -> Domain:
    """A matrix may be one video or a video a row; anything with more axes is videos."""
    features = squeezed_videos(features)
    if features.ndim == 2 and options.rows == "frames":
        return Domain.from_arrays(features[None], ids=[path.name], origin=str(path))
    if features.ndim == 2 and options.rows is None and len(features) > 1:
        log.warning(
            "%s is read as %d videos of one frame. If it is one video, add --rows frames.",
            path,
            len(features),
        )
    return Domain.from_arrays(features, origin=str(path))


def map_npy(path: Path) -> np.ndarray:
    with _reading(path):
        return np.lib.format.open_memmap(path, mode="r")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, SafetensorError) as error:
        if "object" in str(error).lower():
            raise InputError(
                f"{path} holds pickled Python objects, which are never loaded. Save names with "
                "np.array(names, dtype=str), and videos of different lengths as one .npy file each"
            ) from error
        raise InputError(f"{path} is damaged or is not a {path.suffix} file ({error})") from error


def _keys(keys: Collection[str], options: ReadOptions) -> dict[str, str]:
    """The array for each of `_KEYS` that the file has. Another that may change the result is asked about."""
    if "features" not in keys:
        raise InputError(f"no array is called `features`; it holds {some(keys) or 'nothing'}")
    ignored = ignored_headings(options)
    chosen = {key: key for key in _KEYS if key in keys and (key == "features" or heading(key) not in ignored)}
    for role, named in (
        ("labels", options.label_column),
        ("ids", options.id_column),
        ("split", options.split_column),
    ):
        if named is not None and named in keys:
            chosen[role] = named
    if chosen.get("labels", "labels") != "labels" and "labels" in keys:
        chosen.pop("class_names", None)  # they name the other labels
    if options.label_column == "none":
        chosen.pop("labels", None)
    for key in keys:
        if key in _KEYS or key in chosen.values() or heading(key) in ignored:
            continue
        like_labels = heading(key) in (*LABEL_HEADINGS, "y", "targets") or words_of(key) & LABEL_WORDS
        if like_labels and "labels" not in chosen and options.label_column != "none":
            raise InputError(f"is `{key}` the labels? Add --label-column {key}, or --label-column none")
        if heading(key) in COUNT_HEADINGS or words_of(key) & _MAY_MATTER:
            raise InputError(
                f"`{key}` may say which features count, and is not read: save each video as an .npy file of "
                f"its own length, name a split with --split-column, or add --ignore-columns {key}"
            )
    return chosen


def _check_size(size: int) -> None:
    if size > MAX_NPZ_BYTES:
        raise InputError(f"over {MAX_NPZ_BYTES >> 30} GiB unpacked; save it as .safetensors or .npy files")


def _read_npz(path: Path, options: ReadOptions) -> dict[str, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        keys = _keys(archive.files, options)
        members: list[zipfile.ZipInfo] = archive.zip.infolist() if archive.zip else []
        _check_size(sum(member.file_size for member in members))
        return {role: archive[key] for role, key in keys.items()}


def _read_hdf5(path: Path, options: ReadOptions) -> dict[str, Any]:
    """Names may be attributes of the file as well as data sets."""
    with open_hdf5(path) as file:
        keys = _keys([*file, *file.attrs], options)
        _check_size(sum(getattr(file.get(key), "nbytes", 0) for key in keys.values()))
        return {role: read_whole(file, key) if key in file else file.attrs[key] for role, key in keys.items()}


def _from_torch(path: Path, saved: Any, options: ReadOptions) -> dict[str, Any]:
    """A dict like an .npz, a dict of one tensor a video, or a list of them."""
    if isinstance(saved, dict) and "features" in saved:
        return {role: saved[key] for role, key in _keys([str(key) for key in saved], options).items()}
    videos = list(saved.values()) if isinstance(saved, dict) else saved
    if not isinstance(videos, list) or not videos or not all(_is_floats(video) for video in videos):
        raise InputError("expected a tensor, a dict with `features`, or a dict or list of one tensor a video")
    ids = [str(key) for key in saved] if isinstance(saved, dict) else None
    refuse_splits_as_videos(path, ids or ())
    return {"features": videos, "ids": ids}


def _is_floats(value: Any) -> bool:
    return is_dense(value) and value.is_floating_point()


def _read_safetensors(path: Path, options: ReadOptions) -> dict[str, Any]:
    """The format has no arrays of text, so names and ids are JSON lists in its metadata."""
    with safe_open(path, framework="pt") as file:
        keys = _keys(file.keys(), options)
        arrays: dict[str, Any] = {role: file.get_tensor(key) for role, key in keys.items()}
        metadata = file.metadata() or {}
    for key in metadata.keys() & {"class_names", "ids"}:
        try:
            arrays[key] = json.loads(metadata[key])
        except json.JSONDecodeError:
            raise InputError(f'the metadata `{key}` must be a JSON list, such as ["run", "walk"]') from None
    return arrays | {"backbone": metadata.get("backbone", "")}


def _backbone(record: Any) -> Backbone | None:
    """A name, or `Backbone.to_dict()` as JSON."""
    text = str(np.asarray(record, dtype=str).item()).strip()
    if text.startswith("{"):
        return Backbone.from_dict(json.loads(text))
    return Backbone(text) if text else None

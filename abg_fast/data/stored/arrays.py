"""A whole domain in one .npz, .safetensors or .npy file."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from abg_fast.domains.backbone import Backbone
from abg_fast.domains.domain import Domain
from abg_fast.domains.problems import some
from abg_fast.errors import InputError

ARRAY_SUFFIXES = (".npz", ".safetensors", ".npy")
MAX_NPZ_BYTES = 32 << 30  # an archive cannot be mapped, so it is held in memory
_KEYS = ("features", "labels", "class_names", "ids", "backbone")


def read_arrays(path: Path) -> Domain:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return Domain.from_arrays(map_npy(path), origin=str(path))
    with _reading(path):
        arrays = _read_npz(path) if suffix == ".npz" else _read_safetensors(path)
        backbone = _backbone(arrays.pop("backbone", ""))
    return replace(Domain.from_arrays(**arrays, origin=str(path)), backbone=backbone)


def map_npy(path: Path) -> np.ndarray:
    with _reading(path):
        return np.lib.format.open_memmap(path, mode="r")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, SafetensorError) as error:
        if "object" in str(error).lower():
            raise InputError(
                f"{path} holds pickled Python objects, which are never loaded. Save names with "
                "np.array(names, dtype=str), and videos of different lengths as one .npy file each"
            ) from error
        raise InputError(f"{path} is damaged or is not a {path.suffix} file ({error})") from error


def _require_features(keys: list[str]) -> None:
    if "features" not in keys:
        raise InputError(f"no array is called `features`; it holds {some(keys) or 'nothing'}")


def _read_npz(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        _require_features(archive.files)
        members: list[zipfile.ZipInfo] = archive.zip.infolist() if archive.zip else []
        if sum(member.file_size for member in members) > MAX_NPZ_BYTES:
            raise InputError(
                f"over {MAX_NPZ_BYTES >> 30} GiB unpacked; save it as .safetensors or .npy files"
            )
        return {key: archive[key] for key in _KEYS if key in archive.files}


def _read_safetensors(path: Path) -> dict[str, Any]:
    """The format has no arrays of text, so names and ids are JSON lists in its metadata."""
    with safe_open(path, framework="pt") as file:
        _require_features(keys := list(file.keys()))
        arrays: dict[str, Any] = {key: file.get_tensor(key) for key in _KEYS if key in keys}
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

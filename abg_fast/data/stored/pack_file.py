"""The pack: a whole domain in one file that opens by mapping.

bytes 0 to 7      ABGPACK and a line feed
8 to 31           three little-endian uint64: the format's version, the index's start, its length
from 4096         the frames, row after row, as little-endian float16 or float32
then              the index, in JSON
"""

import json
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from abg_fast.data.unread import Unread
from abg_fast.domains.backbone import Backbone
from abg_fast.domains.domain import Domain, offsets_of
from abg_fast.errors import InputError
from abg_fast.files import PARTIAL_SUFFIX, write_text

VERSION = 1
_MAGIC = b"ABGPACK\n"
_HEADER = struct.Struct("<8sQQQ")
_FRAMES_START = 4096


def is_pack(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def open_pack(path: Path) -> tuple[Domain, str]:
    """The domain, and the stamp of the features that it was packed from."""
    try:
        with path.open("rb") as file:
            magic, version, start, length = _HEADER.unpack(file.read(_HEADER.size))
            if magic != _MAGIC:
                raise ValueError("it does not begin as one")
            if version > VERSION:
                raise InputError(
                    f"{path} is a pack of version {version}, newer than {VERSION}: upgrade abg-fast"
                )
            if (size := os.fstat(file.fileno()).st_size) != start + length:
                raise ValueError(f"{size:,} bytes instead of {start + length:,}")
            file.seek(start)
            index = json.loads(file.read(length))
            offsets, dtype = offsets_of(index["lengths"]), np.dtype(index["dtype"])
            _check_index(index, dtype, start)
            frames = np.memmap(file, dtype, "r", _FRAMES_START, (int(offsets[-1]), index["width"]))
        labels, names, backbone = index["labels"], index["class_names"], index["backbone"]
        return Domain(
            frames,
            offsets,
            index["ids"],
            None if labels is None else np.array(labels, dtype=np.int64),
            None if names is None else tuple(names),
            None if backbone is None else Backbone.from_dict(backbone),
            str(path),
        ), index["stamp"]
    except InputError:
        raise
    except (struct.error, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a complete pack ({error}): copy or pack it again") from error


def write_pack(path: Path, unread: Unread) -> None:
    """Stream a domain into a pack, carrying on from where an interrupted attempt stopped.

    The pack grows under a hidden name and gets its header last. A plan beside it lists the videos
    that it is being made from, so those that were written and have not changed are kept.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    growing, plan, lock = (
        path.with_name(f".{path.name}{part}") for part in (PARTIAL_SUFFIX, f".plan{PARTIAL_SUFFIX}", ".lock")
    )
    domain = unread.outline
    ends = _FRAMES_START + domain.offsets * domain.width * unread.dtype.itemsize
    steps = [f"{stamp} {end} {unread.dtype}" for stamp, end in zip(unread.stamps, ends[1:], strict=True)]
    with FileLock(lock):
        growing.touch()
        with growing.open("rb+") as file:
            written = int(np.searchsorted(ends[1:], growing.stat().st_size, side="right"))
            done = _common_start(plan.read_text().split("\n") if plan.exists() else [], steps[:written])
            file.write(bytes(_FRAMES_START))
            file.truncate(ends[done])
            file.seek(ends[done])
            write_text(plan, "\n".join(steps))
            for video in unread.videos(done):
                file.write(video.data)
                file.flush()
            length = file.write(json.dumps(_index(unread)).encode())
            file.seek(0)
            file.write(_HEADER.pack(_MAGIC, VERSION, ends[-1], length))
            file.flush()
            os.fsync(file.fileno())
        growing.replace(path)
        plan.unlink()
    lock.unlink(missing_ok=True)


def _common_start(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((position for position, (a, b) in pairs if a != b), min(len(old), len(new)))


def _index(unread: Unread) -> dict[str, Any]:
    domain = unread.outline
    return {
        "dtype": unread.dtype.str,
        "width": domain.width,
        "lengths": domain.lengths.tolist(),
        "ids": list(domain.ids),
        "labels": None if domain.labels is None else domain.labels.tolist(),
        "class_names": domain.class_names,
        "backbone": domain.backbone and domain.backbone.to_dict(),
        "stamp": unread.stamp,
    }


def _check_index(index: dict[str, Any], dtype: np.dtype, start: int) -> None:
    lengths = index["lengths"]
    if (
        dtype not in (np.float16, np.float32)
        or min(lengths) < 1
        or _FRAMES_START + sum(lengths) * index["width"] * dtype.itemsize != start
        or not len(lengths) == len(index["ids"]) == len(index["labels"] or lengths)
    ):
        raise ValueError("its index does not describe its frames")

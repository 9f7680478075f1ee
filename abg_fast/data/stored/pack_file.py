"""The pack: a whole domain in one file that opens by mapping.

bytes 0 to 7      ABGPACK and a line feed
8 to 31           three little-endian uint64: the format's version, the index's start, its length
32 to 63          the SHA-256 of bytes 0 to 31 and the index; zeros in version 1
from 4096         the frames, row after row, as little-endian float16 or float32
then              the index, in JSON, which since version 2 has a checksum of each video
"""

import hashlib
import json
import os
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from abg_fast.data.unread import Unread
from abg_fast.domains.backbone import Backbone
from abg_fast.domains.checksums import CHECKSUM_BYTES, Seal, checksum
from abg_fast.domains.domain import Domain, offsets_of
from abg_fast.errors import InputError
from abg_fast.files import PARTIAL_SUFFIX

VERSION = 2
_MAGIC = b"ABGPACK\n"
_HEADER = struct.Struct("<8sQQQ")
_UNSIGNED = bytes(32)
_FRAMES_START = 4096


def is_pack(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def open_pack(path: Path) -> tuple[Domain, str]:
    """The domain, and the stamp of the features that it was packed from. Only the index is read."""
    try:
        with path.open("rb") as file:
            index, start = _read_index(path, file)
            offsets, dtype = offsets_of(index["lengths"]), np.dtype(index["dtype"])
            checksums = bytes.fromhex(index["checksums"]) if "checksums" in index else None
            _check_index(index, dtype, start, checksums)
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
            seal=Seal(frames, offsets, checksums),
        ), index["stamp"]
    except InputError:
        raise
    except (struct.error, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a complete pack ({error}): copy or pack it again") from error


def _read_index(path: Path, file: BinaryIO) -> tuple[dict[str, Any], int]:
    """The index, and where it starts."""
    header, signature = file.read(_HEADER.size), file.read(len(_UNSIGNED))
    magic, version, start, length = _HEADER.unpack(header)
    if magic != _MAGIC:
        raise ValueError("it does not begin as one")
    if version > VERSION:
        raise InputError(f"{path} is a pack of version {version}, newer than {VERSION}: upgrade abg-fast")
    if (size := os.fstat(file.fileno()).st_size) != start + length:
        raise ValueError(f"{size:,} bytes instead of {start + length:,}")
    file.seek(start)
    text = file.read(length)
    if signature != (_UNSIGNED if version == 1 else _signature(header, text)):
        raise ValueError("its index is damaged")
    return json.loads(text), start


def _signature(header: bytes, index: bytes) -> bytes:
    return hashlib.sha256(header + index).digest()


def write_pack(path: Path, unread: Unread) -> None:
    """Stream a domain into a pack, carrying on from where an interrupted attempt stopped.

    The pack grows under a hidden name and gets its header last. A journal beside it has the stamp and
    checksum of each video written, so those that are unchanged at both ends are kept. The caller must
    be the only writer of `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    growing, journal = (path.with_name(f".{path.name}{part}{PARTIAL_SUFFIX}") for part in ("", ".plan"))
    ends = _FRAMES_START + unread.outline.offsets * unread.outline.width * unread.dtype.itemsize
    growing.touch()
    journal.touch()
    with growing.open("rb+") as file, journal.open("rb+") as log:
        file.write(bytes(_FRAMES_START))
        checksums = _already_written(file, log, unread, ends)
        for position, video in enumerate(unread.videos(len(checksums)), len(checksums)):
            checksums.append(checksum(video))
            file.write(video.data)
            file.flush()
            log.write(_journal_line(unread, position, checksums[-1]))
            log.flush()
        index = json.dumps(_index(unread) | {"checksums": b"".join(checksums).hex()}).encode()
        header = _HEADER.pack(_MAGIC, VERSION, ends[-1], len(index))
        file.write(index)
        file.seek(0)
        file.write(header + _signature(header, index))
        file.flush()
        os.fsync(file.fileno())
    growing.replace(path)
    journal.unlink()


def _already_written(file: BinaryIO, log: BinaryIO, unread: Unread, ends: np.ndarray) -> list[bytes]:
    """The checksums of the leading videos that can be kept. Both files are cut off after those."""
    checksums: list[bytes] = []
    logged = 0
    for position, (size, line) in enumerate(zip(np.diff(ends).tolist(), log, strict=False)):
        if len(stored := file.read(size)) < size:
            break
        found = checksum(np.frombuffer(stored, unread.dtype))
        if line != _journal_line(unread, position, found):
            break
        checksums.append(found)
        logged += len(line)
    for each, end in ((file, int(ends[len(checksums)])), (log, logged)):
        each.seek(end)
        each.truncate()
    return checksums


def _journal_line(unread: Unread, position: int, found: bytes) -> bytes:
    return f"{unread.stamps[position]} {unread.dtype} {found.hex()}\n".encode()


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


def _check_index(index: dict[str, Any], dtype: np.dtype, start: int, checksums: bytes | None) -> None:
    lengths = index["lengths"]
    if (
        dtype not in (np.float16, np.float32)
        or min(lengths) < 1
        or _FRAMES_START + sum(lengths) * index["width"] * dtype.itemsize != start
        or not len(lengths) == len(index["ids"]) == len(index["labels"] or lengths)
        or (checksums is not None and len(checksums) != CHECKSUM_BYTES * len(lengths))
    ):
        raise ValueError("its index does not describe its frames")

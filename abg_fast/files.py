"""Writing files so that nothing is lost: not to a crash, to a second command, or to a slip of the hand."""

import csv
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock, Timeout

from abg_fast.errors import InputError

PARTIAL_SUFFIX = ".partial"
FOLDER_LOCK = ".abg-fast.lock"
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_UTF8: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace"}  # file names need not be Unicode


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Refuse outputs that are each other or an input, by any name or link.

    `outputs` is keyed by what the user calls each, such as --out. A folder among the inputs stands for
    itself alone, so give the files that are read from it too. `inputs` may be a slow generator: it is
    consumed only if an output exists already.
    """
    claimed: dict[object, str] = {}
    existing = False
    for name, path in outputs.items():
        if path is None:
            continue
        existing |= path.exists()
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{name} {path} is a device or a pipe: name a file")
        if (key := _identity(path)) in claimed:
            raise InputError(f"{claimed[key]} and {name} are both {path}: give each a name of its own")
        claimed[key] = name
    if not existing:
        return
    for read in inputs:
        if read is not None and (clash := claimed.get(_identity(Path(read)))):
            raise InputError(f"{clash} would overwrite {read}, which this command reads: choose another name")


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


@contextmanager
def locked(path: Path, folder: bool = False) -> Iterator[None]:
    """Be the only writer of a file or a folder, or refuse at once. A thread may take its own lock again.

    The operating system holds the lock, so it ends with the process, however that ends. Missing folders
    are made, and removed again if they stay empty.
    """
    real = Path(os.path.realpath(path))
    file = real / FOLDER_LOCK if folder else real.with_name(f".{real.name}.lock")
    made = [parent for parent in file.parents if not parent.exists()]
    lock = FileLock(file, is_singleton=True)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another command is writing {path}: wait for it to end, or choose another name"
        ) from None
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror}): choose another place") from error
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows cannot remove an open file
                file.unlink()
        lock.release()
        with suppress(OSError):
            for parent in made:
                parent.rmdir()


@contextmanager
def output_file(path: Path, replace: bool) -> Iterator[Path]:
    """Lock a file that the user named, and yield where to write it: a link stays, and its file is written."""
    with locked(path):
        if path.is_dir():
            raise InputError(f"{path} is a folder: name a file")
        if path.exists() and not replace:
            raise InputError(f"{path} exists: choose another name, or add --overwrite")
        yield path.resolve() if path.is_symlink() else path


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path` that takes its place once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, **_UTF8)


def write_rows(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    csv.writer(file).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with atomic_path(path) as scratch, scratch.open("w", newline="", **_UTF8) as file:
        write_rows(file, rows)

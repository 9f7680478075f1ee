"""Finding the videos that a list's author wrote, on disk or in an HDF5 file."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from abg_fast.data.lists.claims import PACK_EACH
from abg_fast.data.lists.layouts import Row
from abg_fast.data.lists.lines import evenly
from abg_fast.data.lists.segments import in_seconds
from abg_fast.data.lists.trees import Disk, Hdf5Tree, Tree
from abg_fast.data.stored.hdf5 import HDF5_SUFFIXES
from abg_fast.errors import InputError

MAX_DROPPED = 16
MAX_FOLDERS_SEARCHED = 200


class Base(NamedTuple):
    """A folder that paths start from, after their first `dropped` parts are taken off."""

    folder: str
    dropped: int = 0

    def parts(self, written: str) -> list[str]:
        parts = _parts(written)
        return parts[min(self.dropped, len(parts) - 1) :]

    def join(self, written: str) -> Path:
        return Path(self.folder, *self.parts(written))


class Found(NamedTuple):
    paths: tuple[str, ...]
    """More than one where the row fits several."""
    cut: bool
    """Whether the file is named for the row's segment, and so holds that alone."""


class Locator:
    def __init__(self, list_path: Path, root: Path | None) -> None:
        self._list_path, self._root = list_path, root
        self.tree: Tree = Disk()
        if root and root.is_file() and root.suffix.lower() in HDF5_SUFFIXES:
            self.tree = Hdf5Tree(root)
        elif root and not root.is_dir():
            raise InputError(f"--root {root} is not a folder or an HDF5 file")

    def best_base(self, rows: list[Row]) -> tuple[Base, int]:
        """The base under which most of the rows are found, and their number."""
        counts = [(base, sum(self.find(base, row) is not None for row in rows)) for base in self._bases(rows)]
        return max(counts, key=lambda count: count[1])

    def find(self, base: Base, row: Row) -> Found | None:
        *folders, name = base.parts(row.path)
        if (top := self.tree.folder(base.folder, folders)) is None:
            return None
        names = [*_cut_names(name, row), name]
        for inner in _inner_folders(row):
            if (folder := self.tree.folder(top, inner, loose=True)) is not None:
                for tried in names:
                    if paths := self.tree.videos(folder, tried):
                        return Found(paths, tried is not name)
        return None

    def why_absent(self, base: Base, rows: list[Row]) -> str:
        """For a list none of whose paths exist: an example, and the --root that would work if one is near."""
        example = f"its paths do not exist, such as {base.join(rows[0].path)}"
        sample = evenly(rows, 7)
        for folder in self._folders_near(Path(base.folder)):
            if 2 * sum(self.find(Base(str(folder)), row) is not None for row in sample) > len(sample):
                advice = f"{example}. They are in {folder}: give --root {folder}"
                return f"{advice}. {PACK_EACH}" if self._root else advice
        if self._root:
            return f"{example}. Check that --root {self._root} holds them under those names. {PACK_EACH}"
        return f"{example}. Give the folder that they start from with --root"

    def _folders_near(self, top: Path) -> list[Path]:
        """Below `top` and beside it, the nearest first."""
        folders = [top, Path(os.path.normpath(top / ".."))]
        for folder in folders:
            with suppress(OSError), os.scandir(folder) as entries:
                inner = (Path(entry.path) for entry in entries if entry.is_dir() and entry.name[0] != ".")
                folders += sorted(inner)[: MAX_FOLDERS_SEARCHED - len(folders)]
        return folders[1:]

    def _bases(self, rows: list[Row]) -> Iterator[Base]:
        """Where to look, best first. Under a root, the author's leading folders may be absent."""
        if self._root is None:
            if self._list_path.is_dir():
                yield Base(str(self._list_path))
            yield from (Base(str(self._list_path.parent)), Base("."))
            return
        paths = [_parts(row.path) for row in rows]
        # Joining ignores the folder for an absolute path, so as written it comes after those under the root.
        absolute = any(parts[0] == "/" for parts in paths)
        depth = min(max(map(len, paths), default=1), MAX_DROPPED)
        yield from (Base(str(self._root), dropped) for dropped in range(absolute, depth))
        if absolute:
            yield Base(str(self._root))


def _parts(written: str) -> list[str]:
    path = written.replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")] or ["."]
    return ["/", *parts] if path.startswith("/") else parts


def _cut_names(name: str, row: Row) -> list[str]:
    """Kinetics' downloaders save a segment as ID_START_END, in whole seconds."""
    if not row.start_seconds:
        return []
    try:
        segment = in_seconds(row)
    except InputError:
        return []
    start, stop = int(segment.start), int(segment.stop)
    return [f"{name}_{start:06}_{stop:06}", f"{name}_{start}_{stop}"]


def _inner_folders(row: Row) -> Iterator[tuple[str, ...]]:
    """The folders that an id may leave out."""
    yield ()
    if row.label:
        yield (row.label,)
    if row.split:
        yield (row.split,)
    if row.split and row.label:
        yield row.split, row.label
    if row.group:
        yield from ((row.group,), (row.group, "videos"), (row.group, "rgb_frames"))

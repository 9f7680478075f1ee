"""Finding on disk the paths that a list's author wrote."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from abg_fast.data.items import FILE_SUFFIXES
from abg_fast.data.lists.layouts import Row

MAX_DROPPED = 16


@dataclass(frozen=True)
class Base:
    """A folder that paths start from, after their first `dropped` parts are taken off."""

    folder: Path
    dropped: int = 0

    def join(self, written: str) -> Path:
        parts = _parts(written)
        return self.folder.joinpath(*parts[min(self.dropped, len(parts) - 1) :])

    def find(self, row: Row) -> Path | None:
        """An id column may leave out the suffix, and the class folder."""
        path = self.join(row.path)
        places = [path, path.parent / row.label / path.name] if row.label else [path]
        for place in places:
            for suffix in ("", *FILE_SUFFIXES):
                # Unlike Path.exists, this says no to a line that is too long to be a name.
                if os.path.exists(f"{place}{suffix}"):  # noqa: PTH110
                    return Path(f"{place}{suffix}")
        return None


def candidate_bases(list_path: Path, root: Path | None, rows: list[Row]) -> Iterator[Base]:
    """Where to look, best first. Under a root, the author's leading folders may be absent."""
    if root is None:
        yield from (Base(list_path.parent), Base(Path()))
        return
    paths = [PurePosixPath(*_parts(row.path)) for row in rows]
    # Joining ignores the folder for an absolute path, so as written it comes after those under the root.
    absolute = any(path.is_absolute() for path in paths)
    depth = min(max((len(path.parts) for path in paths), default=1), MAX_DROPPED)
    yield from (Base(root, dropped) for dropped in range(absolute, depth))
    if absolute:
        yield Base(root)


def _parts(written: str) -> tuple[str, ...]:
    return PurePosixPath(written.replace("\\", "/")).parts or (".",)

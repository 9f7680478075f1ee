"""One --root serves every list of a command, and must not lead one list to the videos of another."""

from collections.abc import Sequence
from pathlib import Path

from abg_fast.data.items import Item
from abg_fast.domains.problems import Problems

PACK_EACH = "--root serves every input: where lists need different ones, pack each with its own"


class Claims:
    """The lists read so far. Two domains often give their videos the same names, such as run/1.mp4."""

    def __init__(self) -> None:
        self._lists: list[tuple[Path, Sequence[Item]]] = []

    def add(self, path: Path, items: Sequence[Item], problems: Problems) -> None:
        for other, theirs in self._lists:
            by_stamp = {item.stamp: item for item in theirs}
            shared = next((item for item in items if item.stamp in by_stamp), None)
            if shared is None or other.samefile(path):
                continue
            for listed, item, owner in ((path, shared, other), (other, by_stamp[shared.stamp], path)):
                if meant := _without_root(listed, item):
                    problems.add(f"{item.where}: this is a video of {owner}, but {meant} exists. {PACK_EACH}")
                    break
        self._lists.append((path, items))


def _without_root(listed: Path, item: Item) -> Path | None:
    """Another file that the item's path leads to, as it is written. A video beside its features is none."""
    for path in (listed.parent / item.id, Path(item.id)):
        if path.suffix == item.path.suffix and path.exists():
            return None if path.samefile(item.path) else path
    return None

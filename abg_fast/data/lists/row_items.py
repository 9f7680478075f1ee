"""From the rows of a list to the videos that they name."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from abg_fast.data.items import Item, Segment
from abg_fast.data.lists.layouts import Placed, Row
from abg_fast.data.lists.locating import Base, Found, Locator
from abg_fast.data.lists.segments import SecondsNeedRate, has_segment, in_seconds, segment_of
from abg_fast.data.options import ReadOptions
from abg_fast.data.progress import shown
from abg_fast.domains.names import whole_number
from abg_fast.domains.problems import Problems
from abg_fast.errors import InputError


class Gathered(NamedTuple):
    items: list[Item]
    labels: list[str | None]
    """As written."""
    missing: list[str]


@dataclass(frozen=True)
class Gatherer:
    locator: Locator
    base: Base
    options: ReadOptions
    guessed: bool
    """Whether nothing but the cells says what each column is."""

    def gather(self, origin: str, rows: list[Placed], problems: Problems) -> Gathered:
        items, labels, missing = [], [], []
        first_listed: dict[str, tuple[str, Row, Path]] = {}
        for place, row in shown(rows, f"Checking {origin}"):
            if (found := self.locator.find(self.base, row)) is None:
                with problems.catching(place):
                    if row.start_seconds or row.stop_seconds:
                        in_seconds(row)  # the file's name may depend on them
                    missing.append(row.path)
                    if not self.options.skip_missing:
                        raise InputError(f"no such file or folder: {self.base.join(row.path)}")
                continue
            where = f"{place}: {found.paths[0]}"
            try:
                with problems.catching(where):
                    item = self._item(row, found, where)
                    _check_repeat(
                        row, item.path, *first_listed.setdefault(item.stamp, (place, row, item.path))
                    )
                    items.append(item)
                    labels.append(row.label)
            except SecondsNeedRate:
                raise InputError(
                    f"{origin} gives its segments in seconds, and features or frames on disk have no clock: "
                    "add --fps with how many there are a second, or --segments ignore if they are cut already"
                ) from None
        return Gathered(_distinct_ids(items), labels, missing)

    def _item(self, row: Row, found: Found, where: str) -> Item:
        tree, (path, *others) = self.locator.tree, found.paths
        if others:
            raise InputError(f"{row.path} may as well be {others[0]}: write its suffix, or move one of them")
        if found.cut:
            return tree.item(row.name or row.path, path, where, None, None)
        if has_segment(row):
            segment = segment_of(row, tree.is_video_file(path), self.options)
            unit = "s" if segment.unit == "seconds" else ""
            name = row.name or f"{row.path}@{segment.start:.10g}-{segment.stop:.10g}{unit}"
            return tree.item(name, path, where, None, segment)
        count = None if row.frames is None else whole_number(row.frames)
        if count is not None and count < 1:
            raise InputError(f"{count} frames listed; a video needs at least one")
        if count and not self.guessed and tree.is_video_file(path):
            return tree.item(row.path, path, where, None, Segment(0, count, "frames"))
        return tree.item(row.path, path, where, count, None)


def _check_repeat(row: Row, path: Path, first_place: str, first: Row, first_path: Path) -> None:
    """A list may repeat a video, to weight it, but two different lines must not lead to one video.

    EPIC-KITCHENS gives a few segments twice, under two ids and with two actions.
    """
    if row is first or row.name != first.name:
        return
    line = " ".join(first_place.split()[-2:])
    if row.label != first.label:
        raise InputError(f"labelled {row.label} here but {first.label} on {line}")
    if path == first_path and Path(row.path) != Path(first.path):
        raise InputError(f"it is also {first.path} of {line}")


def _distinct_ids(items: list[Item]) -> list[Item]:
    taken, repeats = {item.id for item in items}, Counter[str]()
    distinct = []
    for item in items:
        repeats[item.id] += 1
        if repeats[item.id] > 1:
            while (name := f"{item.id} ({repeats[item.id]})") in taken:
                repeats[item.id] += 1
            item = replace(item, id=name)
        distinct.append(item)
    return distinct

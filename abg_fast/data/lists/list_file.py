"""Lists of videos: TA3N and mmaction2 lists, UCF101 splits, CSV and TSV.

Names may hold spaces, commas and numbers, so the text alone does not say where a path ends. The
layout, and the folder that paths start from, are the ones under which most paths exist.
"""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from abg_fast.data.items import Item, Listing, find_item
from abg_fast.data.lists.layouts import Layout, Row, candidate_layouts
from abg_fast.data.lists.lines import Line, read_lines
from abg_fast.data.lists.locating import Base, candidate_bases
from abg_fast.domains.names import number_names, whole_number
from abg_fast.domains.problems import Problems
from abg_fast.domains.values import MAX_CLASSES
from abg_fast.errors import InputError

SAMPLED_LINES = 32
_NO_LABEL = ("", "na", "n/a", "#n/a", "nan")
_NO_NUMBER = ("none", "null")  # gaps among numbers only, since they may name a class


def read_list(path: Path, root: Path | None, problems: Problems) -> Listing:
    """The videos that are as listed. The others go to `problems`."""
    if root is not None and not root.is_dir():
        raise InputError(f"--root {root} is not a folder")
    lines = read_lines(path)
    layout, base = _choose_layout(path, root, lines)
    items, labels = [], []
    first_listed: dict[str, tuple[int, Row]] = {}
    for number, text in lines:
        row = layout.split(text)
        found = base.find(row) if row else None
        if number == layout.header or (number < layout.header and found is None):
            continue
        where = f"{path} line {number}"
        if row is None:
            problems.add(f"{where}: expected {layout} as on the other lines, found {text.strip()!r}")
        elif found is None:
            problems.add(f"{where}: no such file or folder: {base.join(row.path)}")
        else:
            where = f"{where}: {found}"
            with problems.catching(where):
                item = find_item(row.path, found, where, _frame_count(row))
                _check_repeat(row, base, *first_listed.setdefault(item.stamp, (number, row)))
                items.append(item)
                labels.append(row.label)
    if "label" not in layout.columns:
        return Listing(str(path), _distinct_ids(items))
    if "frames" not in layout.columns and not layout.header:
        _refuse_counts_as_labels(path, items, labels)
    return Listing(str(path), _distinct_ids(items), *_read_labels(items, labels, problems))


def _choose_layout(path: Path, root: Path | None, lines: list[Line]) -> tuple[Layout, Base]:
    sample = [lines[i] for i in np.unique(np.linspace(0, len(lines) - 1, SAMPLED_LINES, dtype=int))]
    trials = []
    for layout in candidate_layouts(lines):
        rows = [row for line in sample if line.number != layout.header and (row := layout.split(line.text))]
        if not layout.header and len(layout.columns) > 2 and not any(row.label for row in rows):
            rows = []  # a separator at the end of every line does not begin another column
        for base in candidate_bases(path, root, rows):
            trials.append((sum(base.find(row) is not None for row in rows), layout, base, rows))
    found, layout, base, rows = max(trials, key=lambda trial: trial[0])
    if not found:
        if trials[0][1].header == lines[-1].number:
            raise InputError(f"{path} has a header but lists no videos")
        _, layout, base, rows = next(trial for trial in trials if 2 * len(trial[3]) >= len(sample))
    number = layout.header or next(line.number for line in sample if layout.split(line.text))
    if layout.fault:
        raise InputError(f"{path} line {number}: {layout.fault}")
    if not found:
        raise InputError(
            f"{path}: read as {layout} from line {number}, its paths do not exist, such as "
            f"{base.join(rows[0].path)}. Give the folder that they start from with --root"
        )
    return layout, base


def _frame_count(row: Row) -> int | None:
    count = None if row.frames is None else whole_number(row.frames)
    if count is not None and count < 1:
        raise InputError(f"{count} frames listed; a video needs at least one")
    return count


def _check_repeat(row: Row, base: Base, first_number: int, first: Row) -> None:
    """A list may repeat a video, to weight it, but two different lines must not lead to one video."""
    if row.label != first.label:
        raise InputError(f"labelled {row.label} here but {first.label} on line {first_number}")
    if base.dropped and Path(row.path) != Path(first.path):
        raise InputError(f"under this --root it is also {first.path} of line {first_number}")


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


def _refuse_counts_as_labels(path: Path, items: list[Item], labels: list[str | None]) -> None:
    if items and all(str(item.count) == label for item, label in zip(items, labels, strict=True)):
        raise InputError(
            f"{path}: the second column equals each folder's number of frames, so it may not be a label: "
            "write `folder count label`, with -1 for no label"
        )


def _read_labels(
    items: list[Item], written: list[str | None], problems: Problems
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """A column is numbers if most of it is; one typo must not turn every label into a name."""
    names = [
        None if not text or text.casefold() in _NO_LABEL or whole_number(text) == -1 else text
        for text in written
    ]
    numeric = [whole_number(name) is not None for name in names if name and name.casefold() not in _NO_NUMBER]
    if any(names) and 2 * sum(numeric) <= len(numeric):
        return number_names(names)
    labels = np.full(len(items), -1, dtype=np.int64)
    for video, name in enumerate(names):
        if name is None or name.casefold() in _NO_NUMBER:
            continue
        number = whole_number(name)
        if number is None or not -1 <= number < MAX_CLASSES:
            problems.add(
                f"{items[video].where}: the label {name} is not a whole number from 0 to "
                f"{MAX_CLASSES - 1:,}, or -1 for none"
            )
        else:
            labels[video] = number
    return labels, None

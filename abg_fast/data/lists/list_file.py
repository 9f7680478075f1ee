"""Lists of videos: the published splits and annotations of the data sets, and any table or JSON like them."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from abg_fast.data.items import Item, Listing, Segment
from abg_fast.data.lists import hmdb
from abg_fast.data.lists.json_tables import read_table, video_records
from abg_fast.data.lists.layouts import Layout, Row
from abg_fast.data.lists.lines import evenly
from abg_fast.data.lists.locating import Base, Found, Locator
from abg_fast.data.lists.recognition import SAMPLES, recognise
from abg_fast.data.lists.segments import SecondsNeedRate, has_segment, segment_of
from abg_fast.data.lists.splits import SplitChoice
from abg_fast.data.options import ReadOptions
from abg_fast.data.progress import shown
from abg_fast.domains.names import number_names, whole_number
from abg_fast.domains.problems import Problems, some
from abg_fast.domains.values import MAX_CLASSES
from abg_fast.errors import InputError

_NO_LABEL = ("", "na", "n/a", "#n/a", "nan")
_NO_NUMBER = ("none", "null")  # gaps among numbers only, since they may name a class
Placed = tuple[str, Row]
"""A row, after the file and line that it is on."""


def read_list(path: Path, options: ReadOptions, choice: SplitChoice, problems: Problems) -> Listing:
    """The videos that are as listed. The others go to `problems`."""
    locator = Locator(path, Path(options.root) if options.root else None)
    if files := hmdb.split_files(path):
        rows, layout = hmdb.read_split_files(files, problems), Layout(("path", "split"), guessed=False)
        problems.check()
        sample = [row for _, row in evenly(rows, SAMPLES[-1])]
        base, found = locator.best_base(sample)
        if not found:
            raise InputError(f"{path}: {locator.why_absent(base, sample)}")
    else:
        rows, layout, base = _read_rows(path, locator, options, problems)
    origin = str(path)
    if any(row.split for _, row in rows):
        origin, chosen = choice.choose(origin, [row.split or "" for _, row in rows])
        rows = [rows[position] for position in chosen]
    try:
        items, labels, missing = _find_all(origin, rows, layout, locator, base, options, problems)
    except SecondsNeedRate:
        raise InputError(
            f"{path} gives its segments in seconds, and features or frames on disk have no clock: "
            "add --fps with how many there are a second, or --segments ignore if they are cut already"
        ) from None
    notes = (
        (f"{origin}: left out {len(missing):,} that are not there: {some(missing, 3)}",) if missing else ()
    )
    if not items and not problems:
        raise InputError(f"{origin}: none of its videos is there, such as {base.join(rows[0][1].path)}")
    if all(label is None for label in labels):
        return Listing(origin, _distinct_ids(items), notes=notes, listed=True)
    if layout.guessed and "frames" not in layout.columns:
        _refuse_counts_as_labels(path, items, labels)
    return Listing(origin, _distinct_ids(items), *read_labels(items, labels, problems), notes, listed=True)


def _read_rows(
    path: Path, locator: Locator, options: ReadOptions, problems: Problems
) -> tuple[list[Placed], Layout, Base]:
    text = read_table(path, video_records)
    layout, base = recognise(text, locator, options)
    rows = []
    for number, line in shown(text.lines, f"Reading {path}"):
        row = layout.split(line)
        above_header = layout.header is not None and number < layout.header
        if number == layout.header or (above_header and not (row and locator.find(base, row))):
            continue  # a line above the header is a title, unless it names a video
        if row is None:
            expected = "an id" if text.is_json else f"{layout} as on the other lines"
            problems.add(f"{text.place(number)}: expected {expected}, found {line.strip()!r}")
        else:
            rows.append(
                (text.place(number), row._replace(label=None) if options.label_column == "none" else row)
            )
    first = layout.split(text.lines[0].text)
    if layout.header is None and (first is None or locator.find(base, first) is None):
        names = layout.cut(text.lines[0].text)
        flag = f"--id-column {names[layout.columns.index('path')]}" if names else "--id-column"
        problems.advise(
            f"{text.place(text.lines[0].number)}: if this is a title, remove it; if a header, add {flag}"
        )
    if layout.guessed and layout.columns == ("path", "label") and options.labels_from != "list":
        rows = hmdb.with_flags_as_splits(path, rows)
    return rows, layout, base


def _find_all(
    origin: str,
    rows: list[Placed],
    layout: Layout,
    locator: Locator,
    base: Base,
    options: ReadOptions,
    problems: Problems,
) -> tuple[list[Item], list[str | None], list[str]]:
    """The videos that are there, their labels as written, and the ids that --skip-missing left out."""
    items, labels, missing = [], [], []
    first_listed: dict[str, tuple[str, Row, Path]] = {}
    for place, row in shown(rows, f"Checking {origin}"):
        if (found := locator.find(base, row)) is None:
            missing.append(row.path)
            if not options.skip_missing:
                problems.add(f"{place}: no such file or folder: {base.join(row.path)}")
            continue
        where = f"{place}: {found.paths[0]}"
        with problems.catching(where):
            item = _item(row, found, where, layout, locator, options)
            _check_repeat(row, item.path, *first_listed.setdefault(item.stamp, (place, row, item.path)))
            items.append(item)
            labels.append(row.label)
    if missing and not options.skip_missing:
        problems.advise(f"{origin}: to go on without the {len(missing):,} not there, add --skip-missing")
    return items, labels, missing if options.skip_missing else []


def _item(row: Row, found: Found, where: str, layout: Layout, locator: Locator, options: ReadOptions) -> Item:
    path, *others = found.paths
    if others:
        raise InputError(f"{row.path} may as well be {others[0]}: write its suffix, or move one of them")
    if found.cut:
        return locator.tree.item(row.name or row.path, path, where, None, None)
    if has_segment(row):
        segment = segment_of(row, locator.tree.is_video_file(path), options)
        unit = "s" if segment.unit == "seconds" else ""
        name = row.name or f"{row.path}@{segment.start:.10g}-{segment.stop:.10g}{unit}"
        return locator.tree.item(name, path, where, None, segment)
    count = None if row.frames is None else whole_number(row.frames)
    if count is not None and count < 1:
        raise InputError(f"{count} frames listed; a video needs at least one")
    if count and not layout.guessed and locator.tree.is_video_file(path):
        return locator.tree.item(row.path, path, where, None, Segment(0, count, "frames"))
    return locator.tree.item(row.path, path, where, count, None)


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


def _refuse_counts_as_labels(path: Path, items: list[Item], labels: list[str | None]) -> None:
    if items and all(str(item.count) == label for item, label in zip(items, labels, strict=True)):
        raise InputError(
            f"{path}: the second column equals each folder's number of frames, so it may not be a label: "
            "write `folder count label`, with -1 for no label, or add --id-column 1 --label-column 2 if it is"
        )


def read_labels(
    items: list[Item], written: list[str | None], problems: Problems
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """A column is numbers if most of it is; one typo must not turn every label into a name."""
    names = [
        None if not text or text.casefold() in _NO_LABEL or whole_number(text) == -1 else text
        for text in written
    ]
    problems.lines += [
        f"{item.where}: has several labels, {name}, and a video takes one: choose with --label-column"
        for item, name in zip(items, names, strict=True)
        if name and name[0] == "[" and name[-1] == "]" and "," in name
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

"""Lists of videos: the published splits and annotations of the data sets, and any table or JSON like them."""

from pathlib import Path

from abg_fast.data.items import Item, Listing
from abg_fast.data.lists import hmdb
from abg_fast.data.lists.json_tables import read_table, video_records
from abg_fast.data.lists.label_cells import read_labels
from abg_fast.data.lists.layouts import Layout, Placed
from abg_fast.data.lists.lines import evenly
from abg_fast.data.lists.locating import Base, Locator
from abg_fast.data.lists.recognition import SAMPLES, recognise
from abg_fast.data.lists.row_items import Gatherer
from abg_fast.data.lists.splits import SplitChoice
from abg_fast.data.options import ReadOptions
from abg_fast.data.progress import shown
from abg_fast.domains.problems import Problems, some
from abg_fast.errors import InputError

_COUNTING_ROWS = 4  # fewer may well be one video of each class


def read_list(path: Path, options: ReadOptions, choice: SplitChoice, problems: Problems) -> Listing:
    """The videos that are as listed. The others go to `problems`."""
    locator = Locator(path, Path(options.root) if options.root else None)
    if (path.is_dir() or options.labels_from != "list") and (files := hmdb.split_files(path)):
        rows, layout, base = _hmdb_rows(path, files, locator)
    else:
        rows, layout, base = _table_rows(path, locator, options, problems)
    origin = str(path)
    if any(row.split for _, row in rows):
        origin, chosen = choice.choose(origin, [row.split or "" for _, row in rows])
        rows = [rows[position] for position in chosen]
    items, labels, missing = Gatherer(locator, base, options, layout.guessed).gather(origin, rows, problems)
    notes: tuple[str, ...] = ()
    if not items and not problems:
        raise InputError(f"{origin}: none of its videos is there, such as {base.join(missing[0])}")
    if missing and options.skip_missing:
        notes = (f"{origin}: left out {len(missing):,} not there: {some(missing, 3)}",)
    elif missing:
        problems.advise(f"{origin}: to go on without the {len(missing):,} not there, add --skip-missing")
    if options.label_column == "none":
        return Listing(origin, items, notes=notes)
    if layout.guessed and layout.columns == ("path", "label"):
        _refuse_counts_as_labels(path, items, labels)
    if layout.guessed and layout.columns == ("label", "path"):
        _refuse_row_numbers_as_labels(path, labels)
    return Listing(origin, items, *read_labels(items, labels, problems), notes, listed=True)


def _hmdb_rows(path: Path, files: list[Path], locator: Locator) -> tuple[list[Placed], Layout, Base]:
    rows = hmdb.read_split_files(files)
    sample = [row for _, row in evenly(rows, SAMPLES[-1])]
    base, found = locator.best_base(sample)
    if not found:
        raise InputError(f"{path}: {locator.why_absent(base, sample)}")
    return rows, Layout(("path", "split"), guessed=False), base


def _table_rows(
    path: Path, locator: Locator, options: ReadOptions, problems: Problems
) -> tuple[list[Placed], Layout, Base]:
    text = read_table(path, video_records)
    layout, base = recognise(text, locator, options)
    expected = (
        f"{layout} as on the other lines"
        if layout.header is None
        else "an id, and cells as the header has them"
    )
    rows = []
    for number, line in shown(text.lines, f"Reading {path}"):
        row = layout.split(line)
        above_header = layout.header is not None and number < layout.header
        if number == layout.header or (above_header and not (row and locator.find(base, row))):
            continue  # a line above the header is a title, unless it names a video
        if row is None:
            problems.add(f"{text.place(number)}: expected {expected}, found {line.strip()!r}")
        else:
            rows.append((text.place(number), row))
    number, line = text.lines[0]
    first = layout.split(line)
    has_no_path = not set(line) & set("./\\")
    if layout.header is None and has_no_path and not (first and locator.find(base, first)):
        problems.advise(
            f"{text.place(number)}: if it is a title, remove it; if a header, give its heading "
            "for the videos with --id-column"
        )
    if layout.guessed and layout.columns == ("path", "label") and options.labels_from != "list":
        rows = hmdb.with_flags_as_splits(path, rows)
    return rows, layout, base


def _refuse_row_numbers_as_labels(path: Path, labels: list[str | None]) -> None:
    counting = any(all(label == str(row) for row, label in enumerate(labels, first)) for first in (0, 1))
    if counting and len(labels) >= _COUNTING_ROWS:
        raise InputError(
            f"{path}: the first column counts the rows, so it may not be a label: add --id-column 2, with "
            "--label-column none, or --label-column 1 if it is"
        )


def _refuse_counts_as_labels(path: Path, items: list[Item], labels: list[str | None]) -> None:
    if items and all(str(item.count) == label for item, label in zip(items, labels, strict=True)):
        raise InputError(
            f"{path}: the second column equals each folder's number of frames, so it may not be a label: "
            "write `folder count label`, with -1 for no label, or add --id-column 1 --label-column 2 if it is"
        )

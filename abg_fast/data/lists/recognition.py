"""Recognising a list's layout.

Names may hold spaces, commas and numbers, so the text alone does not say where a path ends. The
layout, and the folder that paths start from, are the ones under which most paths exist.
"""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from abg_fast.data.lists.columns import ID_HEADINGS, PATH_HEADINGS, SEGMENT_ID_HEADINGS, heading, widest_cells
from abg_fast.data.lists.headers import Header, column_called, id_columns
from abg_fast.data.lists.layouts import Layout, Row, headerless_layouts
from abg_fast.data.lists.lines import HEADER_SEARCH, Line, Text, evenly
from abg_fast.data.lists.locating import Base, Locator
from abg_fast.data.lists.splits import are_splits
from abg_fast.data.options import ReadOptions
from abg_fast.errors import InputError

SAMPLES = (32, 512)  # lines; the second for a list of which little is on disk


class _Trial(NamedTuple):
    layout: Layout
    rows: list[Row]
    base: Base
    found: int


def recognise(text: Text, locator: Locator, options: ReadOptions) -> tuple[Layout, Base]:
    layouts = [*_headed_layouts(text, options), *_numbered_layouts(text, options)]
    if not text.is_json:
        layouts += headerless_layouts()
    for size in SAMPLES:
        sample = evenly(text.lines, size)
        trials = [_try(layout, sample, locator) for layout in layouts]
        if any(trial.found for trial in trials):
            break
    else:
        raise _nothing_found(text, trials, locator)
    best = max(trials, key=lambda trial: trial.found)
    if best.layout.fault:
        raise InputError(f"{text.place(_first_line(text, best.layout))}: {best.layout.fault}")
    _refuse_rival_ids(text, best, trials, locator)
    _refuse_unused_numbers(text, best.layout, options)
    return best.layout, best.base


def _try(layout: Layout, sample: list[Line], locator: Locator) -> _Trial:
    rows = [row for line in sample if line.number != layout.header and (row := layout.split(line.text))]
    if layout.guessed and "label" in layout.columns[2:] and not any(row.label for row in rows):
        rows = []  # a separator at the end of every line does not begin another column
    serials = {row: row.serial for row in rows}.values()
    if layout.columns[0] == "serial" and len(set(serials)) < len(serials):
        rows = []  # it repeats, so it may as well be the label
    return _Trial(layout, rows, *locator.best_base(rows))


def _headed_layouts(text: Text, options: ReadOptions) -> list[Layout]:
    """One for each column, of each line near the top, whose heading may stand over ids."""
    layouts = []
    for start, line in enumerate(text.lines[: 1 if text.is_json else HEADER_SEARCH], 1):
        names, delimiter = _cut_alone(line)
        if (options.id_column or "").isdecimal() and not _has_known_id(names):
            continue  # a column's number says nothing of a header
        for path in id_columns(names, options):
            blank = tuple("path" if at == path else "" for at in range(len(names)))
            layout = Layout(blank, delimiter, line.number, guessed=False)
            header = Header(names, partial(_column, layout, text.lines[start:]), options)
            try:
                layouts.append(replace(layout, columns=header.roles(path)))
            except InputError as question:
                # Ids may lead to files only with the help of other cells, so those still count.
                roles = header.roles_so_far()
                layouts.append(replace(layout, columns=roles, fault=str(question)))
    return sorted(layouts, key=lambda layout: -len(layout.columns))  # a title is narrower than its table


def _has_known_id(names: list[str]) -> bool:
    return bool(id_columns(names, ReadOptions()))


def _cut_alone(line: Line) -> tuple[list[str], str | None]:
    """A line's cells and their delimiter, where nothing else is known of its table."""
    values, delimiter = widest_cells(line.text)
    words = line.text.split()
    if len(values) > 1 or len(words) == 1 or _has_known_id(values):
        return values, delimiter
    return words, None


def _column(layout: Layout, lines: list[Line], at: int) -> list[str]:
    return [values[at] for line in evenly(lines, SAMPLES[-1]) if (values := layout.cut(line.text))]


def _numbered_layouts(text: Text, options: ReadOptions) -> Iterator[Layout]:
    """The columns that flags give by number, in a list without a header."""
    values, delimiter = _cut_alone(min(text.lines[-HEADER_SEARCH:], key=lambda line: len(line.text.split())))
    columns = [""] * len(values)
    flags = {"path": options.id_column, "label": options.label_column, "split": options.split_column}
    for role, flag in flags.items():
        if (at := column_called(flag, [""] * len(values))) is not None:
            columns[at] = role
    if "path" not in columns:
        return
    if options.split_column is None:
        named = Layout(tuple(columns), delimiter, guessed=False)
        for at, role in enumerate(named.columns):
            if not role and "split" not in columns and are_splits(_column(named, text.lines, at)):
                columns[at] = "split"
    unsaid = options.label_column is None and "" in columns
    fault = "which column is the label? Add --label-column with its number, or none" if unsaid else ""
    yield Layout(tuple(columns), delimiter, guessed=False, fault=fault)


def _first_line(text: Text, layout: Layout) -> int:
    if layout.header is not None:
        return layout.header
    return next(line.number for line in text.lines if layout.split(line.text))


def _refuse_rival_ids(text: Text, best: _Trial, trials: list[_Trial], locator: Locator) -> None:
    """Two columns of one rank that both lead to files, but not to the same ones."""
    if best.layout.header is None:
        return
    names, _ = _cut_alone(next(line for line in text.lines if line.number == best.layout.header))
    ours = names[best.layout.columns.index("path")]
    rank = next((rank for rank in (PATH_HEADINGS, ID_HEADINGS) if heading(ours) in rank), SEGMENT_ID_HEADINGS)
    files = [locator.find(best.base, row) for row in best.rows]
    for rival in trials:
        if rival.layout.header == best.layout.header and rival.found == best.found:
            theirs = names[rival.layout.columns.index("path")]
            if heading(theirs) in rank and files != [locator.find(rival.base, row) for row in rival.rows]:
                raise InputError(
                    f"{text.place(best.layout.header)}: {ours} and {theirs} lead to different files: "
                    "choose with --id-column"
                )


def _refuse_unused_numbers(text: Text, layout: Layout, options: ReadOptions) -> None:
    """A column given by number must not lose to a guess."""
    for role, flag in (("label", options.label_column), ("split", options.split_column)):
        at = column_called(flag, [""] * len(layout.columns))
        if layout.guessed and at is not None and layout.columns[at] != role:
            path = layout.columns.index("path") + 1
            raise InputError(f"{text.path} has no header: add --id-column {path} to --{role}-column {flag}")


def _nothing_found(text: Text, trials: list[_Trial], locator: Locator) -> InputError:
    if trials and trials[0].layout.header == text.lines[-1].number:
        return InputError(f"{text.path} has a header but lists no videos")
    taken = trials[0].layout.columns if trials and trials[0].layout.header is not None else ()
    if advice := _advice_on_columns(text, locator, taken):
        return InputError(f"{text.path}: {advice}")
    lines = len(evenly(text.lines, SAMPLES[-1]))
    # A lone path column fits any line, so it is the last resort.
    fitting = sorted(
        (trial for trial in trials if trial.rows and 2 * (len(trial.rows) + 1) > lines),
        key=lambda trial: (trial.layout.guessed and trial.layout.columns == ("path",), not _path_like(trial)),
    )
    if not fitting:
        names = ", ".join(filter(None, _cut_alone(text.lines[0])[0]))
        return InputError(f"{text.path}: which of {names} names the video? Say with --id-column")
    layout, rows, base, _ = fitting[0]
    start = text.place(_first_line(text, layout))
    if layout.fault:
        return InputError(f"{start}: {layout.fault}")
    return InputError(f"{start}: read as {layout}, {locator.why_absent(base, rows)}")


def _path_like(trial: _Trial) -> bool:
    return not trial.layout.guessed or not trial.rows[0].path.isdigit()


def _advice_on_columns(text: Text, locator: Locator, taken: tuple[str, ...]) -> str | None:
    """If a column whose role is not `taken` does lead to files, the flags that would read it."""
    first, delimiter = _cut_alone(text.lines[0])
    for at, name in enumerate(first):
        if any(taken[at : at + 1]):
            continue
        layout = Layout(tuple("path" if i == at else "" for i in range(len(first))), delimiter, guessed=False)
        if _try(layout, evenly(text.lines, SAMPLES[0]), locator).found:
            if name.isdecimal() or _try(layout, text.lines[:1], locator).found:
                return (
                    f"column {at + 1} names the videos: add --id-column {at + 1} and --label-column N or none"
                )
            return f"the column {name} names the videos: add --id-column {shlex.quote(name)}"
    return None

"""The ways in which a list's lines may split into path, frame count and label."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from abg_fast.data.items import FILE_SUFFIXES
from abg_fast.data.lists.columns import (
    COUNT_HEADINGS,
    DELIMITERS,
    LABEL_HEADINGS,
    PATH_HEADINGS,
    cells,
    heading,
)
from abg_fast.data.lists.lines import Line
from abg_fast.domains.names import whole_number

HEADER_SEARCH = 10  # lines: a spreadsheet's title rows may come first


class Row(NamedTuple):
    path: str
    frames: str | None = None
    label: str | None = None


@dataclass(frozen=True)
class Layout:
    """Columns are "path", "frames", "label", or "" for one that is ignored."""

    columns: tuple[str, ...]
    delimiter: str | None = None
    """None for spaces, which may also occur in the path."""
    header: int = 0
    """The header's line number; 0 without one."""
    fault: str = ""
    """Why a list in this layout, though recognised, cannot be used."""

    def split(self, text: str) -> Row | None:
        """None if the line is not in this layout."""
        values = self._cells(text) if self.delimiter else self._words(text.strip())
        if values is None:
            return None
        row = Row(**{role: value for role, value in zip(self.columns, values, strict=True) if role})
        return row if row.path and (row.frames is None or whole_number(row.frames) is not None) else None

    def _cells(self, text: str) -> list[str] | None:
        values, width = cells(text, self.delimiter or ","), len(self.columns)
        if any(values[width:]) or (len(values) < width and not self.header):
            return None
        return (values + [""] * width)[:width]

    def _words(self, text: str) -> list[str] | None:
        words = text.rsplit(maxsplit=len(self.columns) - 1)
        if len(words) == len(self.columns) and all(whole_number(word) is not None for word in words[1:]):
            return words
        return _file_and_name(text) if self.columns == ("path", "label") else None

    def __str__(self) -> str:
        return f"`{(self.delimiter or ' ').join(column or '...' for column in self.columns)}`"


_FOUR_COLUMNS = (
    "four columns are ambiguous (an offset and a count, or a count and two labels): "
    "write `folder count label` or `path label`"
)
_PLAIN = [("path", "frames", "label"), ("path", "label")]


def candidate_layouts(lines: list[Line]) -> Iterator[Layout]:
    """Every layout worth trying, the more specific first."""
    for number, text in lines[:HEADER_SEARCH]:
        tables = [(cells(text, delimiter), delimiter) for delimiter in DELIMITERS]
        names, delimiter = max(tables, key=lambda table: len(table[0]))
        if layout := _from_header(names, delimiter, number) or _from_header(text.split(), None, number):
            yield layout
            break
    for separator in (*DELIMITERS, None):
        yield Layout(("path", "", "frames", "label"), separator, fault=_FOUR_COLUMNS)
        yield from (Layout(columns, separator) for columns in _PLAIN)
    yield Layout(("path",))
    for separator in DELIMITERS:
        yield Layout(("path",), separator)
        yield Layout(("label", "path"), separator)


def _from_header(names: list[str], delimiter: str | None, number: int) -> Layout | None:
    headings = [heading(name) for name in names]
    columns = [""] * len(names)
    for role, known in (("path", PATH_HEADINGS), ("label", LABEL_HEADINGS), ("frames", COUNT_HEADINGS)):
        if best := next((name for name in known if name in headings), None):
            columns[headings.index(best)] = role
    if "path" not in columns or (delimiter is None and tuple(columns) not in _PLAIN):
        return None
    unknown = [name for name, column in zip(names, columns, strict=True) if name and not column]
    fault = ""
    if "label" not in columns and any(heading(name) not in PATH_HEADINGS for name in unknown):
        fault = f"is one of {', '.join(unknown)} the label? Call that column `label`, or add an empty one"
    return Layout(tuple(columns), delimiter, number, fault)


def _file_and_name(text: str) -> list[str] | None:
    """`my clip.mp4 ride bike`: the file's suffix shows where the path ends."""
    words = text.split()
    for position, word in enumerate(words[:-1], 1):
        if word.lower().endswith(FILE_SUFFIXES):
            name = words[position:]
            if all(whole_number(part) is not None for part in name):
                return None
            return [text.rsplit(maxsplit=len(name))[0], " ".join(name)]
    return None

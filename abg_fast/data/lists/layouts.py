"""The ways in which a list's lines may split into a path and what is said about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from abg_fast.data.items import FILE_SUFFIXES
from abg_fast.data.lists.columns import DELIMITERS, cells
from abg_fast.data.lists.splits import is_split
from abg_fast.domains.names import whole_number

_UNBRACKETED = str.maketrans("", "", "[]")


class Row(NamedTuple):
    """One video's cells, as written."""

    path: str
    frames: str | None = None
    label: str | None = None
    split: str | None = None
    name: str | None = None
    """A segment's own id."""
    group: str | None = None
    """A folder that may hold the video: its participant, in EPIC-KITCHENS."""
    start_frames: str | None = None
    stop_frames: str | None = None
    start_seconds: str | None = None
    stop_seconds: str | None = None
    duration: str | None = None
    serial: str | None = None
    """The row's own number."""


Placed = tuple[str, Row]
"""A row, after the file and line that it is on."""


@dataclass(frozen=True)
class Layout:
    """Each column is a field of `Row`, "template" for a label with brackets, or "" if it plays no part."""

    columns: tuple[str, ...]
    delimiter: str | None = None
    """None for spaces, which may also occur in the path or the label."""
    header: int | None = None
    """The header's line number."""
    guessed: bool = True
    """Whether only the cells show that a line is in this layout: no header or flag says so."""
    fault: str = ""
    """Why a list in this layout, though recognised, cannot be used."""

    def split(self, text: str) -> Row | None:
        """None if the line is not in this layout."""
        values = self.cut(text)
        if values is None:
            return None
        fields = {role: value for role, value in zip(self.columns, values, strict=True) if role}
        if "template" in fields:
            fields["label"] = fields.pop("template").translate(_UNBRACKETED)
        if self.header is not None and fields.get("frames") == "":
            del fields["frames"]
        row = Row(**fields)
        if not row.path or any(n is not None and whole_number(n) is None for n in (row.frames, row.serial)):
            return None
        return None if self.guessed and row.split is not None and not is_split(row.split) else row

    def cut(self, text: str) -> list[str] | None:
        if self.delimiter:
            return self._cells(text, self.delimiter)
        text = text.strip()
        return self._cells(text, " ") if text.startswith('"') else self._words(text)

    def _cells(self, text: str, delimiter: str) -> list[str] | None:
        values, width = cells(text, delimiter), len(self.columns)
        if any(values[width:]) or (len(values) < width and self.header is None):
            return None
        return (values + [""] * width)[:width]

    def _words(self, text: str) -> list[str] | None:
        """Spare words go to the path, but to a label that is a name."""
        words = _stretched(text, len(self.columns), self.columns.index("path"))
        if words is None or "label" not in self.columns:
            return words
        label = self.columns.index("label")
        if whole_number(words[label]) is not None:
            return words
        if self.columns[:2] == ("path", "label"):
            start, *rest = text.rsplit(maxsplit=len(self.columns) - 2)
            if named := _file_and_name(start):
                return [*named, *rest]
        return None if self.guessed else _stretched(text, len(self.columns), label)

    def __str__(self) -> str:
        return f"`{(self.delimiter or ' ').join(column or '...' for column in self.columns)}`"


_FOUR_COLUMNS = (
    "four columns are ambiguous (a start and a count, a start and a stop, or a count and two labels): "
    "add a header, such as `path start_frame num_frames label`"
)
_USUAL = [
    ("path", "frames", "label"),
    ("path", "label", "split"),
    ("path", "split"),
    ("path", "label"),
]


def headerless_layouts() -> Iterator[Layout]:
    """Every layout worth trying, the more specific first."""
    for separator in (*DELIMITERS, None):
        yield Layout(("path", "serial", "frames", "label"), separator, fault=_FOUR_COLUMNS)
        yield from (Layout(columns, separator) for columns in _USUAL)
    yield Layout(("path",))
    yield from (Layout(("path",), separator) for separator in DELIMITERS)
    for separator in (*DELIMITERS, None):
        yield Layout(("serial", "label", "path"), separator)  # ARID
        yield Layout(("label", "path"), separator)


def _stretched(text: str, count: int, long: int) -> list[str] | None:
    """`count` cells, all of one word but the one at `long`."""
    *before, rest = text.split(maxsplit=long) or [""]
    words = [*before, *rest.rsplit(maxsplit=count - long - 1)]
    return words if len(words) == count else None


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

"""The lines of a list or class file."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from abg_fast.errors import InputError

MAX_TEXT_BYTES = 256 << 20  # Kinetics-700 in 100-character lines is a quarter of this
MAX_LINE_LENGTH = 32_768
HEADER_SEARCH = 10  # lines: a spreadsheet's title rows may come first
_OPEN_CELL = re.compile(r'(?:^|[,;\t|]) *"(?:[^"]|"")*$')


class Line(NamedTuple):
    number: int
    text: str


class Text(NamedTuple):
    path: Path
    lines: list[Line]
    is_json: bool = False
    """Its entries are then given as the lines of a table, whose header is number 0."""

    def place(self, number: int) -> str:
        """How a message about one line begins."""
        return f"{self.path} {'entry' if self.is_json else 'line'} {number}" if number else str(self.path)


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB, too large for a list or class file")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path} line {number} is not UTF-8 text: save a list or class file as UTF-8"
        ) from None


def lines_of(path: Path, text: str) -> list[Line]:
    """The lines that hold anything. A spreadsheet's row of empty cells is blank too."""
    lines = []
    numbered = enumerate(text.split("\n"), 1)
    for number, line in numbered:
        while line.count('"') % 2 and _OPEN_CELL.search(line):  # a cell with line ends in it
            if (more := next(numbered, None)) is None or len(line) > MAX_LINE_LENGTH:
                raise InputError(f"{path} line {number} opens a quote that is never closed")
            line += " " + more[1]
        if "\0" in line:
            raise InputError(f"{path} line {number} holds NUL bytes: save a list or class file as UTF-8")
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(f"{path} line {number} is over {MAX_LINE_LENGTH:,} characters long")
        if line.strip().strip(',;|\t "\x1a'):
            lines.append(Line(number, line))
    if not lines:
        raise InputError(f"{path} is empty")
    return lines


def evenly[T](values: list[T], count: int) -> list[T]:
    """At most `count` of the values, from the first to the last."""
    if len(values) <= count:
        return values
    return [values[position] for position in np.linspace(0, len(values) - 1, count, dtype=int)]

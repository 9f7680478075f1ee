"""The lines of a list or class file."""

from pathlib import Path
from typing import NamedTuple

from abg_fast.errors import InputError

MAX_TEXT_BYTES = 256 << 20  # Kinetics-700 in 100-character lines is a quarter of this
MAX_LINE_LENGTH = 32_768


class Line(NamedTuple):
    number: int
    text: str


def read_lines(path: Path) -> list[Line]:
    """The lines that hold anything. A spreadsheet's row of empty cells is blank too."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB, too large for a list or class file")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path} line {number} is not UTF-8 text: save a list or class file as UTF-8"
        ) from None
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        if "\0" in line:
            raise InputError(f"{path} line {number} holds NUL bytes: save a list or class file as UTF-8")
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(f"{path} line {number} is over {MAX_LINE_LENGTH:,} characters long")
        if line.strip().strip(',;\t "\x1a'):
            lines.append(Line(number, line))
    if not lines:
        raise InputError(f"{path} is empty")
    return lines

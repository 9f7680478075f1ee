"""Class files: `id name`, one name a line, a table under a header, or JSON."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from abg_fast.data.lists.columns import LABEL_HEADINGS, cells, heading, widest_cells
from abg_fast.data.lists.json_tables import class_records, read_table
from abg_fast.data.lists.lines import HEADER_SEARCH, Line, Text
from abg_fast.domains.names import NameIndex, whole_number
from abg_fast.domains.problems import Problems
from abg_fast.domains.values import MAX_CLASSES
from abg_fast.errors import InputError

_ID_THEN_NAME = re.compile(r'"?([0-9]{1,18})(?:\.0*)?[")]?[\s,;:|=]+(.+)')
_NAME_THEN_ID = re.compile(r'(.*[^\s,;:=])[\s,;:=]+"?[0-9]+"?')
_TITLE_WORDS = {"actions", "categories", "class", "classes", "labels", "list", "names"}
_HEADINGS = {*LABEL_HEADINGS, "id", "index", "number", "name", "names", "classnames"}
_NAME_HEADINGS = (
    "name", "classname", "labelname", "displayname", "key", "classkey", "label", "class", "action",
    "category",
)  # fmt: skip
_ID_HEADING = re.compile(r"(class|label|category|action|verb|noun)?(id|index|idx|number)")


@dataclass(frozen=True)
class ClassFile:
    path: Path
    names: tuple[str, ...]
    """In order of id. Names that share an id are one class, called "first+second"."""
    ids: tuple[int, ...] | None
    """None where the file holds names only."""
    index: NameIndex
    """From any name in the file to its position in `names`."""


class _Entry(NamedTuple):
    number: int
    id: int | None
    name: str


def read_class_file(path: Path) -> ClassFile:
    text = read_table(path, class_records)
    if len(text.lines) > MAX_CLASSES + 1:
        raise InputError(
            f"{path} has {len(text.lines):,} lines; at most {MAX_CLASSES:,} classes are supported"
        )
    problems = Problems()
    entries = _table_entries(text, problems)
    if entries is None:
        entries = _plain_entries(text, problems)
    groups = _group(text, entries, problems)
    problems.check()
    if not groups:
        raise InputError(f"{path} has a header but lists no classes")
    numbered = entries[0].id is not None
    names = tuple("+".join(group) for group in groups.values())
    aliases = [(position, name) for position, group in enumerate(groups.values()) for name in group]
    return ClassFile(
        path, names, tuple(groups) if numbered else None, NameIndex([*enumerate(names), *aliases])
    )


def _table_entries(text: Text, problems: Problems) -> list[_Entry] | None:
    """The rows under a header that says which column has the names; None without such a header."""
    top = text.lines[: 1 if text.is_json else HEADER_SEARCH]
    header = next(filter(None, (_as_header(text, line) for line in top)), None)
    if header is None:
        if text.is_json:
            raise InputError(f"{text.path}: expected names, names with ids, or objects with `name` and `id`")
        return None
    line, name_at, ids = header
    names, delimiter = widest_cells(line.text)
    entries = []
    for number, row in text.lines[top.index(line) + 1 :]:
        values = cells(row, delimiter) + [""] * len(names)
        if name_at == len(names) - 1 and any(values[len(names) :]):  # a name's commas lack their quotes
            values[name_at] = row.split(delimiter, name_at)[-1]
        class_id = whole_number(values[ids[0]]) if ids else None
        if not values[name_at] or (ids and (class_id is None or class_id < 0)):
            problems.add(f"{text.place(number)}: expected a whole number and a name, found {row.strip()!r}")
        else:
            entries.append(_Entry(number, class_id, values[name_at]))
    return entries


def _as_header(text: Text, line: Line) -> tuple[Line, int, list[int]] | None:
    """The line, its column of names and its column of ids, which only JSON may lack."""
    names, delimiter = widest_cells(line.text)
    headings = [heading(name) for name in names]
    ids = [at for at, name in enumerate(headings) if _ID_HEADING.fullmatch(name)]
    name_at = next((headings.index(name) for name in _NAME_HEADINGS if name in headings), None)
    is_table = len(ids) == 1 and delimiter in text.lines[-1].text
    return (line, name_at, ids) if name_at is not None and (is_table or (text.is_json and not ids)) else None


def _plain_entries(text: Text, problems: Problems) -> list[_Entry]:
    lines = [Line(number, line.strip().strip(",;").strip()) for number, line in text.lines]
    if len(lines) > 1 and (_is_header(lines[0].text) or _heads_ids(*lines[:2])):
        del lines[0]
    matches = [_ID_THEN_NAME.fullmatch(line.text) for line in lines]
    if 2 * sum(map(bool, matches)) <= len(lines):
        _refuse_title(text.path, lines)
        _refuse_trailing_ids(text.path, lines)
        return [_Entry(number, None, _unquoted(line)) for number, line in lines]
    entries = []
    for (number, line), match in zip(lines, matches, strict=True):
        if match:
            entries.append(_Entry(number, int(match[1]), _unquoted(match[2])))
        else:
            problems.add(f"{text.place(number)}: expected `id name` as on the other lines, found {line!r}")
    return entries


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name


def _group(text: Text, entries: list[_Entry], problems: Problems) -> dict[int, list[str]]:
    """The names of each id, in order of id."""
    groups: dict[int, list[str]] = defaultdict(list)
    seen: dict[str, tuple[int, int]] = {}
    for position, entry in enumerate(entries):
        class_id, name = position if entry.id is None else entry.id, " ".join(entry.name.split())
        if name not in seen:
            seen[name] = class_id, entry.number
            groups[class_id].append(name)
        elif seen[name][0] != class_id:
            first = text.place(seen[name][1]).removeprefix(f"{text.path} ")
            problems.add(f"{text.place(entry.number)}: {name} is already a class, on {first}")
    return dict(sorted(groups.items()))


def _is_header(text: str) -> bool:
    """`id,name` or `class name`, but not `action` or `target`, which alone may well be classes."""
    words = [heading(word) for word in re.split(r'[\s,;:"]+', text) if heading(word)]
    return _HEADINGS.issuperset(words) and words not in (["action"], ["target"], ["tag"], ["number"])


def _heads_ids(first: Line, second: Line) -> bool:
    """`id,gesture`, whatever the names are called."""
    names, _ = widest_cells(first.text)
    return len(names) == 2 and bool(
        _ID_HEADING.fullmatch(heading(names[0])) and _ID_THEN_NAME.match(second.text)
    )


def _refuse_title(path: Path, lines: list[Line]) -> None:
    """Among bare names, a title would be class 0 and shift all the others."""
    number, text = lines[0]
    gaps = [after.number - before.number for before, after in pairwise(lines)]
    set_apart = " " in text and len(gaps) > 1 and gaps[0] > max(gaps[1:])
    words, longest = text.lower().split(), max((len(line.text.split()) for line in lines[1:]), default=0)
    worded = len(words) > max(longest + 1, 2) or (len(words) > longest and not _TITLE_WORDS.isdisjoint(words))
    if set_apart or worded or text.startswith("# ") or text.endswith(":"):
        raise InputError(f"{path} line {number}: {text!r} looks like a title; remove it, or write `id name`")


def _refuse_trailing_ids(path: Path, lines: list[Line]) -> None:
    """Read as names, `walk 1` and `run 0` would take each other's labels. `camera 1`, `camera 2` is fine."""
    stems = [match[1] for line in lines if (match := _NAME_THEN_ID.fullmatch(line.text))]
    if len(stems) == len(lines) == len(set(stems)) > 1 and whole_number(stems[0]) is None:
        raise InputError(
            f"{path} line {lines[0].number}: {lines[0].text!r} looks like `name id`; put the id first"
        )

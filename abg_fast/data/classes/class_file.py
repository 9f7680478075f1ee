"""Class files: `id name`, or one name a line."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from abg_fast.data.lists.columns import LABEL_HEADINGS, heading
from abg_fast.data.lists.lines import Line, read_lines
from abg_fast.domains.names import NameIndex, whole_number
from abg_fast.domains.problems import Problems
from abg_fast.domains.values import MAX_CLASSES
from abg_fast.errors import InputError

_ID_THEN_NAME = re.compile(r'"?([0-9]{1,18})(?:\.0*)?"?[\s,;:]+(.+)')
_NAME_THEN_ID = re.compile(r'(.*[^\s,;:])[\s,;:]+"?[0-9]+"?')
_TITLE_WORDS = {"actions", "categories", "class", "classes", "labels", "list", "names"}
_HEADINGS = {*LABEL_HEADINGS, "id", "index", "number", "name", "names", "classnames"}


@dataclass(frozen=True)
class ClassFile:
    path: Path
    names: tuple[str, ...]
    """In order of id. Names that share an id are one class, called "first+second"."""
    ids: tuple[int, ...] | None
    """None where the file holds names only."""
    index: NameIndex
    """From any name in the file to its position in `names`."""


def read_class_file(path: Path) -> ClassFile:
    lines = [Line(number, text.strip().strip(",;").strip()) for number, text in read_lines(path)]
    if len(lines) > MAX_CLASSES:
        raise InputError(f"{path} has {len(lines):,} lines; at most {MAX_CLASSES:,} classes are supported")
    if len(lines) > 1 and _is_header(lines[0].text):
        del lines[0]
    numbered = 2 * sum(bool(_ID_THEN_NAME.fullmatch(line.text)) for line in lines) > len(lines)
    if not numbered:
        _refuse_title(path, lines)
        _refuse_trailing_ids(path, lines)
    groups = _group(path, lines, numbered)
    names = tuple("+".join(group) for group in groups.values())
    aliases = [(position, name) for position, group in enumerate(groups.values()) for name in group]
    return ClassFile(
        path, names, tuple(groups) if numbered else None, NameIndex([*enumerate(names), *aliases])
    )


def _group(path: Path, lines: list[Line], numbered: bool) -> dict[int, list[str]]:
    """The names of each id, in order of id."""
    groups: dict[int, list[str]] = defaultdict(list)
    seen: dict[str, tuple[int, int]] = {}
    problems = Problems()
    for position, (number, text) in enumerate(lines):
        class_id, name = position, text
        if numbered:
            if not (match := _ID_THEN_NAME.fullmatch(text)):
                problems.add(
                    f"{path} line {number}: expected `id name` as on the other lines, found {text!r}"
                )
                continue
            class_id, name = int(match[1]), match[2]
        if len(name) > 2 and name[0] == name[-1] == '"':
            name = name[1:-1].replace('""', '"')
        name = " ".join(name.split())
        if name not in seen:
            seen[name] = class_id, number
            groups[class_id].append(name)
        elif seen[name][0] != class_id:
            problems.add(f"{path} line {number}: {name} is already a class, on line {seen[name][1]}")
    problems.check()
    return dict(sorted(groups.items()))


def _is_header(text: str) -> bool:
    """`id,name` or `class name`, but not `action` or `target`, which alone may well be classes."""
    words = [heading(word) for word in re.split(r'[\s,;:"]+', text) if heading(word)]
    return _HEADINGS.issuperset(words) and words not in (["action"], ["target"], ["tag"], ["number"])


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

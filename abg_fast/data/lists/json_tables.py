"""Lists and class files in JSON, turned into tables so that one set of rules reads both."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from abg_fast.data.lists.columns import ID_HEADINGS, PATH_HEADINGS, heading
from abg_fast.data.lists.lines import MAX_LINE_LENGTH, Line, Text, lines_of, read_text
from abg_fast.data.lists.splits import is_split
from abg_fast.errors import InputError

MAX_FIELDS = 256
Record = dict[str, Any]
# A list as Python prints it is meant as JSON too, and must not be read as lines.
_BEGINS_AS_JSON = re.compile(r"""\s*(\{\s*"|\[\s*["{\[]|\[\s*'[^']*'\s*,)""")
_WRAPPERS = ("database", "id2label", "annotations", "videos", "data", "classes", "labels", "categories")


def read_table(path: Path, records: Callable[[Any], Iterator[Record]]) -> Text:
    """The lines of a text file, or of the `records` of a JSON file."""
    text = read_text(path)
    if path.suffix.lower() not in (".json", ".jsonl") and not _BEGINS_AS_JSON.match(text):
        return Text(path, lines_of(path, text))
    try:
        rows = list(records(_unwrapped(_parse(text))))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} line {error.lineno} is not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    fields = list(dict.fromkeys(field for row in rows for field in row))
    if not 0 < len(fields) <= MAX_FIELDS:
        raise InputError(f"{path} has {len(fields):,} fields: expected entries that share a few")
    table: list[list[Any]] = [fields, *([row.get(field) for field in fields] for row in rows)]
    return Text(path, [Line(number, _line(values)) for number, values in enumerate(table)], is_json=True)


def video_records(value: Any) -> Iterator[Record]:
    """From a list of paths, pairs or objects, or from an object that maps ids to labels or to objects."""
    if isinstance(value, dict):
        field = "split" if all(is_split(str(entry)) for entry in value.values()) else "label"
        value = [
            {"id": key, **entry} if isinstance(entry, dict) else {"id": key, field: entry}
            for key, entry in value.items()
        ]
    for entry in value:
        if isinstance(entry, list) and len(entry) == 2:
            entry = {"path": entry[0], "label": entry[1]}
        record = dict(entry) if isinstance(entry, dict) else {"path": entry}
        # Kinetics nests one label and segment under `annotations`, and ActivityNet a list of them.
        notes = record.pop("annotations", None) or {}
        for note in notes if isinstance(notes, list) else [notes]:
            fields = record | (note if isinstance(note, dict) else {"annotations": note})
            yield _with_bounds(_flattened(fields))


def class_records(value: Any) -> Iterator[Record]:
    """From a list of names or of objects, or from an object of name and id, either way round."""
    if isinstance(value, dict):
        ids_last = all(str(entry).isdigit() for entry in value.values())
        for key, entry in value.items():
            yield {"id": entry, "name": key} if ids_last else {"id": key, "name": _name(entry)}
    else:
        yield from (entry if isinstance(entry, dict) else {"name": _name(entry)} for entry in value)


def _name(entry: Any) -> Any:
    """Diving48 names a class by a list of its parts."""
    return " ".join(map(str, entry)) if isinstance(entry, list) else entry


def _flattened(record: Record) -> Record:
    """An object within an entry gives columns too: `start` within `clip` is `clip_start`."""
    flat: Record = {}
    for key, value in record.items():
        flat |= {f"{key}_{name}": value[name] for name in value} if isinstance(value, dict) else {key: value}
    return flat


def _with_bounds(record: Record) -> Record:
    if isinstance(bounds := record.get("segment"), list) and len(bounds) == 2:
        record["start_time"], record["end_time"] = record.pop("segment")
    return record


def _parse(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    values = []  # JSON Lines
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values += [json.loads(line, object_pairs_hook=_without_repeats)] if line.strip() else []
        except json.JSONDecodeError as error:
            error.lineno = number
            raise
    return values


def _without_repeats(pairs: list[tuple[str, Any]]) -> Record:
    if len(record := dict(pairs)) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise InputError(f"the key {key} occurs twice in one object")
    return record


def _unwrapped(value: Any) -> Any:
    if not isinstance(value, dict | list):
        raise InputError("expected a JSON list or object")
    if isinstance(value, list):
        return value
    inner = [key for key in _WRAPPERS if isinstance(value.get(key), dict | list)]
    if len(inner) > 1:
        raise InputError(
            f"it holds both {inner[0]} and {inner[1]}: save the one to read as a file of its own"
        )
    if inner:
        return value[inner[0]]
    if _is_by_column(value):
        rows = next(iter(value.values()))
        return [{name: column[row] for name, column in value.items()} for row in rows]
    if value and all(_is_split_of_entries(key, entries) for key, entries in value.items()):
        return [
            {"split": key, **record} for key, entries in value.items() for record in video_records(entries)
        ]
    return value


def _is_by_column(value: Record) -> bool:
    """As pandas saves a table: an object for each column, from row numbers to cells."""
    if not any(heading(key) in (*PATH_HEADINGS, *ID_HEADINGS) for key in value):
        return False
    first = next(iter(value.values()))
    alike = all(isinstance(column, dict) and column.keys() == first.keys() for column in value.values())
    return alike and all(map(str.isdecimal, first))


def _is_split_of_entries(key: str, entries: Any) -> bool:
    """As against an id with its list of labels."""
    return isinstance(entries, list) and (is_split(key) or any(isinstance(entry, dict) for entry in entries))


def _line(values: list[Any]) -> str:
    """A comma ends each cell, so that a table of one column is still known for a table."""
    line = io.StringIO()
    values = [value[0] if isinstance(value, list) and len(value) == 1 else value for value in values]
    texts = ["" if value is None else str(value)[:MAX_LINE_LENGTH] for value in values]
    csv.writer(line).writerow([*texts, ""])
    return line.getvalue().removesuffix("\r\n")

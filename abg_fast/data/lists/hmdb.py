"""HMDB51's split files: one a class and fold, in which the number after each video is its split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from abg_fast.data.items import visible
from abg_fast.data.lists.layouts import Placed, Row
from abg_fast.data.lists.lines import lines_of, read_text
from abg_fast.domains.names import natural_key
from abg_fast.domains.problems import Problems
from abg_fast.errors import InputError

_SPLITS = {"1": "train", "2": "test", "0": "unused"}
_FILE = re.compile(r"(.+)_test_split([1-3])\.(txt|csv|tsv)", re.IGNORECASE)
_LINE = re.compile(r'"?([^/\\]+\.[a-z][a-z0-9]{1,3})"?[\s,;|]+"?([012])(?:\.0*)?"?[,;|]*', re.IGNORECASE)
# A clip's name ends in its class, then tags for body parts, camera motion and the number of people.
_TAGGED = re.compile(r"_([a-z]+)_[fuhl]_[cn]m_np[0-9]", re.IGNORECASE)


def split_files(path: Path) -> list[Path]:
    """`path` if it is a split file, those in it if it is a folder, else none."""
    files = [Path(entry.path) for entry in visible(path)] if path.is_dir() else [path]
    named = sorted((file for file in files if _FILE.fullmatch(file.name)), key=lambda f: natural_key(f.name))
    return named if any(map(_holds_flags, named)) else []


def _holds_flags(file: Path) -> bool:
    """`ucf101_test_split1.txt` is named alike, but has labels."""
    lines = [_LINE.fullmatch(text.strip()) for _, text in lines_of(file, read_text(file))]
    flags = [line[2] for line in lines if line]
    return 2 * len(flags) > len(lines) and {"1", "2"} <= set(flags)


def read_split_files(files: Sequence[Path]) -> list[Placed]:
    """With several folds, the splits are called train1, test1 and so on."""
    names = [match for file in files if (match := _FILE.fullmatch(file.name))]
    several = len({name[2] for name in names}) > 1
    rows, problems = [], Problems()
    for file, name in zip(files, names, strict=True):
        for number, text in lines_of(file, read_text(file)):
            if line := _LINE.fullmatch(text.strip()):
                split = _SPLITS[line[2]] + (name[2] if several else "")
                rows.append((f"{file} line {number}", Row(line[1], label=name[1], split=split)))
            else:
                problems.add(f"{file} line {number}: expected a video and 0, 1 or 2, found {text.strip()!r}")
    problems.check()
    return rows


def with_flags_as_splits(path: Path, rows: list[Placed]) -> list[Placed]:
    """Split files joined into one list look like three classes, but each named class has both flags."""
    if not all(row.label in _SPLITS for _, row in rows):
        return rows
    videos = [PurePosixPath(row.path.replace("\\", "/")) for _, row in rows]
    named = [_class_in_name(video) for video in videos]
    flags = defaultdict(set)
    for name, (_, row) in zip(named, rows, strict=True):
        flags[name].add(row.label)
    if 2 * named.count(None) >= len(rows) or not all(flags[name] >= {"1", "2"} for name in flags if name):
        return rows
    if any(name not in (None, video.parent.name) for name, video in zip(named, videos, strict=True)):
        raise InputError(
            f"{path}: its numbers look like HMDB51's split flags, not classes: give the folder of "
            "CLASS_test_split1.txt files instead, or add --labels-from list if they are classes"
        )
    return [
        (place, row._replace(label=video.parent.name, split=_SPLITS[row.label or ""]))
        for video, (place, row) in zip(videos, rows, strict=True)
    ]


def _class_in_name(video: PurePosixPath) -> str | None:
    """Its folder's name if its own name has that too, else the word before its tags."""
    if video.parent.name and f"_{video.parent.name}" in video.stem:
        return video.parent.name
    return tagged[1] if (tagged := _TAGGED.search(video.name)) else None

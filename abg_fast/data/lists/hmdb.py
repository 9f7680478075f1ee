"""HMDB51's split files: one a class and fold, in which the number after each video is its split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from abg_fast.data.items import visible
from abg_fast.data.lists.layouts import Row
from abg_fast.data.lists.lines import lines_of, read_text
from abg_fast.domains.names import natural_key
from abg_fast.domains.problems import Problems
from abg_fast.errors import InputError

_SPLITS = {"1": "train", "2": "test", "0": "unused"}
_FILE = re.compile(r"(.+)_test_split([1-3])\.(txt|csv|tsv)", re.IGNORECASE)
_LINE = re.compile(r'\s*"?(.*?[^\s,;|"])"?[\s,;|]+"?([012])(?:\.0*)?"?[\s,;|]*')
# A clip's name ends in its class, then tags for body parts, camera motion and the number of people.
_TAGGED = re.compile(r"_([a-z]+)_[fuhl]_[cn]m_np[0-9]", re.IGNORECASE)


def split_files(path: Path) -> list[Path]:
    """`path` if it is a split file, those in it if it is a folder, else none."""
    files = [Path(entry.path) for entry in visible(path)] if path.is_dir() else [path]
    return sorted((file for file in files if _FILE.fullmatch(file.name)), key=lambda f: natural_key(f.name))


def read_split_files(files: Sequence[Path], problems: Problems) -> list[tuple[str, Row]]:
    """Each row after its place. With several folds, splits are called train1, test1 and so on."""
    names = [match for file in files if (match := _FILE.fullmatch(file.name))]
    several = len({name[2] for name in names}) > 1
    rows = []
    for file, name in zip(files, names, strict=True):
        for number, text in lines_of(file, read_text(file)):
            if line := _LINE.fullmatch(text):
                split = _SPLITS[line[2]] + (name[2] if several else "")
                rows.append((f"{file} line {number}", Row(line[1], label=name[1], split=split)))
            else:
                problems.add(f"{file} line {number}: expected a video and 0, 1 or 2, found {text.strip()!r}")
    return rows


def with_flags_as_splits(path: Path, rows: list[tuple[str, Row]]) -> list[tuple[str, Row]]:
    """Split files that were joined into one list look like three classes, but for the videos' names."""
    if not all(row.label in _SPLITS for _, row in rows):
        return rows
    videos = [PurePosixPath(row.path.replace("\\", "/")) for _, row in rows]
    in_folders = [
        bool(video.parent.name) and f"_{video.parent.name}".lower() in video.stem.lower() for video in videos
    ]
    flags = defaultdict(set)
    for video, in_folder, (_, row) in zip(videos, in_folders, rows, strict=True):
        if in_folder or (tagged := _TAGGED.search(video.name)):
            flags[video.parent.name if in_folder else tagged[1]].add(row.label)  # type: ignore[index]
    if not flags or not all(seen >= {"1", "2"} for seen in flags.values()):
        return rows
    if 2 * sum(in_folders) <= len(rows) or not all(video.parent.name for video in videos):
        raise InputError(
            f"{path}: its numbers look like HMDB51's split flags, not classes: give the folder of "
            "CLASS_test_split1.txt files instead, or add --labels-from list if they are classes"
        )
    return [
        (place, row._replace(label=video.parent.name, split=_SPLITS[row.label or ""]))
        for video, (place, row) in zip(videos, rows, strict=True)
    ]

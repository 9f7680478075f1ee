"""Finding the videos in a folder: flat or by class, and perhaps by split above that."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from abg_fast.data.items import (
    FILE_SUFFIXES,
    IMAGE_SUFFIXES,
    Listing,
    find_item,
    frame_names,
    visible,
)
from abg_fast.data.lists.feature_folders import holds_frames, refuse_other_arrays
from abg_fast.data.lists.splits import SplitChoice, split_folders
from abg_fast.data.progress import shown
from abg_fast.data.video.probing import holds_video
from abg_fast.domains.names import natural_key, number_names
from abg_fast.domains.problems import Problems, some
from abg_fast.errors import InputError

_LITTER = ("thumbs.db", "desktop.ini")
TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".list", ".lst")
_NEVER_VIDEO = (*TEXT_SUFFIXES, *IMAGE_SUFFIXES, ".t7", ".npz", ".pack", ".md", ".xml", ".wav")


class _Found(NamedTuple):
    top: Path
    """The folder that holds the classes."""
    parts: tuple[str, ...]
    holds: Literal["file", "frames", "nothing", "other"]
    """`nothing` is a folder without videos or frames, and `other` a file that is no video."""

    @property
    def path(self) -> Path:
        return self.top.joinpath(*self.parts)


def scan_folder(top: Path, rows: str | None, choice: SplitChoice, problems: Problems) -> Listing:
    origin, found = _walk_splits(top, rows, choice)
    videos = _videos(top, found)
    items, classes = [], []
    for video in shown(videos, f"Checking {origin}"):
        with problems.catching(str(path := video.path)):
            name = "/".join(path.parts[len(top.parts) :]) or top.resolve().name
            items.append(find_item(name, path, str(path)))
            classes.append(video.parts[0] if len(video.parts) == 2 else None)
    unused = set(found).difference(videos)
    empty = {entry for entry in unused if entry.holds == "nothing" and len(entry.parts) == 1 and any(classes)}
    passed = [str(entry.path.relative_to(top)) for entry in found if entry in unused and entry not in empty]
    labels = by_class(classes, [entry.parts[0] for entry in empty])
    return Listing(origin, items, *labels, passed_over(origin, passed))


def by_class(
    classes: list[str | None], empty: Sequence[str] = ()
) -> tuple[np.ndarray | None, tuple[str, ...] | None]:
    return number_names(classes, empty) if any(classes) else (None, None)


def passed_over(origin: str, names: Sequence[str]) -> tuple[str, ...]:
    if not names:
        return ()
    note = f"{origin}: passed over what is not video: {some(names, 5)}"
    if lists := [name for name in names if name.lower().endswith(TEXT_SUFFIXES)]:
        note += f". If {lists[0]} lists the videos, give it in place of the folder"
    return (note,)


def _walk_splits(top: Path, rows: str | None, choice: SplitChoice) -> tuple[str, list[_Found]]:
    entries = sorted(visible(top), key=lambda entry: natural_key(entry.name))
    splits = split_folders(entry.name for entry in entries if entry.is_dir())
    if not splits:
        return str(top), list(_walk(top, (), rows))
    origin, chosen = choice.choose(str(top), splits)
    others = [entry for entry in entries if entry.name not in splits]
    if stray := next((entry.name for entry in others if not entry.is_dir() and _is_video(entry)), None):
        raise InputError(f"{top / stray} is in no split: move it into one of {some(splits)}")
    found = [_Found(top, (entry.name,), "other") for entry in others]
    return origin, found + [entry for position in chosen for entry in _walk(top / splits[position], (), rows)]


def _videos(top: Path, found: list[_Found]) -> list[_Found]:
    files = [entry for entry in found if entry.holds == "file"]
    folders = [entry for entry in found if entry.holds == "frames"]
    if files and folders:
        raise InputError(
            f"{top} holds both files ({'/'.join(files[0].parts)}) and folders of frames "
            f"({'/'.join(folders[0].parts)}): move one kind out, or list the videos in a text file"
        )
    if not files and not folders:
        others = [entry.path.name for entry in found if entry.holds == "other"]
        raise InputError(
            f"{top} holds no videos{f', only {some(others, 3)}' if others else ''}: expected "
            "video, .npy or .pt files, or folders of images or .t7 files, "
            "directly inside it or in class folders"
        )
    # An empty folder among folders of frames is a video that lost its frames.
    depths = {len(entry.parts) for entry in folders}
    return files or [entry for entry in found if entry.holds != "other" and len(entry.parts) in depths]


def _walk(top: Path, parts: tuple[str, ...], rows: str | None) -> Iterator[_Found]:
    here = top.joinpath(*parts)
    entries = [entry for entry in visible(here) if entry.name.lower() not in _LITTER]
    folders = {entry.name for entry in entries if entry.is_dir()}
    files = {entry.name for entry in entries if entry.name not in folders and _is_video(entry)}
    if not folders and holds_frames(here, files, rows):
        files = set()
    refuse_other_arrays(here, files)
    if len(parts) == 2 and (files or (folders and not frame_names(entries))):
        raise InputError(
            f"{here / min(files or folders)} lies too deep to tell its class: give a folder "
            f"that holds the class folders, such as {top / parts[0]}, or list the videos in a text file"
        )
    frames: set[str] = set()
    if len(parts) == 2 or not (files or folders):
        frames, folders = set(frame_names(entries)), set()
        yield _Found(top, parts, "frames" if frames else "nothing")
    for name in sorted({entry.name for entry in entries} - frames, key=natural_key):
        if name in folders:
            yield from _walk(top, (*parts, name), rows)
        elif name in files or not name.startswith("flow_"):  # optical flow, beside the frames
            yield _Found(top, (*parts, name), "file" if name in files else "other")


def _is_video(entry: os.DirEntry[str]) -> bool:
    name = entry.name.lower()
    if name.endswith(FILE_SUFFIXES):
        return True
    return not name.endswith(_NEVER_VIDEO) and entry.is_file() and holds_video(Path(entry.path))

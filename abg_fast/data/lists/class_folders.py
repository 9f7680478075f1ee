"""Finding the videos in a folder: flat, or in one folder for each class."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from abg_fast.data.items import FILE_SUFFIXES, Listing, find_item, frame_names, visible
from abg_fast.domains.names import natural_key, number_names
from abg_fast.domains.problems import Problems
from abg_fast.errors import InputError


class _Found(NamedTuple):
    parts: tuple[str, ...]
    """The path from the top folder."""
    holds: str
    """One of "file", "frames", or "nothing" for a folder with neither."""


def scan_folder(top: Path, problems: Problems) -> Listing:
    found = list(_walk(top, ()))
    if any(entry.holds == "file" for entry in found):
        videos = [entry.parts for entry in found if entry.holds == "file"]
        spare = [entry.parts for entry in found if entry.holds == "frames"]
        if spare:
            raise InputError(
                f"{top} holds both files ({'/'.join(videos[0])}) and folders of frames "
                f"({'/'.join(spare[0])}): move one kind out, or list the videos in a text file"
            )
    else:
        # An empty folder among folders of frames is a video that lost its frames.
        depths = {len(entry.parts) for entry in found if entry.holds == "frames"}
        videos = [entry.parts for entry in found if len(entry.parts) in depths]
    if not videos:
        raise InputError(
            f"{top} holds no videos: expected {' '.join(FILE_SUFFIXES)} files, or folders of images or "
            ".t7 files, directly inside it or in class folders"
        )
    items, classes = [], []
    for parts in videos:
        path = top.joinpath(*parts)
        with problems.catching(str(path)):
            items.append(find_item("/".join(parts) or top.resolve().name, path, str(path)))
            classes.append(parts[0] if len(parts) == 2 else None)
    if not any(classes):
        return Listing(str(top), items)
    empty = [entry.parts[0] for entry in found if entry.holds == "nothing" and len(entry.parts) == 1]
    return Listing(str(top), items, *number_names(classes, unused=empty))


def _walk(top: Path, parts: tuple[str, ...]) -> Iterator[_Found]:
    entries = visible(top.joinpath(*parts))
    folders = {entry.name for entry in entries if entry.is_dir()}
    files = {entry.name for entry in entries if entry.name.lower().endswith(FILE_SUFFIXES)} - folders
    if len(parts) == 2 and (files or (folders and not frame_names(entries))):
        raise InputError(
            f"{top.joinpath(*parts, min(files or folders))} lies too deep to tell its class: give a folder "
            f"that holds the class folders, such as {top / parts[0]}, or list the videos in a text file"
        )
    if len(parts) == 2 or not (files or folders):
        yield _Found(parts, "frames" if frame_names(entries) else "nothing")
        return
    for name in sorted(files | folders, key=natural_key):
        if name in files:
            yield _Found((*parts, name), "file")
        else:
            yield from _walk(top, (*parts, name))

"""Looking names up in folders, or in the groups of an HDF5 file. Each folder is listed at most once.

A name as written always wins. Failing that, letter case and the encoding of accents do not count,
since lists travel between systems that differ in both.
"""

import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from abg_fast.data.items import (
    FILE_SUFFIXES,
    Item,
    Kind,
    Segment,
    file_kind,
    find_item,
    frames_in,
    member_item,
)
from abg_fast.data.stored.hdf5 import video_members

_SUFFIXES = frozenset(FILE_SUFFIXES)


class Tree(ABC):
    def __init__(self) -> None:
        self._inner = cache(self._find_inner)
        self._index = cache(self._make_index)

    @abstractmethod
    def is_video_file(self, path: str) -> bool: ...

    @abstractmethod
    def item(
        self, video_id: str, path: str, where: str, listed: int | None, segment: Segment | None
    ) -> Item: ...

    @abstractmethod
    def _exists(self, path: str) -> bool: ...

    @abstractmethod
    def _names(self, folder: str) -> list[str]: ...

    def folder(self, top: str, parts: Iterable[str], loose: bool = False) -> str | None:
        """With `loose`, for a class's folder, spaces and punctuation do not count either."""
        for part in parts:
            if (inner := self._inner(top, part, _letters if loose else _key)) is None:
                return None
            top = inner
        return top

    def videos(self, folder: str, name: str) -> tuple[str, ...]:
        """What `name` may stand for: it may lack its suffix, or have that of the video it was made from."""
        if self._exists(path := _join(folder, name)):
            return (path,)
        index = self._index(folder, _key)
        names = index.get(_key(name)) or index.get(_key(_stem(name)), [])
        exact = [found for found in names if _stem(found) == name]
        return tuple(_join(folder, found) for found in sorted(exact or names))

    def _find_inner(self, top: str, part: str, key: Callable[[str], str]) -> str | None:
        if self._exists(path := _join(top, part)):
            return path
        names = self._index(top, key).get(key(part), [])
        return _join(top, names[0]) if len(names) == 1 else None

    def _make_index(self, folder: str, key: Callable[[str], str]) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self._names(folder):
            for form in {key(name), key(_stem(name))}:
                index[form].append(name)
        return index


class Disk(Tree):
    def __init__(self) -> None:
        super().__init__()
        self._frames_in = cache(frames_in)  # a long video's hundreds of segments would each sort its frames

    def is_video_file(self, path: str) -> bool:
        return file_kind(path) is Kind.VIDEO and not os.path.isdir(path)  # noqa: PTH112

    def item(self, video_id: str, path: str, where: str, listed: int | None, segment: Segment | None) -> Item:
        return find_item(
            video_id, Path(path), where, listed, segment, self._frames_in if segment else frames_in
        )

    def _exists(self, path: str) -> bool:
        return os.path.exists(path)  # noqa: PTH110  (unlike Path.exists, it says no to a name too long)

    def _names(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder)  # noqa: PTH208
        except OSError:
            return []


class Hdf5Tree(Tree):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._members = {
            "/".join((str(path), *video.parts)): video.dataset for video in video_members(path)[0]
        }
        self._children: dict[str, set[str]] = defaultdict(set)
        for member in self._members:
            while member != str(path):
                member, name = member.rsplit("/", 1)
                self._children[member].add(name)

    def videos(self, folder: str, name: str) -> tuple[str, ...]:
        return tuple(path for path in super().videos(folder, name) if path in self._members)

    def is_video_file(self, path: str) -> bool:
        return False

    def item(self, video_id: str, path: str, where: str, listed: int | None, segment: Segment | None) -> Item:
        return member_item(video_id, self._path, self._members[path], where, listed, segment)

    def _exists(self, path: str) -> bool:
        return path in self._members or path in self._children

    def _names(self, folder: str) -> list[str]:
        return list(self._children.get(folder, ()))


def _join(folder: str, name: str) -> str:
    """As strings, because half a million Paths are slow."""
    return name if folder == "." or name == "/" else f"{folder.rstrip('/')}/{name}"


def _stem(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if stem and f"{dot}{suffix}".lower() in _SUFFIXES else name


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", _key(name)) or name

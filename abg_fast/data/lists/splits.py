"""Choosing among the splits of an input, which are never merged unasked."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from abg_fast.data.lists.columns import words_of
from abg_fast.domains.names import loosely
from abg_fast.domains.problems import some
from abg_fast.errors import InputError

_SYNONYMS = {"training": "train", "validation": "val", "valid": "val", "validate": "val", "testing": "test"}
_USUAL = {"train", "val", "test", "dev", "eval", "trainval", "unused", "source", "target"}
_SPARE_WORD = re.compile(r"[ _-]?(set|data|videos)$")
_MOST_SPLITS = 8  # a column of captions may speak of trains and tests too


def is_split(text: str) -> bool:
    """Whether this is a word that splits usually go by."""
    return _plain(text) in _USUAL


def are_splits(cells: Iterable[str]) -> bool:
    """Whether these are a column of splits: all usual ones, or a few such as `Training` and `PublicTest`."""
    names = set(cells) - {""}
    if all(map(is_split, names)):
        return bool(names)
    return len(names) <= _MOST_SPLITS and _train_and_other(word for name in names for word in words_of(name))


def split_folders(names: Iterable[str]) -> list[str]:
    """Those of a folder's folders that are splits. One `train` among others is more likely a class."""
    splits = {name: is_split(name) for name in names}
    if all(splits.values()) or _train_and_other(splits):
        return [name for name, split in splits.items() if split]
    return []


def refuse_splits_as_videos(origin: object, names: Sequence[str]) -> None:
    """Arrays called `train` and `test` would each pass for the frames of one video."""
    if len(names) > 1 and all(map(is_split, names)):
        raise InputError(
            f"{origin}: {some(names)} look like whole splits, not videos: save each as an .npz of "
            "`features` and `labels`"
        )


def _train_and_other(names: Iterable[str]) -> bool:
    plain = set(map(_plain, names))
    return "train" in plain and not plain.isdisjoint(("val", "test"))


@dataclass
class SplitChoice:
    """What one flag asks for, and how much of that its inputs have had."""

    wanted: str | None = None
    flag: str = "--split"
    _met: set[str] = field(default_factory=set)

    def choose(self, origin: str, splits: Sequence[str]) -> tuple[str, list[int]]:
        """Given each video's split: what to call the chosen part, and the positions of its videos."""
        names = {text: _plain(text) for text in set(splits)}
        counts = Counter(names[text] for text in splits)
        chosen = [name for name in counts if not self.wanted or name in self._names]
        counted = len(counts) < len(splits)
        choices = some(f"{name} ({count:,})" if counted else name for name, count in counts.items())
        if len(chosen) > 1 and not self.wanted:
            raise InputError(
                f"{origin} holds the splits {choices}: choose with {self.flag}, one or several with commas"
            )
        aside = ", or --target-split if this is the target" if self._met else ""  # an earlier input has it
        self._met.update(chosen or self._names)
        if not chosen:
            raise InputError(f"{origin} has no split {self.wanted}: give {self.flag} one of {choices}{aside}")
        part = origin if len(chosen) == len(counts) else f"{origin} ({','.join(chosen)})"
        return part, [position for position, text in enumerate(splits) if names[text] in chosen]

    def unmet(self) -> list[str]:
        """A line for each split that was asked for and that no input has."""
        names = [name for name in self._names if name not in self._met]
        return [f"{self.flag} {self.wanted}: no input has a split called {name}" for name in names]

    @property
    def _names(self) -> list[str]:
        return [_plain(name) for name in self.wanted.split(",")] if self.wanted else []


def _plain(text: str) -> str:
    """`Training_Set` is `train`."""
    name = loosely(text)
    stem = _SPARE_WORD.sub("", name)
    usual = _SYNONYMS.get(stem, stem)
    return usual if usual in _USUAL else name or "none"

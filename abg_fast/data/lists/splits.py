"""Choosing among the splits of an input, which are never merged unasked."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from abg_fast.domains.names import loosely
from abg_fast.domains.problems import some
from abg_fast.errors import InputError

_SYNONYMS = {"training": "train", "validation": "val", "valid": "val", "validate": "val", "testing": "test"}
_USUAL = {"train", "val", "test", "dev", "eval", "trainval", "unused", "source", "target"}


def is_split(text: str) -> bool:
    """Whether this is a word that splits usually go by."""
    return _plain(text) in _USUAL


def split_folders(names: Iterable[str]) -> list[str]:
    """Those of a folder's folders that are splits. One `train` among others is more likely a class."""
    splits = {name: is_split(name) for name in names}
    plain = {_plain(name) for name in splits}
    if all(splits.values()) or ("train" in plain and plain & {"val", "test"}):
        return [name for name, split in splits.items() if split]
    return []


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
            raise InputError(f"{origin} holds the splits {choices}: choose with {self.flag}")
        self._met.update(chosen or self._names)
        if not chosen:
            raise InputError(f"{origin} has no split {self.wanted}: give {self.flag} one of {choices}")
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
    name = loosely(text)
    return _SYNONYMS.get(name, name) or "none"

"""Comparing and ordering the names of classes and files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(\.[0-9]*([eE][+-]?[0-9]{1,2})?)?")


def whole_number(text: str) -> int | None:
    """The value of "3", also as pandas ("3.0") and np.savetxt ("3.0e+00") write it."""
    if len(text) <= 18 and text.isascii() and text.isdigit():
        return int(text)
    return int(value) if _WHOLE_NUMBER.fullmatch(text) and (value := Decimal(text)) == int(value) else None


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts 2.jpg before 10.jpg."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name


def number_names(
    names: Sequence[str | None], unused: Iterable[str] = ()
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each video's class name -> labels, and the sorted names that they index."""
    ordered = tuple(sorted({name for name in names if name is not None}.union(unused), key=natural_key))
    numbers = {name: number for number, name in enumerate(ordered)}
    return np.array([-1 if name is None else numbers[name] for name in names], dtype=np.int64), ordered


class NameIndex:
    """Finds a class by name. Case, spacing and the encoding of accents count only to break a tie."""

    def __init__(self, names: Iterable[tuple[int, str]]) -> None:
        self._exact: dict[str, int] = {}
        self._loose: dict[str, set[int]] = defaultdict(set)
        for number, name in names:
            self._exact[name] = number
            self._loose[loosely(name)].add(number)

    def find(self, name: str) -> int | None:
        if name in self._exact:
            return self._exact[name]
        numbers = self._loose.get(loosely(name), set())
        return next(iter(numbers)) if len(numbers) == 1 else None


def loosely(name: str) -> str:
    """A name without its case, spacing or choice of Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())

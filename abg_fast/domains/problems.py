"""Gathering everything that is wrong with the inputs, to report it in one message."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from abg_fast.errors import InputError

SHOWN_PER_INPUT = 50


class Problems:
    """The faults found so far, each a line that says where and why."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self.lines = list(lines)
        self._advice: list[str] = []

    def __bool__(self) -> bool:
        return bool(self.lines)

    def add(self, line: str) -> None:
        self.lines.append(line)

    def advise(self, line: str) -> None:
        """A last line, which is shown however many faults come before it."""
        self._advice.append(line)

    @contextmanager
    def catching(self, where: str = "") -> Iterator[None]:
        """Note a failure of the block and carry on after it."""
        try:
            yield
        except (InputError, OSError) as error:
            self.add(f"{where}: {cause(error)}" if where else cause(error))

    def summary(self) -> str:
        hidden = len(self.lines) - SHOWN_PER_INPUT
        more = [f"... and {hidden:,} more"] if hidden > 0 else []
        return "\n".join([*self.lines[:SHOWN_PER_INPUT], *more, *self._advice])

    def check(self) -> None:
        if self:
            raise InputError(self.summary())


def cause(error: Exception) -> str:
    """An exception as words, without Python's "[Errno 2]"."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__


def some(items: Iterable[object], limit: int = 12) -> str:
    """The first few of a possibly long list, for a message."""
    words = [str(item) for item in items]
    return ", ".join(words[:limit]) + (f" and {len(words) - limit:,} more" if len(words) > limit else "")

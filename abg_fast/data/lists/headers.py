"""What each column under a header is for. One that may matter is used or asked about, never passed over."""

import re
import shlex
from collections.abc import Callable, Sequence

from abg_fast.data.lists.columns import (
    COUNT_HEADINGS,
    DURATION_HEADINGS,
    ID_HEADINGS,
    LABEL_HEADINGS,
    METADATA_HEADINGS,
    PATH_HEADINGS,
    SEGMENT_ID_HEADINGS,
    heading,
    words_of,
)
from abg_fast.data.lists.splits import are_splits
from abg_fast.data.options import ReadOptions
from abg_fast.errors import InputError

LABEL_WORDS = {"label", "class", "category"}
SPLIT_WORDS = {"split", "splits", "subset", "set", "fold", "partition", "train", "test"}
_SPLIT_HEADINGS = ("isval", "isvalid", "isvalidation", "istraining", "istesting")
_BOUND_WORDS = {
    "start", "starting", "begin", "beginning", "onset", "offset", "stop", "end", "ending", "segment",
    "timestamp", "timestamps",
}  # fmt: skip
# Too common to mean a bound, unless both are there.
_BOUND_PAIRS = (("from", "to"), ("in", "out"), ("t0", "t1"), ("t1", "t2"))
_DATE = re.compile(r"[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}")
_UNIT = r"(frame(?:s|id|idx|index|no|num|number)?|time(?:stamp)?(?:s|sec|seconds)?|seconds?|secs?|s|t)?"
_BOUND = re.compile(
    rf"(?:clip|segment|action|video)?{_UNIT}(?:(start|begin|onset|offset)|stop|end){_UNIT}|(?:(first)|last)(frame)"
)
_IDS = (*PATH_HEADINGS, *ID_HEADINGS, *SEGMENT_ID_HEADINGS)


def id_columns(names: Sequence[str], options: ReadOptions) -> list[int]:
    """The columns that may name the videos, the likeliest first."""
    if (named := column_called(options.id_column, names)) is not None:
        return [named]
    headings, ignored = [heading(name) for name in names], ignored_headings(options)
    return [headings.index(known) for known in _IDS if known in headings and known not in ignored]


def column_called(wanted: str | None, names: Sequence[str]) -> int | None:
    """The position of a column that a flag gives by its heading or its number."""
    if not wanted:
        return None
    if wanted.isdecimal():  # never a heading, or a row that holds this number would pass for a header
        return int(wanted) - 1 if 1 <= int(wanted) <= len(names) else None
    headings = [heading(name) for name in names]
    return headings.index(heading(wanted)) if heading(wanted) in headings else None


def ignored_headings(options: ReadOptions) -> set[str]:
    return {heading(name) for name in (options.ignore_columns or "").split(",")}


class Header:
    """Gives each column the name of a field of `Row`, or "" if it plays no part."""

    def __init__(
        self, names: Sequence[str], values: Callable[[int], list[str]], options: ReadOptions
    ) -> None:
        self._names, self._values, self._options = names, values, options
        self._roles = [""] * len(names)
        ignored = ignored_headings(options) | {""}
        self._free = {at: heading(name) for at, name in enumerate(names) if heading(name) not in ignored}

    def roles(self, path: int) -> tuple[str, ...]:
        """Raises a question where the headings leave one."""
        self._give(path, "path")
        for role, flag in (("label", self._options.label_column), ("split", self._options.split_column)):
            if (at := column_called(flag, self._names)) == path:
                raise InputError(f"{self._names[path]} names the videos: give --{role}-column another")
            self._give(at, role)
        for at in self._worded(_BOUND_WORDS):
            if any(map(_DATE.match, self._values(at))):
                self._give(at, "")  # when it was filmed
        self._give(self._first(("participantid",)), "group")
        self._give(self._first(COUNT_HEADINGS), "frames")
        # A file that is named for its segment is cut already.
        cut = self._options.segments == "ignore" or heading(self._names[path]) in SEGMENT_ID_HEADINGS
        self._segments(cut)
        if "split" not in self._roles and self._options.split_column != "none":
            self._split()
        if "label" not in self._roles and self._options.label_column != "none":
            self._label()
        return self.roles_so_far()

    def roles_so_far(self) -> tuple[str, ...]:
        return tuple(self._roles)

    def _segments(self, cut: bool) -> None:
        bounds = {at: match for at, name in self._free.items() if (match := _BOUND.fullmatch(name))}
        if cut:
            for at in [*bounds, *self._like_bounds()]:
                self._give(at, "")
            return
        for at, match in bounds.items():
            starts = match[2] or match[4]
            if match[2] == "offset" and any(other[2] == "onset" for other in bounds.values()):
                starts = None
            unit = self._unit(at, match[1] or match[3] or match[5])
            role = f"{'start' if starts else 'stop'}_{unit}"
            if role in self._roles:
                raise self._doubt(f"{self._listed([self._roles.index(role), at])} both give one bound", [at])
            self._give(at, role)
        if "start_seconds" in self._roles and "stop_seconds" not in self._roles:
            self._give(self._first(DURATION_HEADINGS), "duration")
        for unit, length in (("frames", "frames"), ("seconds", "duration")):
            start, stop = f"start_{unit}" in self._roles, f"stop_{unit}" in self._roles
            if start != (stop or (start and length in self._roles)):
                at = self._roles.index(f"start_{unit}" if start else f"stop_{unit}")
                raise self._doubt(f"{self._names[at]} has no {'stop' if start else 'start'} beside it", [at])
        if bounds:
            self._give(self._first(SEGMENT_ID_HEADINGS), "name")
        elif doubtful := self._like_bounds():
            raise self._doubt(f"{self._listed(doubtful)} may mark a part of each video", doubtful)

    def _like_bounds(self) -> list[int]:
        columns = self._worded(_BOUND_WORDS)
        for pair in _BOUND_PAIRS:
            start, stop = (self._worded({word}) for word in pair)
            if start and stop:
                columns += start + stop
        return sorted(set(columns))

    def _unit(self, at: int, written: str | None) -> str:
        if written:
            return "frames" if written.startswith("frame") else "seconds"
        if self._options.segments:
            return self._options.segments
        if any(":" in value for value in self._values(at)):
            return "seconds"
        raise InputError(
            f"is {self._names[at]} in frames or in seconds? Add --segments frames or --segments seconds, "
            "or --segments ignore if the videos are cut already"
        )

    def _doubt(self, cause: str, columns: list[int]) -> InputError:
        return InputError(
            f"{cause}. Head a segment start_frame and stop_frame, or start_time and stop_time in seconds; "
            + self._or_ignore(columns)
        )

    def _split(self) -> None:
        worded = self._worded(SPLIT_WORDS)
        columns = [at for at in self._free if at in worded or self._holds_splits(at)]
        if not self._alike(columns):
            raise InputError(f"which of {self._listed(columns)} is the split? Name it with --split-column")
        for at in reversed(columns):
            self._give(at, "split" if at == columns[0] else "")

    def _holds_splits(self, at: int) -> bool:
        name = self._free[at]
        if name in (*LABEL_HEADINGS, *_IDS):
            return False
        return name in _SPLIT_HEADINGS or are_splits(self._values(at))

    def _label(self) -> None:
        known = [at for name in LABEL_HEADINGS for at, free in self._free.items() if free == name]
        columns = list(dict.fromkeys([*known, *self._worded(LABEL_WORDS)]))
        unknown = [at for at, name in self._free.items() if name not in (*_IDS, *METADATA_HEADINGS)]
        template = self._first(("template",))
        if (wanted := self._options.label_column) and unknown != columns[:1]:
            raise InputError(
                f"no column is called {wanted}: give --label-column one of {self._listed(unknown)}, "
                + self._or_ignore(unknown)
            )
        if template is not None and any("[" in value for value in self._values(template)):
            self._give(template, "template")  # Something-Something, whose `label` is a caption
        elif not self._alike(columns):
            raise InputError(
                f"which of {self._listed(columns)} is the label? Name it, as in --label-column "
                + shlex.quote(self._names[columns[0]])
            )
        elif columns:
            self._give(columns[0], "label")
        elif unknown:
            raise InputError(
                f"is one of {self._listed(unknown)} the label? Name it with --label-column, "
                + self._or_ignore(unknown)
            )

    def _alike(self, columns: list[int]) -> bool:
        """Whether these say one thing, as a class's name and its number do."""
        if len(columns) < 2:
            return True
        values = [self._values(at) for at in columns]
        together = len(set(zip(*values, strict=True)))
        # Where every row differs, as in a very short table, columns agree by accident.
        headed = all(self._free[at] in LABEL_HEADINGS for at in columns)
        return all(len(set(column)) == together for column in values) and (
            headed or together < len(values[0])
        )

    def _give(self, at: int | None, role: str) -> None:
        if at is not None:
            self._roles[at] = role
            self._free.pop(at, None)

    def _first(self, headings: Sequence[str]) -> int | None:
        return next((at for known in headings for at, name in self._free.items() if name == known), None)

    def _worded(self, words: set[str]) -> list[int]:
        free = (at for at, name in self._free.items() if name not in (*_IDS, *METADATA_HEADINGS))
        return [at for at in free if self._free[at] in words or words & words_of(self._names[at])]

    def _listed(self, columns: list[int]) -> str:
        return ", ".join(self._names[at] for at in columns)

    def _or_ignore(self, columns: list[int]) -> str:
        return "or add --ignore-columns " + shlex.quote(",".join(self._names[at] for at in columns))

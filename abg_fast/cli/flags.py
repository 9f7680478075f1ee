"""Flags that are given more than once. A parser would keep the last, and say nothing."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, get_args, get_origin

from tyro.conf import UseAppendAction

from abg_fast.errors import InputError


def join_repeats(arguments: Sequence[str], command: Any) -> list[str]:
    """Give a flag that takes many values those of all its uses, and refuse any other that is contradicted."""
    kinds = {field.name.replace("_", "-"): field.type for field in fields(command)}
    groups = _by_flag(arguments)
    joined, first_uses = groups[:1], dict[str, list[str]]()
    for group in groups[1:]:
        name = _spelling(group[0]).removeprefix("no-")
        first = first_uses.setdefault(name, group)
        if first is group or UseAppendAction in get_args(kinds.get(name)):
            joined.append(group)
        elif get_origin(kinds.get(name)) is tuple:
            first[:] = f"--{name}", *_values(first), *_values(group)
        elif (_spelling(first[0]), _values(first)) != (_spelling(group[0]), _values(group)):
            raise InputError(
                f"--{name} is given twice, as `{' '.join(first)}` and `{' '.join(group)}`: keep one"
            )
    return [word for group in joined for word in group]


def _by_flag(arguments: Sequence[str]) -> list[list[str]]:
    """The words before the first flag, then each flag with the words that follow it."""
    groups: list[list[str]] = [[]]
    for word in arguments:
        if word.startswith("--"):
            groups.append([])
        groups[-1].append(word)
    return groups


def _spelling(flag: str) -> str:
    return flag.removeprefix("--").partition("=")[0].replace("_", "-")


def _values(group: list[str]) -> list[str]:
    return group[0].split("=", 1)[1:] + group[1:]

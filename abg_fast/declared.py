"""The base of the dataclasses that declare options."""

import math
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin

import numpy as np

from abg_fast.checks import check_choice
from abg_fast.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks what the field types promise: listed choices, and finite numbers that are not negative."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, np.generic):  # as a search over np.arange gives; JSON takes none
                value = value.item()
                object.__setattr__(self, field.name, value)
            if get_origin(field.type) is Literal:
                check_choice(field.name, value, field.type)
            elif isinstance(value, str) and {bool, float} & {field.type, *get_args(field.type)}:
                raise InputError(f"{field.name} is the text {value!r}; give the value without quotes")
            elif isinstance(value, int | float) and not 0 <= value < math.inf:
                raise InputError(f"{field.name} is {value}; it must be finite and not negative")

    def part(self, kind: type["Options"]) -> dict[str, Any]:
        """The values of the options that `kind` declares."""
        return {field.name: getattr(self, field.name) for field in fields(kind)}

"""The errors that users are meant to read."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Something the user gave cannot be used. The message says what, where, and what to do."""


class TrainingError(RuntimeError):
    """A run stopped before its end. The message says why, and how to go on."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f'this needs {error.name}: run  pip install ".[{extra}]"  in the abg_fast checkout'
        ) from error

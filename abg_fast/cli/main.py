"""Finds the command, runs it, and turns errors that users can act on into one message."""

import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
import tyro

from abg_fast.errors import InputError, TrainingError
from abg_fast.training.world import is_leader

COMMANDS = {
    "demo": ("demo", "Demo", "Train on synthetic clips, with nothing to download"),
    "train": ("train", "Train", "Adapt a classifier from a source to a target domain"),
    "predict": ("predict", "Predict", "Label videos with a trained model"),
    "evaluate": ("predict", "Evaluate", "Measure a trained model on labelled videos"),
    "compare": ("compare", "Compare", "Train several methods and seeds, and tabulate them"),
    "report": ("report", "Report", "Write a run's report.html"),
    "extract": ("extract", "Extract", "Turn videos into features"),
    "pack": ("pack", "Pack", "Write any input to one memory-mapped file"),
    "import": ("importing", "Import", "Convert a checkpoint of the authors' code"),
    "info": ("info", "Info", "Describe this installation, a model or an input"),
}


def parse(name: str, arguments: Sequence[str]) -> Any:
    module, kind, _ = COMMANDS[name]
    command = getattr(importlib.import_module(f"{__package__}.{module}"), kind)
    settings: dict[str, Any] = {"args": arguments, "prog": f"abg-fast {name}", "console_outputs": is_leader()}
    parsed = tyro.cli(command, **settings)
    if getattr(parsed, "preset", None):
        # Parse again over the preset, so that flags given beside it win.
        parsed = tyro.cli(command, default=parsed.with_preset(), **settings)
    return parsed


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name not in COMMANDS:
        asked = name in ("-h", "--help")
        lines = [
            "usage: abg-fast COMMAND [--help]",
            "",
            *(f"  {key:9} {row[2]}" for key, row in COMMANDS.items()),
        ]
        print(
            *([] if asked else [f"abg-fast: no command {name!r}"]),
            *lines,
            sep="\n",
            file=sys.stdout if asked else sys.stderr,
        )
        return 0 if asked else 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    log, handler = logging.getLogger("abg_fast"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO if is_leader() else logging.ERROR)
    try:
        return parse(name, rest).run()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains at exit
        return 1
    except KeyboardInterrupt as stop:
        log.warning(str(stop) or "Stopped.")
        return 130
    except torch.OutOfMemoryError:
        log.error("abg-fast: the GPU ran out of memory. Lower --memory-budget or --batch-size")
        return 1
    except (InputError, TrainingError, OSError) as error:
        log.error("abg-fast: %s", error)
        return 1
    finally:
        log.removeHandler(handler)

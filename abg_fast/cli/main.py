"""Finds the command, runs it, and turns errors that users can act on into one message.

Loading torch takes seconds, so it waits until Ctrl-C is taken care of.
"""

import argparse
import importlib
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from abg_fast import __version__
from abg_fast.cli.plugins import import_plugin
from abg_fast.errors import InputError, TrainingError

log = logging.getLogger("abg_fast")

_INTERRUPTED = 130
COMMANDS = {
    "demo": ("demo", "Demo", "Train on synthetic clips, with nothing to download"),
    "train": ("train", "Train", "Adapt a classifier from a source to a target domain"),
    "predict": ("predict", "Predict", "Label videos with a trained model"),
    "evaluate": ("predict", "Evaluate", "Measure a trained model on labelled videos"),
    "compare": ("compare", "Compare", "Train several methods and seeds, and tabulate them"),
    "export": ("export", "Export", "Write a model as ONNX or a torch.export program"),
    "report": ("report", "Report", "Write a run's report.html"),
    "extract": ("extract", "Extract", "Turn videos into features"),
    "pack": ("pack", "Pack", "Write any input to one memory-mapped file"),
    "import": ("importing", "Import", "Convert a checkpoint of the authors' code"),
    "check": ("check", "Check", "Compare this machine's kernels with PyTorch, and time them"),
    "info": ("info", "Info", "Describe this installation, a model or an input"),
}


def parse(name: str, arguments: Sequence[str]) -> Any:
    import tyro

    from abg_fast.cli.flags import join_repeats
    from abg_fast.training.world import is_leader

    module, kind, _ = COMMANDS[name]
    command = getattr(importlib.import_module(f"{__package__}.{module}"), kind)
    arguments = _run_plugins(arguments)
    settings: dict[str, Any] = {
        "args": join_repeats(arguments, command),
        "prog": f"abg-fast {name}",
        "console_outputs": is_leader(),
    }
    parsed = tyro.cli(command, **settings)
    if getattr(parsed, "preset", None):
        # Parse again over the preset, so that flags given beside it win.
        parsed = tyro.cli(command, default=parsed.with_preset(), **settings)
    return parsed


def _run_plugins(arguments: Sequence[str]) -> list[str]:
    """Returns the other arguments, which may name the methods that the plugins define."""
    parser = argparse.ArgumentParser("abg-fast", add_help=False, allow_abbrev=False)
    parser.add_argument("--plugin", action="append", default=[])
    found, others = parser.parse_known_args(arguments)
    for plugin in found.plugin:
        import_plugin(plugin)
    return others


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        print(_usage())
        return 0
    if name == "--version":
        print(f"abg-fast {__version__}")
        return 0
    if name not in COMMANDS:
        print(f"abg-fast: no command {name!r}", _usage(), sep="\n", file=sys.stderr)
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    log.addHandler(handler)
    try:
        return _run(name, rest)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains at exit
        return 1
    except KeyboardInterrupt as stop:
        log.warning(str(stop) or "Stopped.")
        return _INTERRUPTED
    except (InputError, TrainingError, OSError) as error:
        log.error("abg-fast: %s", error)
        return 1
    finally:
        log.removeHandler(handler)


def _usage() -> str:
    commands = (f"  {name:9} {purpose}" for name, (*_, purpose) in COMMANDS.items())
    plugin = "--plugin first runs a file or module that defines methods of your own."
    return "\n".join(["usage: abg-fast COMMAND [--help] [--plugin FILE.py]", "", *commands, "", plugin])


def _run(name: str, arguments: Sequence[str]) -> int:
    with _stopping_at_once():
        import torch

        from abg_fast.training.world import is_leader

        log.setLevel(logging.INFO if is_leader() else logging.ERROR)
        command = parse(name, arguments)
    try:
        return command.run()
    except torch.OutOfMemoryError as error:
        raise TrainingError("the GPU ran out of memory. Lower --memory-budget or --batch-size") from error


@contextmanager
def _stopping_at_once() -> Iterator[None]:
    """Let Ctrl-C end the process. Raised inside an import, it can be swallowed or become another error."""

    def stop(*_: Any) -> None:
        log.warning("Stopped.")
        os._exit(_INTERRUPTED)

    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)

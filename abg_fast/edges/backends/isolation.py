"""Running a backend's trial where a crash or an endless wait cannot take the caller with it."""

import faulthandler
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import torch

TRIAL = "abg_fast.edges.trial"  # by name, since it runs the layer that asks for its outcome
PATIENCE = {"cpu": 60.0, "cuda": 180.0}  # seconds for one problem, a GPU's with its kernels to compile
_WHOLE = 6  # times that for a whole trial, imports included
_READY, _DONE = "abg_fast is ready", "abg_fast found "
# The child takes the caller's import path in place of its own, which starts with the current folder.
_CHILD = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"


class Outcome(NamedTuple):
    problem: str  # "" if the backend passed
    lasting: bool  # False if the cause may be gone next time, as with a full card or a missing header
    closeness: float | None = None  # the worst error of a pass, as a share of its tolerance


def run_trial(backend: str, device: torch.device, operand: torch.dtype) -> Outcome:
    """In a child process, or in a thread where there can be none or the card admits no second process."""
    patience = PATIENCE[device.type]
    outcome = _in_child(backend, device, operand, patience)
    if outcome == _unfinished(patience):  # a job that was suspended looks the same, but only once
        outcome = _in_child(backend, device, operand, patience)
    if outcome:
        return outcome
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return Outcome("it cannot be tried during a graph capture; call the layer once before", lasting=False)
    # A new thread has none of the caller's autocast, inference mode, compiler or fake tensors.
    found: list[Outcome] = []
    thread = threading.Thread(
        target=lambda: found.append(_attempt(TRIAL, backend, device, operand)), daemon=True
    )
    thread.start()
    thread.join(_WHOLE * patience)
    return found[0] if found else _unfinished(_WHOLE * patience)


def _in_child(backend: str, device: torch.device, operand: torch.dtype, patience: float) -> Outcome | None:
    """None if no child got as far as the device."""
    if not sys.executable or getattr(sys, "frozen", False):  # it would start the application again
        return None
    dtype = str(operand).removeprefix("torch.")
    request = json.dumps([TRIAL, backend, str(device), dtype, patience, torch.get_num_threads()])
    try:
        child = subprocess.run(
            [sys.executable, "-c", _CHILD, request, *map(str, sys.path)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_WHOLE * patience,
        )
    except subprocess.TimeoutExpired:
        return _unfinished(_WHOLE * patience)._replace(lasting=False)  # more likely a slow disk than a hang
    except OSError:
        return None
    if _DONE in child.stdout:
        return Outcome(*json.loads(child.stdout.partition(_DONE)[2].splitlines()[0]))
    if _READY not in child.stdout:
        return None
    if "Timeout (" in child.stderr:  # faulthandler's
        return _unfinished(patience)
    if child.returncode >= 0:
        return Outcome(f"its process ended with status {child.returncode}", lasting=False)
    own_fault = -child.returncode in (signal.SIGSEGV, signal.SIGILL, signal.SIGABRT, signal.SIGFPE)
    return Outcome(f"it crashed ({signal.strsignal(-child.returncode)})", lasting=own_fault)


def serve(request: str) -> None:
    """The child's side."""
    trial, backend, device, dtype, patience, threads = json.loads(request)
    with suppress(ImportError):
        resource = importlib.import_module("resource")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    torch.set_num_threads(threads)
    place = torch.zeros(1, device=device).device
    print(_READY, flush=True)

    def rewind_watchdog() -> None:
        """It needs no interpreter lock, and ends the process even if the parent has gone."""
        faulthandler.dump_traceback_later(patience, exit=True)

    outcome = _attempt(trial, backend, place, getattr(torch, dtype), rewind_watchdog)
    print(_DONE + json.dumps(outcome), flush=True)
    os._exit(0)  # a device in a bad state can hang an orderly exit


def _attempt(
    trial: str,
    backend: str,
    device: torch.device,
    operand: torch.dtype,
    tick: Callable[[], None] = lambda: None,
) -> Outcome:
    try:
        return importlib.import_module(trial).compare(backend, device, operand, tick)
    except Exception as error:  # Triton, the extension and the driver each have types of their own
        return Outcome(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}", lasting=False)


def _unfinished(seconds: float) -> Outcome:
    return Outcome(f"it did not finish within {seconds:g} s", lasting=True)

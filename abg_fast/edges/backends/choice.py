"""Settling on a backend for a device and a type."""

import threading
import warnings
from contextlib import nullcontext
from functools import cache

import torch

from abg_fast.devices import constant_when_traced
from abg_fast.edges.backends.catalogue import FAMILIES, backend_named
from abg_fast.edges.backends.verdicts import verdict
from abg_fast.errors import InputError

_one_at_a_time = threading.Lock()  # so that threads share one trial and one message


@constant_when_traced
def choose_backend(asked: str, device: torch.device, operand: torch.dtype) -> str:
    """The name of a backend in the catalogue. Only "auto" tries kernels before it trusts them."""
    with _one_at_a_time if asked == "auto" else nullcontext():  # a trial in a thread names its backends
        return _choose(asked, device, operand)


@cache
def _choose(asked: str, device: torch.device, operand: torch.dtype) -> str:
    *others, last = map(backend_named, FAMILIES.get(asked, (asked,)))
    faults: dict[str, str] = {}  # each cause, and how to tell it
    for backend in others:
        if backend.mismatch(device, operand):
            continue
        if fault := backend.fault(device):
            faults.setdefault(fault, fault)
        elif not backend.preferred(operand):
            continue
        elif asked == "auto" and (fault := verdict(backend.name, device, operand)):
            faults.setdefault(
                fault, f"{backend.name} failed its check (`abg-fast check` repeats it): {fault}"
            )
        else:
            break
    else:
        backend = last
        if problem := last.problem(device, operand):
            raise InputError(f'backend "{asked}" cannot run: {problem}. Use backend "auto" or "torch"')
    if faults:
        _tell_once(f"abg_fast is using its slower {backend.name} backend: {'; '.join(faults.values())}")
    return backend.name


@cache
def _tell_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)

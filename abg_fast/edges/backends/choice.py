"""Settling on a backend for a device and a type."""

import warnings
from functools import cache

import torch

from abg_fast.devices import constant_when_traced
from abg_fast.edges.backends.catalogue import FAMILIES, backend_named
from abg_fast.errors import InputError


@constant_when_traced
def choose_backend(asked: str, device: torch.device, operand: torch.dtype) -> str:
    """The name of a backend in the catalogue. Only "auto" steps down from one that should have run."""
    return _choose(asked, device, operand)


@cache
def _choose(asked: str, device: torch.device, operand: torch.dtype) -> str:
    *others, last = map(backend_named, FAMILIES.get(asked, (asked,)))
    fault = ""
    for backend in others:
        if backend.mismatch(device, operand):
            continue
        if found := backend.fault(device):
            fault = fault or found
        elif backend.preferred(operand):
            break
    else:
        backend = last
        if problem := last.problem(device, operand):
            raise InputError(f'backend "{asked}" cannot run: {problem}. Use backend "auto" or "torch"')
    if fault:
        _tell_once(f"abg_fast is using its slower {backend.name} backend: {fault}")
    return backend.name


@cache
def _tell_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)

"""Choosing a device, and how much memory it has."""

import os
from collections.abc import Callable
from typing import Any

import torch

from abg_fast.errors import InputError

_HOST_MEMORY = (
    os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 16 << 30
)


def constant_when_traced[Question: Callable[..., Any]](question: Question) -> Question:
    """Have torch.compile ask this about the machine once, and not trace it.

    This is `torch.compiler.assume_constant_result`, without the second that its imports take.
    """
    question._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return question


def choose_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError, ImportError) as error:
        raise InputError(f'device "{device}" cannot be used: {str(error).splitlines()[0]}') from error


def device_memory(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else _HOST_MEMORY

"""The CPU at hand: which instruction set the kernels take, and whose threads they run on."""

import ctypes
import os
from functools import cache
from typing import Any

import torch
from torch import Tensor

from abg_fast.edges.backends.extension import CPU

SET_VARIABLE = "ABG_FAST_CPU"


def has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 in hardware. Without that, float32 is faster."""
    return torch.cpu._is_avx512_bf16_supported()


def has_matrix_unit() -> bool:
    """Whether the CPU has Intel's AMX, which only the library's products use."""
    return torch.cpu._is_amx_tile_supported()


@cache
def problem() -> str:
    """Why the kernels cannot run, or ""."""
    if found := CPU.problem():
        return found
    sets, asked = CPU.library().INSTRUCTION_SETS, os.environ.get(SET_VARIABLE)
    if asked and asked not in sets:
        return f"{SET_VARIABLE} is {asked!r}, and this processor has {', '.join(sets)}"
    try:
        _share_threads()
    except (AttributeError, OSError):
        return "this PyTorch was built without OpenMP, whose threads the kernels run on"
    return ""


@cache
def _share_threads() -> None:
    # A symbol is looked up in a library and then in those it depends on, so this is PyTorch's own runtime.
    parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    CPU.library().use_threads_of(ctypes.cast(parallel, ctypes.c_void_p).value)


@cache
def set_index() -> int:
    """The place in INSTRUCTION_SETS of the one in use: the best, unless the environment names another."""
    _share_threads()
    asked = os.environ.get(SET_VARIABLE)
    return CPU.library().INSTRUCTION_SETS.index(asked) if asked else 0


def instruction_set() -> str:
    return CPU.library().INSTRUCTION_SETS[set_index()]


def run(name: str, on: Tensor, **fields: Any) -> None:
    """Run a kernel of csrc/cpu/kernels.h in the type of `on`."""
    fields["set"], fields["threads"] = set_index(), torch.get_num_threads()
    CPU.call(name, on, fields)

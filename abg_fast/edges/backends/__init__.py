"""Choosing who carries out the slab operations."""

from functools import cache
from typing import Literal

import numpy as np
import torch

from abg_fast.edges.backends.torch_ops import TorchOps
from abg_fast.errors import InputError

Backend = Literal["auto", "cuda", "cuda-portable", "torch", "reference"]


def choose_backend(backend: Backend, device: torch.device, operand: torch.dtype) -> str:
    """Settle on "cuda" (Hopper's fused backward), "cuda-portable", "torch" or "reference"."""
    if backend in ("torch", "reference"):
        return backend
    if device.type != "cuda":
        problem = f"the inputs are on {device}"
    elif operand == torch.float64:
        problem = "the kernels have no float64"
    else:
        from abg_fast.edges.backends import gpu

        problem = gpu.kernel_problem(device.index, backend == "auto")
        if not problem:
            fused = backend != "cuda-portable" and operand != torch.float32 and gpu.is_hopper(device.index)
            return "cuda" if fused else "cuda-portable"
    if backend != "auto":
        raise InputError(f'backend "{backend}" cannot run: {problem}. Use backend "auto" or "torch"')
    return "torch"


@cache
def slab_ops(backend: str) -> TorchOps:
    if backend == "torch":
        # Once a block of up to 32 MiB has been freed, glibc keeps twice that much between calls (see
        # mallopt). Otherwise a narrow layer spends a third of each step faulting its slabs back in.
        np.empty(31 << 20, np.uint8)
        return TorchOps()
    from abg_fast.edges.backends.cuda_ops import CudaOps, HopperOps

    return HopperOps() if backend == "cuda" else CudaOps()

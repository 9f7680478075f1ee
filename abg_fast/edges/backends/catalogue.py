"""Every backend, by name."""

from typing import Literal

from abg_fast.edges.backends.cpu import CpuBackend
from abg_fast.edges.backends.cpu_fused import FusedCpuBackend
from abg_fast.edges.backends.cuda import CudaBackend, HopperBackend
from abg_fast.edges.backends.pytorch import ReferenceBackend, TorchBackend
from abg_fast.errors import InputError

Backend = Literal[
    "auto", "cuda", "cuda-hopper", "cuda-portable", "cpu", "cpu-fused", "cpu-portable", "torch", "reference"
]

_KINDS = HopperBackend, CudaBackend, FusedCpuBackend, CpuBackend, TorchBackend, ReferenceBackend
BACKENDS = {kind.name: kind() for kind in _KINDS}

# Names that stand for the first of several backends that suits.
FAMILIES = {
    "auto": ("cuda-hopper", "cuda-portable", "cpu-fused", "cpu-portable", "torch"),
    "cuda": ("cuda-hopper", "cuda-portable"),
    "cpu": ("cpu-fused", "cpu-portable"),
}


def backend_named(name: str) -> TorchBackend:
    if name not in BACKENDS:
        raise InputError(f"backend is {name!r}; choose from {', '.join([*FAMILIES, *BACKENDS])}")
    return BACKENDS[name]

"""Every backend, by name."""

from typing import Literal

from abg_fast.edges.backends.cuda import CudaBackend, HopperBackend
from abg_fast.edges.backends.pytorch import ReferenceBackend, TorchBackend
from abg_fast.errors import InputError

Backend = Literal["auto", "cuda", "cuda-hopper", "cuda-portable", "torch", "reference"]

BACKENDS = {kind.name: kind() for kind in (HopperBackend, CudaBackend, TorchBackend, ReferenceBackend)}

# Names that stand for the first of several backends that suits.
FAMILIES = {
    "auto": ("cuda-hopper", "cuda-portable", "torch"),
    "cuda": ("cuda-hopper", "cuda-portable"),
}


def backend_named(name: str) -> TorchBackend:
    if name not in BACKENDS:
        raise InputError(f"backend is {name!r}; choose from {', '.join([*FAMILIES, *BACKENDS])}")
    return BACKENDS[name]

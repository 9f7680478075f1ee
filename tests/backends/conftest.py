"""Runs the `cuda` backend on a GPU if there is one. Otherwise Triton is interpreted and csrc/ emulated."""

import pytest
import torch
from backends.building import emulated_module
from support import ROOT

from abg_fast.edges import network
from abg_fast.edges.backends import cuda, extension


@pytest.fixture(scope="session")
def emulated_library(tmp_path_factory):
    sources = [*sorted((ROOT / "csrc").rglob("*.cu")), ROOT / "csrc/bindings.cpp"]
    source = "".join(f'#include "{path}"\n' for path in sources)
    flags = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    return emulated_module(tmp_path_factory.mktemp("emulated"), "_C", source, ROOT / "tests/emulator", flags)


@pytest.fixture
def device(request, monkeypatch):
    """Where the kernels run. Uninitialised memory holds NaN, so anything left unwritten shows."""
    pytest.importorskip("triton", "3.6" if torch.cuda.is_available() else "3.7")
    from abg_fast.kernels import tiles

    if not torch.cuda.is_available():
        library, choose = request.getfixturevalue("emulated_library"), network.choose_backend
        monkeypatch.setattr(extension.CUDA, "library", lambda: library)
        monkeypatch.setattr(cuda, "place_of", lambda tensor: {"device": 0, "stream": 0})
        monkeypatch.setattr(tiles, "machine_of", lambda device: tiles.Machine((9, 0), 4))

        def emulated(backend, device, operand):
            if not backend.startswith("cuda"):
                return choose(backend, device, operand)
            return (
                "cuda-portable" if operand == torch.float32 or backend == "cuda-portable" else "cuda-hopper"
            )

        monkeypatch.setattr(network, "choose_backend", emulated)
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
    torch.use_deterministic_algorithms(False)

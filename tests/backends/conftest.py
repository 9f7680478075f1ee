"""Runs the `cuda` backend on a GPU if there is one. Otherwise Triton is interpreted and csrc/ emulated."""

import importlib.util
import shutil
import subprocess
import sysconfig

import pytest
import torch
from support import ROOT

from abg_fast.edges import network
from abg_fast.edges.backends import cuda, extension


@pytest.fixture(scope="session")
def emulated_library(tmp_path_factory):
    pybind11 = pytest.importorskip("pybind11")
    if not shutil.which("g++"):
        pytest.skip("emulating the extension needs g++")
    folder = tmp_path_factory.mktemp("emulated")
    sources = [*sorted((ROOT / "csrc").rglob("*.cu")), ROOT / "csrc/bindings.cpp"]
    (folder / "all.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
    includes = [ROOT / "tests/emulator", pybind11.get_include(), sysconfig.get_paths()["include"]]
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"]
    flags += [
        "-fsanitize=alignment",
        "-fsanitize-undefined-trap-on-error",
        *(f"-I{path}" for path in includes),
    ]
    subprocess.run(["g++", *flags, folder / "all.cpp", "-o", folder / "_C.so"], check=True)
    spec = importlib.util.spec_from_file_location("emulated._C", folder / "_C.so")
    library = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(library)
    return library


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

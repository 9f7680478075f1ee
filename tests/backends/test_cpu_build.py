"""The CPU extension among its surroundings: PyTorch's threads, other processors, and its own absence."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import ROOT, error, variant

from abg_fast import EdgeNetwork, InputError
from abg_fast.edges.backends import choice, processor
from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.edges.backends.extension import CPU
from abg_fast.edges.backends.overview import describe_machine

needs_extension = pytest.mark.skipif(bool(CPU.problem()), reason="the CPU extension was not built")


@pytest.fixture
def afresh():
    """Forget what has been settled about this machine, before the test and after it."""
    remembered = processor.problem, processor.set_index, choice._choose, choice._tell_once
    for function in remembered:
        function.cache_clear()
    yield
    for function in remembered:
        function.cache_clear()


@needs_extension
def test_auto_takes_the_kernels_and_info_names_them():
    backend = EdgeNetwork(4, 4).scores(*torch.randn(2, 3, 4)).backend
    assert backend.startswith("cpu-")
    (line,) = (line for line in describe_machine() if line.startswith("CPU:"))
    assert backend in line and processor.instruction_set() in line


def test_without_the_extension_auto_says_so_once_and_is_right(afresh, monkeypatch, recwarn):
    monkeypatch.setattr(CPU, "module", "abg_fast._absent")
    monkeypatch.setattr(CPU, "_library", None)
    edge, sides = EdgeNetwork(4, 4).eval(), torch.randn(2, 3, 4)
    assert error(edge(*sides), variant(edge, backend="reference")(*sides)) < 1e-6
    variant(edge, precision="bfloat16")(*sides)
    assert ["install a C++ compiler" in str(warning.message) for warning in recwarn] == [True]
    assert "backend torch, because the CPU extension was not built" in "\n".join(describe_machine())
    with pytest.raises(InputError, match='"cpu" cannot run: the CPU extension was not built'):
        variant(edge, backend="cpu")(*sides)


@needs_extension
def test_the_environment_can_name_an_instruction_set(afresh, monkeypatch):
    monkeypatch.setenv("ABG_FAST_CPU", "mmx")
    with pytest.raises(InputError, match="ABG_FAST_CPU is 'mmx', and this processor has"):
        EdgeNetwork(4, 4, backend="cpu")(*torch.randn(2, 3, 4))
    monkeypatch.setenv("ABG_FAST_CPU", CPU.library().INSTRUCTION_SETS[-1])
    assert processor.instruction_set() == CPU.library().INSTRUCTION_SETS[-1]


def test_an_unknown_backend_is_an_error():
    with pytest.raises(InputError, match="backend is 'cdua'; choose from auto"):
        variant(EdgeNetwork(4, 4), backend="cdua")(*torch.randn(2, 3, 4))


@needs_extension
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_kernels_start_no_threads_of_their_own():
    before = torch.get_num_threads()
    dz, sides = torch.randn(10_000, 64), torch.randn(2, 100, 64)
    try:
        torch.set_num_threads(3)
        dz.exp()  # PyTorch starts its threads
        threads = set(Path("/proc/self/task").iterdir())
        backend_named("cpu-fused").weight_grad(dz, *sides)
        assert set(Path("/proc/self/task").iterdir()) <= threads
    finally:
        torch.set_num_threads(before)


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-g++"), reason="needs g++-aarch64-linux-gnu")
def test_the_kernels_compile_to_neon():
    flags = [
        "-std=c++17",
        "-O2",
        "-Wall",
        "-Werror",
        "-ffp-contract=fast",
        "-DABG_KERNELS=baseline",
        "-S",
        "-o-",
    ]
    assembly = subprocess.check_output(
        ["aarch64-linux-gnu-g++", *flags, ROOT / "csrc/cpu/kernels.cpp"], text=True
    )
    assert assembly.count("fmla\tv") >= 24  # one register tile

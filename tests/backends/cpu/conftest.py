"""Runs each test on every instruction set of this machine. An x86 without the widest has it emulated."""

import pytest
import torch
from backends.building import emulated_module
from support import ROOT

from abg_fast.edges import logits_op
from abg_fast.edges.backends import processor
from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.edges.backends.extension import CPU

OWN_SETS = [] if CPU.problem() else CPU.library().INSTRUCTION_SETS
EMULATED = ["emulated"] if "sse2" in OWN_SETS and "avx512_bf16" not in OWN_SETS else []
WIDEST_SET = f"""
#define __builtin_cpu_supports(feature) true
#include "{ROOT}/csrc/cpu/bindings.cpp"
#define __AVX2__ 1
#define __AVX512F__ 1
#define __AVX512BF16__ 1
#define ABG_KERNELS avx512_bf16
#include "{ROOT}/csrc/cpu/kernels.cpp"
const abg::cpu::Kernels abg::cpu::baseline{{}}, abg::cpu::avx2{{}}, abg::cpu::avx512{{}};
"""


@pytest.fixture(scope="session")
def emulated_avx512(tmp_path_factory):
    folder, headers = tmp_path_factory.mktemp("emulated"), ROOT / "tests/emulator/avx512"
    return emulated_module(folder, "_cpu", WIDEST_SET, headers, ["-Wno-psabi"])


@pytest.fixture(params=OWN_SETS + EMULATED, autouse=True)
def instruction_set(request, monkeypatch):
    """Uninitialised memory holds NaN, so anything left unwritten shows. Three threads share work unevenly."""
    assert not processor.problem()
    name = request.param
    if name == "emulated":
        monkeypatch.setattr(CPU, "_library", request.getfixturevalue("emulated_avx512"))
        name = "avx512_bf16"
    monkeypatch.setattr(processor, "set_index", lambda: CPU.library().INSTRUCTION_SETS.index(name))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    logits_op._planned.cache_clear()  # a plan depends on the set
    torch.use_deterministic_algorithms(True)
    yield name
    torch.use_deterministic_algorithms(False)
    logits_op._planned.cache_clear()


@pytest.fixture(params=["cpu-fused", "cpu-portable"])
def backend(request):
    return backend_named(request.param)


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=str)
def dtype(request):
    return request.param


@pytest.fixture
def draw(dtype):
    return lambda *shape: torch.randn(shape).to(dtype)

"""The forward twin tests in bfloat16, with ttsem running the IR that Triton compiles for each GPU.

Triton's own interpreter runs the Python source instead, and computes bfloat16 wrongly.
"""

import importlib.util

import pytest
import torch
from backends import test_twins as twins
from support import ROOT
from triton.tools.tensor_descriptor import TensorDescriptor
from ttsem import harness, mlir, sanitize

from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.kernels import project, tiles

# What each architecture's IR must hold, or its own path has not been tested.
FEATURES = {
    80: ["async_copy_global_to_local"],
    90: ["warp_group_dot", "async_tma_copy"],
    100: ["tc_gen5_mma"],
    120: ["async_copy_global_to_local"],
}
BACKEND = backend_named("cuda-portable")


def draw(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype)


@pytest.fixture(params=FEATURES)
def capability(request):
    return request.param


@pytest.fixture
def compiled(capability, monkeypatch):
    """Launches run in ttsem, at the last stage before LLVM. Gives the list of their IR."""
    texts, write_back = [], sanitize._write_back

    def ir_for_launch(record, stage, target):
        texts.append(mlir.to_generic(harness._stage_text(record, "ttgir", target), None))
        return texts[-1]

    def write_back_descriptors_too(record, execution):
        """ttsem 0.1.0 computes stores through a descriptor, but does not copy them to the tensor."""
        write_back(record, execution)
        for name, value in record.bound.items():
            if isinstance(value, TensorDescriptor):
                stored = torch.from_numpy(execution.buffer(record, name).copy().view("uint8").reshape(-1))
                torch.empty(0, dtype=torch.uint8).set_(value.base.untyped_storage())[: len(stored)] = stored

    mlir.enable_generic_printing()
    monkeypatch.setattr(harness, "ir_for_launch", ir_for_launch)
    monkeypatch.setattr(sanitize, "_write_back", write_back_descriptors_too)
    monkeypatch.setattr(tiles, "machine_of", lambda device: tiles.Machine(divmod(capability, 10), 2))
    torch.use_deterministic_algorithms(True, warn_only=True)  # what is left unwritten is then NaN
    with sanitize.session(cc=capability, cuda_is_cpu=False):
        yield texts
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("twin_test", [twins.test_project, twins.test_hidden_and_score])
def test_the_compiled_kernels_match_their_twins(capability, compiled, twin_test):
    for shape in twins.SHAPES:
        twin_test(BACKEND, draw, *shape, torch.bfloat16)
    assert all(any(feature in text for text in compiled) for feature in FEATURES[capability])


@pytest.mark.parametrize("capability", [80])
def test_control_a_load_without_its_mask_is_caught(compiled, monkeypatch, tmp_path):
    source = (ROOT / "kernels/common.py").read_text()
    (tmp_path / "unmasked.py").write_text(source.replace("row + r < rows", "row + r >= 0"))
    spec = importlib.util.spec_from_file_location("unmasked", tmp_path / "unmasked.py")
    spec.loader.exec_module(unmasked := importlib.util.module_from_spec(spec))
    monkeypatch.setattr(project, "load_tile", unmasked.load_tile)
    monkeypatch.setattr(project, "_project", type(project._project)(project._project.fn))  # hashed afresh
    with pytest.raises(sanitize.KernelFault, match="past the end"):
        twins.test_project(BACKEND, draw, 3, 37, 96, 160, torch.bfloat16)

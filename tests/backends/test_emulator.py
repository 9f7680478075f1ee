"""The emulator shows mistakes in Hopper's protocol, and the first-use check passes what it finds sound."""

import pytest
import torch
from backends import test_twins as twins

from abg_fast.edges import trial
from abg_fast.edges.backends.catalogue import backend_named


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels run on the GPU here")
@pytest.mark.parametrize("fault", ["wait for 1, not 0", "wait for 2, not 1", "no fence"])
def test_a_planted_fault_fails_the_twin_test(device, monkeypatch, fault):
    def draw(*shape, dtype=torch.float32):
        return torch.randn(shape).to(dtype)

    monkeypatch.setenv("EMULATED_FAULT", fault)
    with pytest.raises((AssertionError, RuntimeError), match=r"assert|loads in flight"):
        twins.test_hidden_backward(backend_named("cuda-hopper"), draw, 90, 96, 288, torch.bfloat16)


@pytest.mark.parametrize("backend", ["cuda-hopper", "cuda-portable"])
def test_sound_kernels_are_well_within_the_first_use_check(device, backend):
    if device.type == "cuda":
        pytest.skip("`abg-fast check` runs the whole trial here")
    for error, tolerance, where in trial.differences(backend, device, torch.float16, trial.PROBLEMS[2]):
        assert error < tolerance / 2, where

"""What the GPU tests run on. Under `.ci/gpu --rehearse` that is the CPU's kernels, at tiny sizes."""

import os

import pytest

REHEARSAL = "ABG_REHEARSAL" in os.environ
DEVICE = "cpu" if REHEARSAL else "cuda"  # also the name of its fastest backend
FLOAT16 = "float32" if REHEARSAL else "float16"  # the CPU's kernels have none
each_form = pytest.mark.parametrize("backend", [DEVICE, f"{DEVICE}-portable"])
needs_cuda = pytest.mark.skipif(REHEARSAL, reason="it calls CUDA itself")


def sized(*sizes):
    return [min(size, 40) if REHEARSAL else size for size in sizes]

"""What the CPU's kernels are compared with, and where."""

import torch
from support import error

from abg_fast.edges.backends.catalogue import backend_named

TWIN = backend_named("torch")
# Source rows, target rows, features, channels: one pair; every width of panel, and odd pairs; more sources
# than targets; several blocks of pairs and a gradient too large to copy; more channels than one block takes.
SHAPES = [(1, 1, 16, 16), (3, 37, 112, 80), (61, 3, 64, 176), (5, 131, 336, 208), (2, 9, 32, 1072)]


def assert_close(got, want, dtype):
    """Within a rounding or two of `dtype`, in norm."""
    for ours, twins in zip(got, want, strict=True):
        assert ours.shape == twins.shape
        assert error(ours, twins) <= max(torch.finfo(dtype).eps, 2e-6)

"""What the GPU at hand can do. Imported only for CUDA tensors; torch.compile folds the answers."""

import warnings
from functools import cache

import torch

from abg_fast.edges.backends import extension


@torch.compiler.assume_constant_result
def convolutions_use_tf32() -> bool:
    return torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]


@torch.compiler.assume_constant_result
def is_hopper(index: int) -> bool:
    return torch.cuda.get_device_capability(index) == (9, 0)


@torch.compiler.assume_constant_result
def kernel_problem(index: int, warn: bool) -> str:
    """Why the kernels cannot run on this GPU, or "". With `warn`, the user is told once."""
    return _problem(index, warn)


@cache
def _problem(index: int, warn: bool) -> str:
    problem = extension.problem(index)
    if problem and warn:
        warnings.warn(f"abg_fast is using its slower torch backend: {problem}", stacklevel=2)
    return problem

"""The one door to `abg_fast._C`, which takes addresses: tensors are checked and unwrapped here."""

import importlib
import importlib.util
from functools import cache
from typing import Any

import torch
from torch import Tensor

INTERFACE_VERSION = 2
TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
_REINSTALL = (
    "install the CUDA toolkit (12 or later), "
    "then run  pip install --force-reinstall --no-deps .  in the checkout"
)


@cache
def library() -> Any:
    return importlib.import_module("abg_fast._C")


def build_problem() -> str:
    """Why the extension cannot be used on any GPU, or ""."""
    try:
        version = library().INTERFACE_VERSION
    except ModuleNotFoundError:
        return f"the CUDA extension was not built, as nvcc was not found; {_REINSTALL}"
    except ImportError as error:
        return f"the CUDA extension does not load ({error}); {_REINSTALL}"
    return "" if version == INTERFACE_VERSION else f"the CUDA extension is from another version; {_REINSTALL}"


def problem(index: int) -> str:
    """Why the kernels cannot run on GPU `index`, or ""."""
    if torch.version.hip or torch.cuda.get_device_capability(index) < (8, 0):
        return f"the kernels need NVIDIA's sm_80 or later, and this is {torch.cuda.get_device_name(index)}"
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if found := build_problem():
        return found
    try:
        with torch.cuda.device(index):
            library().check_device(index)
    except RuntimeError as error:
        return (
            f"the extension cannot use this GPU ({error}); rebuild it with a toolkit no newer than the driver"
        )
    return ""


def place_of(x: Tensor) -> tuple[int, int]:
    return x.device.index, torch.cuda.current_stream(x.device).cuda_stream


def call(name: str, on: Tensor, *arguments: Any) -> None:
    """Launch `name` on the device and current stream of `on`. Tensors become addresses, None null."""

    def unwrap(value: Any) -> Any:
        if isinstance(value, Tensor):
            if value.device != on.device or not value.is_contiguous():
                raise RuntimeError(f"{name} needs contiguous tensors on {on.device}")
            return value.data_ptr()
        return tuple(map(unwrap, value)) if isinstance(value, tuple) else 0 if value is None else value

    getattr(library(), name)(place_of(on), *unwrap(arguments))

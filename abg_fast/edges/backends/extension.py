"""The one door to the compiled modules."""

import importlib
from typing import Any

import torch
from torch import Tensor

INTERFACE_VERSION = 6  # as in csrc/fields.h
_TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}


class Extension:
    def __init__(self, module: str, title: str, tool: str) -> None:
        self.module, self.title, self.tool = module, title, tool
        self._library: Any = None

    def library(self) -> Any:
        if self._library is None:
            self._library = importlib.import_module(self.module)
        return self._library

    def problem(self) -> str:
        """Why it cannot be used on any device, or ""."""
        rebuild = "run  pip install --force-reinstall --no-deps .  in the checkout"
        try:
            version = self.library().INTERFACE_VERSION
        except ModuleNotFoundError:
            return f"the {self.title} extension was not built; install {self.tool}, then {rebuild}"
        except ImportError as error:
            return f"the {self.title} extension does not load ({error}); {rebuild}"
        if version != INTERFACE_VERSION:
            return f"the {self.title} extension is from another version; {rebuild}"
        return ""

    def call(self, name: str, on: Tensor, fields: dict[str, Any]) -> None:
        """Run kernel `name` in the type of `on`. Its tensors must be contiguous and on the same device."""
        fields["type"] = _TYPES[on.dtype]
        getattr(self.library(), name)(on.device, fields)


CUDA = Extension("abg_fast._C", "CUDA", "the CUDA toolkit (12 or later)")
CPU = Extension("abg_fast._cpu", "CPU", "a C++ compiler (GCC or Clang)")

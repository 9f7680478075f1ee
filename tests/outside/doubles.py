"""What the mock driver and the fake training step share."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from torch._library.custom_ops import OPDEFS
from torch.utils._python_dispatch import TorchDispatchMode

HERE = Path(__file__).parent


class Watching(TorchDispatchMode):
    """Gives `watch` every PyTorch operation, those inside our custom ops too."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, composite = kwargs or {}, torch._C.DispatchKey.CompositeImplicitAutograd
        if operation.namespace == "abg_fast":
            with self:
                return OPDEFS[operation._schema.name]._init_fn(*args, **kwargs)
        if operation.namespace != "aten":
            return operation(*args, **kwargs)
        if torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), composite):
            with self:
                return operation._op_dk(composite, *args, **kwargs)
        return self.watch(operation, args, kwargs)


def build_library(source, path, *flags):
    subprocess.run(["gcc", "-shared", "-fPIC", HERE / source, *flags, "-o", path], check=True)


def run_script(name, *arguments, **environment):
    """In a process of its own, since each script replaces parts of PyTorch or Triton for good."""
    environment = os.environ | {"TRITON_INTERPRET": "0"} | environment
    command = [sys.executable, HERE / name, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)

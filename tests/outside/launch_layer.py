"""The layer at the paper's shape through Triton's real launcher and a mock driver. Prints what it launches.

python tests/outside/launch_layer.py 90 bfloat16 [float16 ...] [--plant]
"""

import ctypes
import json
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
import triton
from doubles import Watching, build_library
from triton.backends.nvidia.driver import CudaDriver

from abg_fast import EdgeNetwork
from abg_fast.edges import network
from abg_fast.edges.backends import cuda, extension, pytorch
from abg_fast.kernels import normalize, tiles


class Counting(Watching):
    """Counts the operations that would launch a kernel, and leaves out the arithmetic of large ones."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def watch(self, operation, args, kwargs):
        name = operation.__name__
        if not (operation.is_view or "empty" in name or "_unsafe_view" in name):
            self.counts[name] += 1
        if name.startswith("mm."):
            return args[0].new_empty(len(args[0]), args[1].shape[1], dtype=args[2] if args[2:] else None)
        return operation(*args, **kwargs)


def load_driver(folder):
    """Triton links by name, so whatever it names and the mock lacks is a function that succeeds."""
    nvidia = Path(triton.__file__).parent / "backends/nvidia"
    sources = "".join((nvidia / name).read_text() for name in ("driver.c", "driver.py"))
    names = set(re.findall(r"\b(cu[A-Z]\w+)\(", sources))
    weak = [
        f"__attribute__((weak)) int {name}{end}() {{ return 0; }}" for name in names for end in ("", "_v2")
    ]
    (folder / "rest.c").write_text("\n".join(weak))
    flags = [f"-I{nvidia / 'include'}", "-Wl,-soname,libcuda.so.1", folder / "rest.c"]
    build_library("mock_libcuda.c", folder / "libcuda.so.1", *flags)
    os.environ["TRITON_LIBCUDA_PATH"] = str(folder)
    return ctypes.CDLL(str(folder / "libcuda.so.1"))


def pretend(capability):
    """Have CPU tensors take the path of a GPU with this capability."""
    driver = CudaDriver()
    driver.get_current_device = lambda: 0
    driver.get_current_stream = lambda index: 0
    driver.get_device_capability = lambda index: divmod(capability, 10)
    triton.runtime.driver.set_active(driver)
    tiles.machine_of = lambda device: tiles.Machine(divmod(capability, 10), 132)
    network.choose_backend = lambda backend, device, operand: backend
    cuda.place_of = lambda tensor: {}
    cuda.CudaBackend.slab_pairs = lambda self, scratch, _: pytorch.TorchBackend().slab_pairs(scratch, "cuda")
    pytorch._sums_halves_in_float32 = lambda x: x.dtype.itemsize == 2
    pytorch._suits_onednn = lambda x: False


def launch(capability, precision, driver):
    backend = "cuda-hopper" if capability == 90 and precision != "float32" else "cuda-portable"
    edge = EdgeNetwork(2048, 512, backend=backend, precision=precision, memory_budget=32 << 30)
    source, target = (torch.randn(640, 2048, requires_grad=True) for _ in range(2))
    launches, called = ctypes.c_int.in_dll(driver, "launches"), []
    launches.value, extension.CUDA.call = 0, lambda name, on, fields: called.append(name)
    with Counting() as counting:
        edge(source, target).backward(torch.empty(640, 640))
    found = {"triton": launches.value, "extension": len(called), "pytorch": counting.counts.total()}
    found |= {
        "maps": ctypes.c_int.in_dll(driver, "maps").value,
        "operations": dict(counting.counts.most_common()),
    }
    with torch.no_grad():
        edge.eval()(source[:3], target[:1])
    return found


def plant_a_grid_on_its_side():
    run = triton.JITFunction.run
    triton.JITFunction.run = lambda self, *args, grid, **kwargs: run(self, *args, grid=(1, *grid), **kwargs)


if __name__ == "__main__":
    capability, *precisions = (word for word in sys.argv[1:] if word != "--plant")
    torch.cuda.is_available()  # answered once, before there seems to be a driver
    with tempfile.TemporaryDirectory() as folder:
        driver = load_driver(Path(folder))
        pretend(int(capability))
        if "--plant" in sys.argv:
            plant_a_grid_on_its_side()
        normalize.column_normalizers(torch.zeros(2_200_000, 1))  # more blocks than a grid's y or z may have
        print(json.dumps({name: launch(int(capability), name, driver) for name in precisions}, indent=1))

"""Compile every Triton kernel, as its launcher calls it, for one architecture. Needs no GPU.

Prints a JSON line for each compiled variant. Usage: compile_triton.py 90
"""

import json
import sys

import sass
import torch
import triton
from triton.backends.compiler import GPUTarget

from abg_fast.edges.backends.cuda import CudaBackend
from abg_fast.edges.backends.operands import Weight
from abg_fast.kernels import tiles


class Driver:
    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device: 0


def launch_all(ops, extra_rows):
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        # Between them these reach every tile of the table; the types take turns to save time.
        shapes = {torch.bfloat16: [(640, 832), (160, 384)], torch.float16: [(640, 384), (160, 320)]}
        for m, h in shapes.get(dtype, [(640, 64)]):
            n, d = 2 + extra_rows, 832  # enough steps for the loops to be pipelined
            source, target, weight, centre, affine = (
                torch.empty(shape, dtype=dtype) for shape in [(n, d), (m, d), (h, d), (h,), (2, d)]
            )
            z1, z2, logits = (
                torch.empty(n * m, d, dtype=dtype),
                torch.empty(n * m, h, dtype=dtype),
                torch.empty(n * m),
            )
            weight, scoring = Weight(weight), (torch.empty(2, h), torch.empty(h), logits)
            ops.project(source, target, weight, centre, z2, True)
            if m == 640:
                ops.project(source, target, weight, centre, z2, False)
                ops.hidden(z1, affine, weight, centre, z2, dtype != torch.float16)
                ops.hidden_score(z1, affine, weight, centre, *scoring)
                ops.score(z2, *scoring)
    logits = torch.empty(16 + extra_rows, 32 - extra_rows)
    columns = ops.column_normalizers(logits)
    ops.edges(logits, columns, ops.row_normalizers(logits, columns))


def main(capability):
    compiled, run = {}, triton.JITFunction.run

    def compile_only(self, *args, warmup, **kwargs):
        kernel = run(self, *args, warmup=True, **kwargs)
        compiled[kernel.hash] = kernel

    triton.runtime.driver.set_active(Driver(capability))
    triton.JITFunction.run = compile_only
    tiles.machine_of = lambda device: tiles.Machine(divmod(capability, 10), 100)
    launch_all(CudaBackend(), 0)
    first = set(compiled)
    launch_all(CudaBackend(), 15)
    for key, kernel in compiled.items():
        matrix = any(word in kernel.asm["ptx"] for word in ("mma.", "mma_async"))
        facts = {"name": kernel.name, "shared": kernel.metadata.shared, "again": key not in first}
        if capability == 90:
            facts["races"] = sass.early_writes(*sass.disassemble(kernel.asm["cubin"]))
        print(json.dumps(facts | {"matrix": matrix, "pipelined": "cp.async" in kernel.asm["ptx"]}))
    return compiled


if __name__ == "__main__":
    main(int(sys.argv[1]))

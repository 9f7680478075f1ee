"""How a memory budget is spent: the size of a slab, and which slabs are kept."""

from typing import NamedTuple

import torch

from abg_fast.devices import device_memory
from abg_fast.errors import InputError
from abg_fast.precision import sum_type
from abg_fast.sizes import format_bytes

# Forward and backward hold about this many N x M matrices of sums besides the budget.
MATRICES = 10

_DEVICE_SHARE = 0.4  # keeps everything at 512 videos a side on an 80 GB card
_HOST_BUDGET = 4 << 30  # keeps everything at the paper's shape, and is safe in a small container

_CPU_SLAB = 2048  # pairs at least: wide products need that many to reach their rate
_CPU_SCRATCH = 32 << 20  # narrow layers take more, up to this; what is alive at once then stays in cache
_GPU_SLAB = 96 * 1024  # pairs: fills the chip with under 256 MiB of scratch at the paper's widths
_FUSED_SLAB = 1024 * 1024  # pairs: the fused kernels' partial sums stay small


class Shape(NamedTuple):
    sources: int
    targets: int
    features: int
    channels1: int
    channels2: int


class Plan(NamedTuple):
    """Counts of source rows. What is kept is always the first rows, in whole slabs."""

    slab: int  # rows handled at a time
    z1: int  # rows of Z1 kept
    z2: int  # rows of Z2 kept
    grad: int  # rows of the hidden gradient kept within the backward pass
    columns: int  # target rows handled at a time: all of them, unless one pass is all there is
    bytes: int  # what all of that takes


def _is_fused(backend: str) -> bool:
    """Whether these are Hopper's kernels, whose backward pass keeps dZ2 and no gradient as wide as Z1."""
    return backend == "cuda"


def padded_shape(shape: Shape, backend: str) -> Shape:
    """Kernels take widths in multiples of 32. On a CPU, channels that end inside a cache line make
    threads fight over their column sums, which then take ten times as long."""
    multiples = (8, 16, 16) if backend == "torch" else (32, 32, 32)
    d, h1, h2 = (-(-width // step) * step for width, step in zip(shape[2:], multiples, strict=True))
    return Shape(shape.sources, shape.targets, d, h1, h2)


def default_budget(device: torch.device, pairs: int) -> int:
    """A share of the device's whole memory. Free memory would make runs unrepeatable."""
    total = device_memory(device)
    budget = int(_DEVICE_SHARE * max(total - MATRICES * 4 * pairs, total // 8))
    return budget if device.type == "cuda" else min(budget, _HOST_BUDGET)


def row_scratch(shape: Shape, operand: torch.dtype, backend: str) -> int:
    """Bytes of temporaries that one source row needs at the worst point of the backward pass."""
    _, targets, d, h1, h2 = padded_shape(shape, backend)
    if backend == "torch":
        return targets * sum_type(operand).itemsize * (5 * h1 + 4 * h2 + 3 * d)
    unfused = 0 if _is_fused(backend) else h1 + d  # the activations, and |s - t| or its gradient
    return targets * operand.itemsize * (2 * h1 + 2 * h2 + d // 16 + unfused)


def plan_within(
    limit: int | None,
    share: float,
    shape: Shape,
    operand: torch.dtype,
    backend: str,
    device: torch.device,
    backward: bool,
) -> Plan:
    """The plan for `share` of `limit` bytes, or of the device's default budget."""
    scratch = row_scratch(shape, operand, backend)
    if limit is None:
        limit = max(default_budget(device, shape.sources * shape.targets), scratch)
    # Networks that share a budget take turns with the scratch, so each may have one row's worth.
    budget = max(int(limit * share), min(scratch, limit))
    return make_plan(shape, operand, backend, device.type, budget, backward)


def make_plan(
    shape: Shape, operand: torch.dtype, backend: str, device_type: str, budget: int, backward: bool
) -> Plan:
    """Spend `budget` bytes on one slab's scratch, then on Z2, Z1 and the hidden gradient.

    That order saves the most recomputation per byte. Without `backward`, when only running
    statistics are used, nothing is read twice and nothing is kept, and the target can be divided too.
    """
    n, m, d, h1, h2 = padded_shape(shape, backend)
    scratch = row_scratch(shape, operand, backend)
    if scratch > budget >= scratch // m and not backward:
        return Plan(1, 0, 0, 0, columns=budget // (scratch // m), bytes=budget)
    if scratch > budget:
        raise InputError(
            f"a memory budget of {format_bytes(budget)} is too small: one source row against "
            f"{m:,} target rows needs {format_bytes(scratch)}. Raise the budget or use fewer targets"
        )
    best = max(_CPU_SLAB // m, _CPU_SCRATCH // scratch) if device_type == "cpu" else _GPU_SLAB // m
    most = max(1, min(best, budget // 2 // scratch))
    slab = _even_share(n, most)
    if not backward:
        return Plan(slab, 0, 0, 0, columns=m, bytes=slab * scratch)
    used, kept, full = slab * scratch, [], False
    for channels in (h2, h1, h2 if _is_fused(backend) else h1):
        row = m * channels * operand.itemsize
        rows = 0 if full else n if used + n * row <= budget else (budget - used) // row // slab * slab
        used, full = used + rows * row, rows < n
        kept.append(rows)
    if not _is_fused(backend) or full:
        return Plan(slab, z1=kept[1], z2=kept[0], grad=kept[2], columns=m, bytes=used)
    # The only scratch left is dZ1 and partial sums, so slabs can grow. Half the rows at a time keep
    # dZ1 from adding more than a quarter to what is kept.
    used -= slab * scratch
    scratch = m * operand.itemsize * (h1 + d // 16)
    slab = _even_share(n, max(slab, min(_FUSED_SLAB // m, -(-n // 2), (budget - used) // scratch)))
    return Plan(slab, n, n, n, columns=m, bytes=used + slab * scratch)


def _even_share(total: int, most: int) -> int:
    parts = -(-total // most)
    return -(-total // parts)

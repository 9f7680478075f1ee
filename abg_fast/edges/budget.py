"""How a memory budget is spent: the size of a slab, and which slabs are kept."""

from typing import NamedTuple

import torch

from abg_fast.devices import device_memory
from abg_fast.edges.backends.operands import Shape
from abg_fast.edges.backends.pytorch import TorchBackend
from abg_fast.errors import InputError
from abg_fast.sizes import ceil_div, format_bytes

# Forward and backward hold about this many N x M matrices of sums besides the budget.
MATRICES = 10

_DEVICE_SHARE = 0.4  # keeps everything at 512 videos a side on an 80 GB card
_HOST_BUDGET = 4 << 30  # keeps everything at the paper's shape, and is safe in a small container


class Plan(NamedTuple):
    """Counts of source rows. What is kept is always the first rows, in whole slabs."""

    slab: int  # rows handled at a time
    piece: int  # rows of a slab handled at a time in the last pass
    z1: int  # rows of Z1 kept
    z2: int  # rows of Z2 kept
    grad: int  # rows of the hidden gradient kept within the backward pass
    columns: int  # target rows handled at a time: all of them, unless one pass is all there is
    bytes: int  # what all of that takes


def default_budget(device: torch.device, pairs: int) -> int:
    """A share of the device's whole memory. Free memory would make runs unrepeatable."""
    total = device_memory(device)
    budget = int(_DEVICE_SHARE * max(total - MATRICES * 4 * pairs, total // 8))
    return budget if device.type == "cuda" else min(budget, _HOST_BUDGET)


def row_scratch(shape: Shape, operand: torch.dtype, backend: TorchBackend) -> int:
    """Bytes of temporaries that one source row needs at the worst point of the backward pass."""
    return shape.targets * backend.pair_scratch(backend.padded(shape), operand)


def plan_within(
    limit: int | None,
    share: float,
    shape: Shape,
    operand: torch.dtype,
    backend: TorchBackend,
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
    shape: Shape, operand: torch.dtype, backend: TorchBackend, device_type: str, budget: int, backward: bool
) -> Plan:
    """Spend `budget` bytes on one slab's scratch, then on Z2, Z1 and the hidden gradient.

    That order saves the most recomputation per byte. Without `backward`, when only running
    statistics are used, nothing is read twice and nothing is kept, and the target can be divided too.
    """
    shape = backend.padded(shape)
    n, m = shape.sources, shape.targets
    if not backward and (most := backend.inferred_at_once(shape, operand)):
        slab = _even_share(n, most[0])
        return Plan(slab, slab, z1=0, z2=0, grad=0, columns=_even_share(m, most[1]), bytes=0)
    per_pair = backend.pair_scratch(shape, operand)
    scratch = m * per_pair
    if scratch > budget >= per_pair and not backward:
        return Plan(slab=1, piece=1, z1=0, z2=0, grad=0, columns=budget // per_pair, bytes=budget)
    if scratch > budget:
        raise InputError(
            f"a memory budget of {format_bytes(budget)} is too small: one source row against "
            f"{m:,} target rows needs {format_bytes(scratch)}. Raise the budget or use fewer targets"
        )
    best = backend.slab_pairs(per_pair, device_type) // m
    slab = _even_share(n, max(1, min(best, budget // 2 // scratch)))
    if not backward:
        return Plan(slab, slab, z1=0, z2=0, grad=0, columns=m, bytes=slab * scratch)

    spare, kept = budget - slab * scratch, [0, 0, 0]
    for index, channels in enumerate((shape.channels2, shape.channels1, backend.carried_channels(shape))):
        row = m * channels * operand.itemsize
        kept[index] = n if n * row <= spare else spare // row // slab * slab
        spare -= kept[index] * row
        if kept[index] < n:
            break
    z2, z1, grad = kept
    piece = slab
    if grad == n and (larger := backend.slabs_when_kept(shape, operand, spare + slab * scratch)):
        spare += slab * scratch
        slab = _even_share(n, larger.slab)
        piece = _even_share(slab, larger.piece)
        spare -= piece * larger.row_scratch
    return Plan(slab, piece, z1, z2, grad, columns=m, bytes=budget - spare)


def _even_share(total: int, most: int) -> int:
    return ceil_div(total, ceil_div(total, most))

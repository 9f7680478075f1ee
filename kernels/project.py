"""The edge network's first layer, with |s - t| formed in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tiles
from .common import load_tile, store_moments, store_rows


@triton.jit(do_not_specialize=["N", "M"])
def _project(
    source: tl.tensor,
    target: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    centre: tl.tensor,
    moments: tl.tensor,
    N: tl.int32,
    M: tl.int32,
    FIRST: tl.constexpr,
    BLOCKS: tl.constexpr,
    D: tl.constexpr,
    H: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    TMA: tl.constexpr,
) -> None:
    """out[i, j] = |source[i] - target[j]| weightᵀ - centre.

    A tile is one source row by BM target rows by BN channels. Each program takes many tiles, and
    neighbouring programs share their pairs.
    """
    strips = tl.cdiv(M, BM)
    for tile in range(tl.program_id(0), N * strips * BLOCKS, tl.num_programs(0)):
        strip, h0 = tile // BLOCKS, FIRST + tile % BLOCKS * BN
        i, j0 = strip // strips, strip % strips * BM
        z = tl.zeros((BM, BN), tl.float32)
        for d in range(0, D, BK):
            gap = load_tile(target, j0, d, M, D, BM, BK, TMA) - load_tile(source, i, d, N, D, 1, BK, TMA)
            z = tl.dot(tl.abs(gap), load_tile(weight, h0, d, H, D, BN, BK, TMA).T, z, input_precision="ieee")
        j, h = j0 + tl.arange(0, BM), h0 + tl.arange(0, BN)
        z -= tl.load(centre + h, h < H, 0.0).to(tl.float32)[None, :]
        if TMA:
            out.store([i, j0, h0], z.to(out.dtype).reshape(1, BM, BN))
        else:
            store_rows(out, z, i * M + j, j < M, h, H)
        if moments is not None:
            store_moments(moments + tl.cast(strip, tl.int64) * 2 * H, z, j < M, h, H)


def project(
    source: Tensor, target: Tensor, weight: Tensor, centre: Tensor, out: Tensor, measure: bool
) -> Tensor | None:
    """Fill `out` (N·M, H) from source (N, D), target (M, D), weight (H, D) and centre (H).

    With `measure`, return the sums of `out` and of its squares over pairs, (2, H).
    """
    n, m, (h, d) = len(source), len(target), weight.shape
    machine = tiles.machine_of(out.device)
    runs = tiles.channel_runs(machine, out.dtype, m, h)
    strips = n * triton.cdiv(m, runs[0].tile.pairs)
    moments = out.new_empty(strips, 2, h, dtype=torch.float32) if measure else None
    for tile, first, blocks in runs:
        _project[(min(strips * blocks, machine.processors * tile.resident),)](
            source=tile.of(source, 1, tile.depth),
            target=tile.of(target, tile.pairs, tile.depth),
            weight=tile.of(weight, tile.channels, tile.depth),
            out=tile.of(out.view(n, m, h), 1, tile.pairs, tile.channels),
            centre=centre,
            moments=moments,
            N=n,
            M=m,
            FIRST=first,
            BLOCKS=blocks,
            D=d,
            H=h,
            BM=tile.pairs,
            BN=tile.channels,
            BK=tile.depth,
            TMA=tile.tma,
            **tile.options,
        )
    return None if moments is None else moments.sum(0)

"""The edge network's second layer, with the first one's BatchNorm and LeakyReLU applied on load."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tiles
from .common import leaky_relu, load_tile, score_tile, store_moments, store_rows

_TALL = 128  # pairs are one flat run here, so only the last tile is padded


@triton.jit(do_not_specialize=["P"])
def _hidden(
    z1: tl.tensor,
    affine: tl.tensor,
    weight: tl.tensor,
    centre: tl.tensor,
    out: tl.tensor,
    moments: tl.tensor,
    score_affine: tl.tensor,
    score_weight: tl.tensor,
    scores: tl.tensor,
    P: tl.int32,
    FIRST: tl.constexpr,
    BLOCKS: tl.constexpr,
    K: tl.constexpr,
    H: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    TMA: tl.constexpr,
) -> None:
    """z2 = leaky_relu(z1 * affine[0] + affine[1]) weightᵀ - centre.

    It goes to `out`, or is scored at once: row b of `scores` takes channel block b's share.
    """
    operand: tl.constexpr = centre.dtype.element_ty
    strip, block = tl.program_id(0) // BLOCKS, tl.program_id(0) % BLOCKS
    p0, h0 = strip * BM, FIRST + block * BN
    z = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        scale, shift = load_tile(affine, 0, k, 2, K, 1, BK, TMA), load_tile(affine, 1, k, 2, K, 1, BK, TMA)
        active = leaky_relu(load_tile(z1, p0, k, P, K, BM, BK, TMA) * scale + shift).to(operand)
        z = tl.dot(active, load_tile(weight, h0, k, H, K, BN, BK, TMA).T, z, input_precision="ieee")
    p, h = p0 + tl.arange(0, BM), h0 + tl.arange(0, BN)
    z -= tl.load(centre + h, h < H, 0.0).to(tl.float32)[None, :]
    if out is not None:
        if TMA:
            out.store([p0, h0], z.to(operand))
        else:
            store_rows(out, z, p, p < P, h, H)
    if moments is not None:
        store_moments(moments + strip.to(tl.int64) * 2 * H, z, p < P, h, H)
    if scores is not None:
        share = score_tile(z.to(operand), score_affine, score_weight, h, H)
        tl.store(scores + block.to(tl.int64) * P + p, share, p < P)


def _runs(z1: Tensor, weight: Tensor) -> list[tiles.Run]:
    return tiles.channel_runs(tiles.machine_of(z1.device), z1.dtype, _TALL, len(weight))


def _launch(
    run: tiles.Run,
    z1: Tensor,
    affine: Tensor,
    weight: Tensor,
    centre: Tensor,
    *,
    out: Tensor | None = None,
    moments: Tensor | None = None,
    score_affine: Tensor | None = None,
    score_weight: Tensor | None = None,
    scores: Tensor | None = None,
) -> None:
    (tile, first, blocks), (h, k) = run, weight.shape
    _hidden[(triton.cdiv(len(z1), tile.pairs) * blocks,)](
        z1=tile.of(z1, tile.pairs, tile.depth),
        affine=tile.of(affine, 1, tile.depth),
        weight=tile.of(weight, tile.channels, tile.depth),
        centre=centre,
        out=None if out is None else tile.of(out, tile.pairs, tile.channels),
        moments=moments,
        score_affine=score_affine,
        score_weight=score_weight,
        scores=scores,
        P=len(z1),
        FIRST=first,
        BLOCKS=blocks,
        K=k,
        H=h,
        BM=tile.pairs,
        BN=tile.channels,
        BK=tile.depth,
        TMA=tile.tma,
        **tile.options,
    )


def hidden(
    z1: Tensor, affine: Tensor, weight: Tensor, centre: Tensor, out: Tensor, measure: bool
) -> Tensor | None:
    """Fill `out` (P, H) from z1 (P, K), affine (2, K), weight (H, K) and centre (H), all of one type.

    With `measure`, return the sums of `out` and of its squares over pairs, (2, H).
    """
    runs = _runs(z1, weight)
    strips = triton.cdiv(len(z1), runs[0].tile.pairs)
    moments = out.new_empty(strips, 2, len(weight), dtype=torch.float32) if measure else None
    for run in runs:
        _launch(run, z1, affine, weight, centre, out=out, moments=moments)
    return None if moments is None else moments.sum(0)


def hidden_score(
    z1: Tensor,
    affine: Tensor,
    weight: Tensor,
    centre: Tensor,
    score_affine: Tensor,
    score_weight: Tensor,
    out: Tensor,
) -> None:
    """`hidden` and then `score` into `out` (P), with nothing stored in between."""
    shares = []
    for run in _runs(z1, weight):
        scores = out.new_empty(run.blocks, len(z1))
        _launch(
            run,
            z1,
            affine,
            weight,
            centre,
            score_affine=score_affine,
            score_weight=score_weight,
            scores=scores,
        )
        shares.append(scores)
    torch.sum(torch.cat(shares) if len(shares) > 1 else shares[0], 0, out=out)

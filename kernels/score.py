"""The edge network's last layer: one logit a pair."""

import triton
import triton.language as tl
from torch import Tensor

from .common import score_tile

_PAIRS, _CHANNELS = 64, 64


@triton.jit(do_not_specialize=["P"], do_not_specialize_on_alignment=["out"])
def _score(
    z2: tl.tensor,
    affine: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    P: tl.int32,
    H: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """out = leaky_relu(z2 * affine[0] + affine[1]) weight."""
    p = tl.program_id(0).to(tl.int64) * BM + tl.arange(0, BM)
    logits = tl.zeros((BM,), tl.float32)
    for h0 in range(0, H, BN):
        h = h0 + tl.arange(0, BN)
        z = tl.load(z2 + p[:, None] * H + h[None, :], (p < P)[:, None] & (h < H)[None, :], 0.0)
        logits += score_tile(z, affine, weight, h, H)
    tl.store(out + p, logits, p < P)


def score(z2: Tensor, affine: Tensor, weight: Tensor, out: Tensor) -> None:
    """Fill `out` (P) from z2 (P, H) and the float32 affine (2, H) and weight (H)."""
    pairs, channels = z2.shape
    grid = (triton.cdiv(pairs, _PAIRS),)
    _score[grid](z2, affine, weight, out, P=pairs, H=channels, BM=_PAIRS, BN=_CHANNELS, enable_fp_fusion=True)

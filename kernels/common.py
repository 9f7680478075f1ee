"""Pieces that several kernels inline."""

import triton
import triton.language as tl


@triton.jit
def leaky_relu(y: tl.tensor) -> tl.tensor:
    return tl.maximum(y, y * 0.01)


@triton.jit
def log_sigmoid(x: tl.tensor) -> tl.tensor:
    return tl.minimum(x, 0.0, propagate_nan=tl.PropagateNan.ALL) - tl.log(1.0 + tl.exp(-tl.abs(x)))


@triton.jit
def store_moments(moments: tl.tensor, z: tl.tensor, live: tl.tensor, h: tl.tensor, H: tl.constexpr):
    """Write the sum and the sum of squares of a tile's `live` rows to `moments`, (2, H)."""
    z = tl.where(live[:, None], z, 0.0)
    tl.store(moments + h, tl.sum(z, 0), h < H)
    tl.store(moments + H + h, tl.sum(z * z, 0), h < H)


@triton.jit
def score_tile(
    z: tl.tensor, affine: tl.tensor, weight: tl.tensor, h: tl.tensor, H: tl.constexpr
) -> tl.tensor:
    """The part of each pair's logit that channels `h` give."""
    scale, shift = tl.load(affine + h, h < H, 0.0), tl.load(affine + H + h, h < H, 0.0)
    active = leaky_relu(z.to(tl.float32) * scale[None, :] + shift[None, :])
    return tl.sum(active * tl.load(weight + h, h < H, 0.0)[None, :], 1)

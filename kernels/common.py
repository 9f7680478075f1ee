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
def load_tile(
    x: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
    TMA: tl.constexpr,
) -> tl.tensor:
    """BM x BK of `x`, (rows, WIDTH), with zeros past its end. With TMA, `x` is a descriptor."""
    if TMA:
        tile = x.load([row, column])
    else:
        tl.static_assert(WIDTH % BK == 0)
        r = tl.arange(0, BM)[:, None]
        corner = x + tl.cast(row, tl.int64) * WIDTH + column
        tile = tl.load(corner + r * WIDTH + tl.arange(0, BK)[None, :], row + r < rows, 0.0)
    return tile


@triton.jit
def store_rows(
    out: tl.tensor, z: tl.tensor, rows: tl.tensor, live: tl.tensor, h: tl.tensor, H: tl.constexpr
) -> None:
    """Write a tile's `live` rows by pointer."""
    tl.store(out + rows.to(tl.int64)[:, None] * H + h[None, :], z, live[:, None] & (h < H)[None, :])


@triton.jit
def store_moments(moments: tl.tensor, z: tl.tensor, live: tl.tensor, h: tl.tensor, H: tl.constexpr) -> None:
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

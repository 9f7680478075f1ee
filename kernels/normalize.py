"""The double normalisation of Eq. 1, in the log domain."""

import triton
import triton.language as tl
from torch import Tensor

from .common import log_sigmoid

_ROWS, _COLUMNS = 32, 128


@triton.jit(do_not_specialize=["N", "M"])
def _normalize(
    logits: tl.tensor,
    columns: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    N: tl.int32,
    M: tl.int32,
    BN: tl.constexpr,
    BM: tl.constexpr,
) -> None:
    """One step on one tile of a = log_sigmoid(logits), by which normalisers are known so far.

    None:     out[tile row, j]    = logsumexp_i a
    Columns:  out[tile column, i] = logsumexp_j (a - columns)
    Both:     out[i, j]           = exp(a - columns - rows)
    """
    across = tl.cdiv(M, BM)
    tile_row, tile_column = tl.program_id(0) // across, tl.program_id(0) % across
    i, j = tile_row * BN + tl.arange(0, BN), tile_column * BM + tl.arange(0, BM)
    cells, live = i.to(tl.int64)[:, None] * M + j[None, :], (i < N)[:, None] & (j < M)[None, :]
    a = log_sigmoid(tl.load(logits + cells, live, 0.0))
    if columns is None:
        a = tl.where((i < N)[:, None], a, -float("inf"))
        tl.store(out + tile_row.to(tl.int64) * M + j, _logsumexp(a, 0), j < M)
    else:
        a -= tl.load(columns + j, j < M, 0.0)[None, :]
        if rows is None:
            a = tl.where((j < M)[None, :], a, -float("inf"))
            tl.store(out + tile_column.to(tl.int64) * N + i, _logsumexp(a, 1), i < N)
        else:
            a -= tl.load(rows + i, i < N, 0.0)[:, None]
            tl.store(out + cells, tl.exp(tl.where(live, a, 0.0)), live)


@triton.jit
def _logsumexp(a: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    top = tl.max(a, AXIS)
    return top + tl.log(tl.sum(tl.exp(a - tl.expand_dims(top, AXIS)), AXIS))


def _launch(logits: Tensor, columns: Tensor | None, rows: Tensor | None, *shape: int) -> Tensor:
    (n, m), out = logits.shape, logits.new_empty(shape)
    grid = (triton.cdiv(n, _ROWS) * triton.cdiv(m, _COLUMNS),)
    _normalize[grid](
        logits, columns, rows, out, N=n, M=m, BN=_ROWS, BM=_COLUMNS, num_warps=8, enable_fp_fusion=True
    )
    return out


def column_normalizers(logits: Tensor) -> Tensor:
    """(M) from contiguous float32 logits (N, M)."""
    n, m = logits.shape
    return _launch(logits, None, None, triton.cdiv(n, _ROWS), m).logsumexp(0)


def row_normalizers(logits: Tensor, columns: Tensor) -> Tensor:
    """(N), once the columns are normalised."""
    n, m = logits.shape
    return _launch(logits, columns, None, triton.cdiv(m, _COLUMNS), n).logsumexp(0)


def edges(logits: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
    """The edge map (N, M)."""
    return _launch(logits, columns, rows, *logits.shape)

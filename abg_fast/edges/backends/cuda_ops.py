"""The slab operations on a GPU: Triton forward, the CUDA extension backward.

Each is documented at its twin in `TorchOps`. Widths are multiples of 32 here.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from abg_fast.edges.backends import extension
from abg_fast.edges.backends.extension import TYPES, call
from abg_fast.edges.backends.torch_ops import Hidden, HiddenSums, TorchOps
from abg_fast.kernels import normalize, tiles
from abg_fast.kernels.hidden import hidden, hidden_score
from abg_fast.kernels.project import project
from abg_fast.kernels.score import score

_MOST_SPLITS = 16
_ROWS_PER_SPLIT = 8  # at least, to repay loading a tile's target rows
_PAIRS_PER_ROW = 640  # `_splits` counts work in source rows, as at the paper's shape


def _floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def _processors(x: Tensor) -> int:
    return tiles.machine_of(x.device).processors


def _norm(grad: Tensor, z: Tensor, affine: Tensor) -> tuple[Any, ...]:
    return TYPES[z.dtype], grad.ndim == 1, grad, z, affine, *z.shape


def _norm_sums(grad: Tensor, z: Tensor, affine: Tensor, active: Tensor | None = None) -> Tensor:
    sums = _floats(z, cdiv(len(z), extension.library().SUM_ROWS), 2, z.shape[1])
    call("norm_sums", z, _norm(grad, z, affine), sums, active)
    return sums.sum(0)


def _hidden(dz2: Tensor, layer: Hidden) -> tuple[Any, ...]:
    return TYPES[dz2.dtype], dz2, layer.z1, layer.affine, *layer.z1.shape, dz2.shape[1]


def _pairs(dz: Tensor, source: Tensor, target: Tensor) -> tuple[Any, ...]:
    return TYPES[dz.dtype], source, target, len(source), *target.shape


@lru_cache(maxsize=256)
def _splits(blocks: int, rows: int, resident: int) -> int:
    """Into how many ranges to cut the source rows, so that the last wave of blocks is nearly full.

    A split also writes its own partial sums, which is taken to cost as much as two rows.
    """
    choices = range(1, min(cdiv(rows, _ROWS_PER_SPLIT), _MOST_SPLITS) + 1)
    return min(choices, key=lambda splits: cdiv(blocks * splits, resident) * (cdiv(rows, splits) + 2))


def _input_grads(source: Tensor, target: Tensor, per_processor: int) -> tuple[Tensor, Tensor, int]:
    library, (m, d) = extension.library(), target.shape
    strips, resident = cdiv(m, library.TARGET_TILE), per_processor * _processors(source)
    splits = _splits(strips * cdiv(d, library.INPUT_TILE), len(source), resident)
    return _floats(source, strips, *source.shape), _floats(source, splits, m, d), splits


class CudaOps(TorchOps):
    """For any GPU from sm_80 on. Plain products go to `torch.mm`, and so to the vendor's best."""

    project = staticmethod(project)
    hidden = staticmethod(hidden)
    score = staticmethod(score)
    hidden_score = staticmethod(hidden_score)
    column_normalizers = staticmethod(normalize.column_normalizers)
    row_normalizers = staticmethod(normalize.row_normalizers)
    edges = staticmethod(normalize.edges)

    def arranged(self, weight: Tensor) -> Tensor:
        return weight

    def score_sums(self, grad: Tensor, z2: Tensor, affine: Tensor) -> Tensor:
        return _norm_sums(grad, z2, affine)

    def score_grad(self, grad: Tensor, z2: Tensor, affine: Tensor, terms: Tensor) -> Tensor:
        dz2 = torch.empty_like(z2)
        call("norm_grad", z2, _norm(grad, z2, affine), terms, dz2)
        return dz2

    def carry(self, dz2: Tensor, layer: Hidden) -> Tensor:
        """The gradient of the activations. Applying the slope again costs less than writing v."""
        return dz2 @ layer.weight

    def hidden_sums(self, dz2: Tensor, layer: Hidden, weight_grad: bool) -> HiddenSums:
        carried = self.carry(dz2, layer)
        active = torch.empty_like(carried) if weight_grad else None
        sums = _norm_sums(carried, layer.z1, layer.affine, active)
        return HiddenSums(carried, sums, None if active is None else self.outer_sum(dz2, active))

    def hidden_grad(self, carried: Tensor, layer: Hidden, terms: Tensor) -> Tensor:
        call("norm_grad", carried, _norm(carried, layer.z1, layer.affine), terms, carried)
        return carried

    def weight_grad(self, dz: Tensor, source: Tensor, target: Tensor) -> Tensor:
        gaps = dz.new_empty(len(dz), source.shape[1])
        call("fill_gaps", dz, _pairs(dz, source, target), gaps)
        return self.outer_sum(dz, gaps)

    def input_grad(self, dz: Tensor, weight: Tensor, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        ds, dt, _ = out = _input_grads(source, target, per_processor=2)
        call("reduce_by_sign", dz, _pairs(dz, source, target), dz @ weight, out)
        return ds.sum(0), dt.sum(0)

    def row_sums(self, grad: Tensor, edges: Tensor) -> Tensor:
        p = _floats(grad, len(grad))
        call("row_sums", grad, (grad, edges, *grad.shape), p)
        return p

    def column_sums(self, grad: Tensor, edges: Tensor, p: Tensor) -> Tensor:
        q = _floats(grad, cdiv(len(grad), extension.library().SUM_ROWS), grad.shape[1])
        call("column_sums", grad, (grad, edges, *grad.shape), p, q)
        return q.sum(0)

    def logit_grad(
        self, grad: Tensor, edges: Tensor, logits: Tensor, columns: Tensor, p: Tensor, q: Tensor
    ) -> Tensor:
        out = _floats(grad, *grad.shape)
        call("logit_grad", grad, (grad, edges, *grad.shape), logits, columns, p, q, out)
        return out


class HopperOps(CudaOps):
    """For sm_90 and half types: |s - t|, the activations and their gradients never reach memory."""

    def carry(self, dz2: Tensor, layer: Hidden) -> Tensor:
        return dz2

    def hidden_sums(self, dz2: Tensor, layer: Hidden, weight_grad: bool) -> HiddenSums:
        (h2, h1), tile = layer.weight.shape, extension.library().CHANNEL_TILE
        splits = _splits(cdiv(h1, tile) * cdiv(h2, tile), cdiv(len(dz2), _PAIRS_PER_ROW), _processors(dz2))
        parts = _floats(dz2, splits, 2, h1, h2)
        call("hopper_hidden_sums", dz2, _hidden(dz2, layer), parts, splits)
        # dZ2's products with the slope and with slope·z1. An activation is slope·(scale·z1 + shift).
        products, (scale, shift) = parts.sum(0), layer.affine[..., None]
        dw2 = (products[0] * shift).addcmul_(products[1], scale).T if weight_grad else None
        return HiddenSums(dz2, (products * layer.weight.T).sum(2), dw2)

    def hidden_grad(self, carried: Tensor, layer: Hidden, terms: Tensor) -> Tensor:
        (h2, h1), dz1 = layer.weight.shape, torch.empty_like(layer.z1)
        weight = layer.weight.T.view(-1, 4, 4, 2, h2).transpose(1, 2).contiguous()  # see csrc/launches.h
        splits = max(1, _processors(dz1) // cdiv(h1, extension.library().HIDDEN_TILE))
        call("hopper_hidden_grad", dz1, _hidden(carried, layer), weight, terms, dz1, splits)
        return dz1

    def weight_grad(self, dz: Tensor, source: Tensor, target: Tensor) -> Tensor:
        library, d, h = extension.library(), source.shape[1], dz.shape[1]
        blocks = cdiv(d, library.WEIGHT_TILE) * cdiv(h, library.CHANNEL_TILE)
        splits = _splits(blocks, len(source), _processors(dz))
        dw = _floats(dz, splits, d, h)
        call("hopper_weight_grad", dz, _pairs(dz, source, target), dz, h, dw, splits)
        return dw.sum(0).T

    def input_grad(self, dz: Tensor, weight: Tensor, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        ds, dt, _ = out = _input_grads(source, target, per_processor=1)
        call("hopper_input_grad", dz, _pairs(dz, source, target), dz, weight.T.contiguous(), dz.shape[1], out)
        return ds.sum(0), dt.sum(0)

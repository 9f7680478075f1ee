"""The slab operations on a GPU: Triton forward, the CUDA extension backward.

Each is documented at its twin in `TorchBackend`.
"""

import importlib.util
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from abg_fast.edges.backends import extension
from abg_fast.edges.backends.operands import Hidden, HiddenSums, KeptSlabs, Shape, Weight
from abg_fast.edges.backends.portable import PortableBackend, floats, norm_fields, pair_fields
from abg_fast.precision import HALF_TYPES
from abg_fast.sizes import ceil_div

_MOST_SPLITS = 16
_ROWS_PER_SPLIT = 8  # at least, to repay loading a tile's target rows
_PAIRS_PER_ROW = 640  # `_splits` counts work in source rows, as at the paper's shape
_FUSED_SLAB = 1024 * 1024  # pairs: the fused kernels' partial sums stay small


@cache
def _triton(kernel: str) -> ModuleType:
    """A file of kernels/. Triton is imported only once a GPU is in use."""
    return importlib.import_module(f"abg_fast.kernels.{kernel}")


def place_of(x: Tensor) -> dict[str, int]:
    return {"device": x.device.index, "stream": torch.cuda.current_stream(x.device).cuda_stream}


def _launch(name: str, on: Tensor, **fields: Any) -> None:
    """On the device and current stream of `on`."""
    extension.CUDA.call(name, on, place_of(on) | fields)


def _processors(x: Tensor) -> int:
    return _triton("tiles").machine_of(x.device).processors


def _edge_fields(grad: Tensor, edges: Tensor) -> dict[str, Any]:
    return {"grad": grad, "edges": edges, "rows": grad.shape[0], "columns": grad.shape[1]}


def _hidden_fields(dz2: Tensor, layer: Hidden) -> dict[str, Any]:
    pairs, channels1 = layer.z1.shape
    sizes = {"pairs": pairs, "channels1": channels1, "channels2": dz2.shape[1]}
    return {"dz2": dz2, "z1": layer.z1, "affine": layer.affine, **sizes}


@lru_cache(maxsize=256)
def _splits(blocks: int, rows: int, resident: int) -> int:
    """Into how many ranges to cut the source rows, so that the last wave of blocks is nearly full.

    A split also writes its own partial sums, which is taken to cost as much as two rows.
    """
    choices = range(1, min(ceil_div(rows, _ROWS_PER_SPLIT), _MOST_SPLITS) + 1)
    return min(choices, key=lambda splits: ceil_div(blocks * splits, resident) * (ceil_div(rows, splits) + 2))


def _sum_input_grads(
    kernel: str, per_processor: int, on: Tensor, source: Tensor, target: Tensor, ds: Tensor, **fields: Any
) -> Tensor:
    """Launch a kernel that leaves partial sums of ds and dt, and add them up."""
    library, (m, d) = extension.CUDA.library(), target.shape
    strips, resident = ceil_div(m, library.TARGET_TILE), per_processor * _processors(source)
    splits = _splits(strips * ceil_div(d, library.INPUT_TILE), len(source), resident)
    ds_parts, dt_parts = floats(source, strips, *source.shape), floats(source, splits, m, d)
    _launch(kernel, on, **pair_fields(source, target), ds=ds_parts, dt=dt_parts, splits=splits, **fields)
    torch.sum(ds_parts, 0, out=ds)
    return dt_parts.sum(0)


class CudaBackend(PortableBackend):
    """For any GPU from sm_80 on."""

    name = "cuda-portable"
    launch_bound = True
    feature_multiple = channel_multiple = 32

    def mismatch(self, device: torch.device, operand: torch.dtype) -> str:
        if device.type != "cuda":
            return f"the inputs are on {device}"
        return "the kernels have no float64" if operand == torch.float64 else ""

    def fault(self, device: torch.device) -> str:
        if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
            card = torch.cuda.get_device_name(device)
            return f"the kernels need NVIDIA's sm_80 or later, and this is {card}"
        if importlib.util.find_spec("triton") is None:
            return "Triton is not installed"
        if found := extension.CUDA.problem():
            return found
        try:
            with torch.cuda.device(device):
                extension.CUDA.library().check_device(torch.cuda.current_device())
        except RuntimeError as error:
            advice = "rebuild it with a toolkit no newer than the driver"
            return f"the extension cannot use this GPU ({error}); {advice}"
        return ""

    def project(
        self, source: Tensor, target: Tensor, weight: Weight, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        return _triton("project").project(source, target, weight.values, centre, out, measure)

    def hidden(
        self, z1: Tensor, affine: Tensor, weight: Weight, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        return _triton("hidden").hidden(z1, affine, weight.values, centre, out, measure)

    def score(self, z2: Tensor, affine: Tensor, weight: Tensor, out: Tensor) -> None:
        _triton("score").score(z2, affine, weight, out)

    def hidden_score(
        self,
        z1: Tensor,
        affine: Tensor,
        weight: Weight,
        centre: Tensor,
        score_affine: Tensor,
        score_weight: Tensor,
        out: Tensor,
    ) -> None:
        _triton("hidden").hidden_score(z1, affine, weight.values, centre, score_affine, score_weight, out)

    def launch(self, name: str, on: Tensor, **fields: Any) -> None:
        _launch(name, on, **fields)

    def norm_sums(self, grad: Tensor, z: Tensor, affine: Tensor, active: Tensor | None = None) -> Tensor:
        parts = floats(z, ceil_div(len(z), extension.CUDA.library().SUM_ROWS), 2, z.shape[1])
        _launch("norm_sums", z, **norm_fields(grad, z, affine), sums=parts, active=active)
        return parts.sum(0)

    def reduce_by_sign(self, dx: Tensor, source: Tensor, target: Tensor, ds: Tensor) -> Tensor:
        return _sum_input_grads("reduce_by_sign", 2, dx, source, target, ds, dx=dx)

    def column_normalizers(self, logits: Tensor) -> Tensor:
        return _triton("normalize").column_normalizers(logits)

    def row_normalizers(self, logits: Tensor, columns: Tensor) -> Tensor:
        return _triton("normalize").row_normalizers(logits, columns)

    def edges(self, logits: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
        return _triton("normalize").edges(logits, columns, rows)

    def row_sums(self, grad: Tensor, edges: Tensor) -> Tensor:
        p = floats(grad, len(grad))
        _launch("row_sums", grad, **_edge_fields(grad, edges), p=p)
        return p

    def column_sums(self, grad: Tensor, edges: Tensor, p: Tensor) -> Tensor:
        q = floats(grad, ceil_div(len(grad), extension.CUDA.library().SUM_ROWS), grad.shape[1])
        _launch("column_sums", grad, **_edge_fields(grad, edges), p=p, q=q)
        return q.sum(0)

    def logit_grad(
        self, grad: Tensor, edges: Tensor, logits: Tensor, columns: Tensor, p: Tensor, q: Tensor
    ) -> Tensor:
        out = floats(grad, *grad.shape)
        fields = _edge_fields(grad, edges)
        _launch("logit_grad", grad, **fields, logits=logits, normalizers=columns, p=p, q=q, out=out)
        return out


def _for_hidden_grad(weight: Tensor) -> Tensor:
    """The order of rows that csrc/launches.h describes."""
    return weight.T.view(-1, 4, 4, 2, len(weight)).transpose(1, 2).contiguous()


class HopperBackend(CudaBackend):
    """For sm_90 and half types: |s - t|, the activations and their gradients never reach memory."""

    name = "cuda-hopper"

    def mismatch(self, device: torch.device, operand: torch.dtype) -> str:
        if found := super().mismatch(device, operand):
            return found
        if operand not in HALF_TYPES or torch.cuda.get_device_capability(device) != (9, 0):
            return "the fused backward pass is for half types on Hopper"
        return ""

    def pair_scratch(self, shape: Shape, operand: torch.dtype) -> int:
        return operand.itemsize * (2 * shape.channels1 + 2 * shape.channels2 + shape.features // 16)

    def carried_channels(self, shape: Shape) -> int:
        return shape.channels2

    def slabs_when_kept(self, shape: Shape, operand: torch.dtype, spare: int) -> KeptSlabs | None:
        # The only scratch left is the last pass's: dZ1, and the partial sums of ds. Half the rows at a
        # time keep dZ1 from adding more than a quarter to what is kept.
        row = shape.targets * operand.itemsize * (shape.channels1 + shape.features // 16)
        piece = max(1, min(_FUSED_SLAB // shape.targets, ceil_div(shape.sources, 2), spare // row))
        # The passes before it need only partial sums, a fraction of that.
        return KeptSlabs(max(piece, min(_FUSED_SLAB // shape.targets, 2 * piece)), piece, row)

    def carry(self, dz2: Tensor, layer: Hidden) -> Tensor:
        return dz2

    def hidden_sums(self, dz2: Tensor, layer: Hidden, weight_grad: bool) -> HiddenSums:
        (h2, h1), tile = layer.weight.values.shape, extension.CUDA.library().CHANNEL_TILE
        blocks = ceil_div(h1, tile) * ceil_div(h2, tile)
        splits = _splits(blocks, ceil_div(len(dz2), _PAIRS_PER_ROW), _processors(dz2))
        parts = floats(dz2, splits, 2, h1, h2)
        _launch("hopper_hidden_sums", dz2, **_hidden_fields(dz2, layer), sums=parts, splits=splits)
        # dZ2's products with the slope and with slope·z1. An activation is slope·(scale·z1 + shift).
        products, (scale, shift) = parts.sum(0), layer.affine[..., None]
        dw2 = (products[0] * shift).addcmul_(products[1], scale).T if weight_grad else None
        return HiddenSums(dz2, (products * layer.weight.values.T).sum(2), dw2)

    def hidden_grad(self, carried: Tensor, layer: Hidden, terms: Tensor) -> Tensor:
        dz1, weight = torch.empty_like(layer.z1), layer.weight.laid_out(_for_hidden_grad)
        splits = max(1, _processors(dz1) // ceil_div(dz1.shape[1], extension.CUDA.library().HIDDEN_TILE))
        fields = _hidden_fields(carried, layer)
        _launch("hopper_hidden_grad", dz1, **fields, weight=weight, terms=terms, out=dz1, splits=splits)
        return dz1

    def weight_grad(self, dz: Tensor, source: Tensor, target: Tensor) -> Tensor:
        library, d, h = extension.CUDA.library(), source.shape[1], dz.shape[1]
        blocks = ceil_div(d, library.WEIGHT_TILE) * ceil_div(h, library.CHANNEL_TILE)
        splits = _splits(blocks, len(source), _processors(dz))
        dw = floats(dz, splits, d, h)
        _launch(
            "hopper_weight_grad", dz, **pair_fields(source, target), dz=dz, channels=h, dw=dw, splits=splits
        )
        return dw.sum(0).T

    def input_grad(self, dz: Tensor, weight: Weight, source: Tensor, target: Tensor, ds: Tensor) -> Tensor:
        fields = {"dz": dz, "weight": weight.transposed.laid_out(Tensor.contiguous), "channels": dz.shape[1]}
        return _sum_input_grads("hopper_input_grad", 1, dz, source, target, ds, **fields)

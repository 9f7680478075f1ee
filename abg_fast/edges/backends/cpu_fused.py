"""The slab operations on a CPU, with products of our own.

Each is documented at its twin in `TorchBackend`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from abg_fast.edges.backends import cpu_sparse, processor
from abg_fast.edges.backends.cpu import CpuBackend, moments_for
from abg_fast.edges.backends.extension import CPU
from abg_fast.edges.backends.operands import Hidden, HiddenSums, KeptSlabs, Layer, Least, Shape, Sides, Weight
from abg_fast.edges.backends.portable import floats, norm_fields, pair_fields
from abg_fast.edges.backends.processor import run

_FUSED_SLAB = 4096  # pairs at least, which repays adding up the weights' gradients
_FUSED_SCRATCH = 8 << 20  # narrow layers take more pairs, up to this
_INFERRED = 1 << 16  # pairs at a time: a second or so at the paper's widths, so Ctrl-C is soon heard
_LOOKUP_SLAB = 192  # source rows, over which a target row's lookups repay adding up their result
_LEAST_FOR_LOOKUPS = {"avx512": Least(96, 16, 4096), "avx2": Least(64, 8, 1024)}


def _packed(weight: Tensor, kernel: str = "pack") -> Tensor:
    columns, depth = weight.shape
    size = 4 if weight.dtype == torch.float32 else CPU.library().packed_bytes(processor.set_index())
    out, transposed = weight.new_empty(columns * depth * size, dtype=torch.uint8), not weight.is_contiguous()
    stored = weight.T if transposed else weight
    run(kernel, stored, weight=stored, transposed=transposed, columns=columns, depth=depth, out=out)
    return out


_packed_sparse = partial(_packed, kernel="pack_sparse")


def _weight_fields(weight: Weight, layout: Callable[[Tensor], Tensor] = _packed) -> dict[str, Any]:
    columns, depth = weight.values.shape
    return {"weight": weight.laid_out(layout), "columns": columns, "depth": depth}


def _recentre(z: Tensor) -> Tensor:
    rows, channels = z.shape
    centre = z.new_empty(channels)
    run("recentre", z, z=z, rows=rows, channels=channels, centre=centre)
    return centre


def _tiled(weight: Tensor) -> Tensor:
    channels, features = CPU.library().lookup_tile(processor.set_index())
    return weight.view(-1, channels, weight.shape[1] // features, features).transpose(1, 2).contiguous()


def _lookups_pay(sources: int, targets: int, features: int) -> bool:
    """Where they were measured to beat the products. Each table serves a row's features, each addition to
    the gradients a row's pairs, and tiling the weight all the pairs."""
    least = _LEAST_FOR_LOOKUPS.get(processor.instruction_set().removesuffix("_bf16"))
    return least is not None and least.reached_by(sources, targets, features)


def _sparse_pays(source: Tensor, target: Tensor, channels: int) -> bool:
    return cpu_sparse.pays(source.shape[0], target.shape[0], source.shape[1], channels, source.dtype)


def _first_product(
    kernel: str, source: Tensor, target: Tensor, weight: Weight
) -> tuple[str, Callable[[Tensor], Tensor]]:
    """The faster form of `kernel`, and the layout of the weight that it reads."""
    if _sparse_pays(source, target, weight.values.shape[0]):
        return f"{kernel}_sparse", _packed_sparse
    return kernel, _packed


class FusedCpuBackend(CpuBackend):
    """Products of our own: |s - t|, the activations and the gradient of |s - t| never leave the cache."""

    name = "cpu-fused"

    def preferred(self, operand: torch.dtype) -> bool:
        """Matrix units, Intel's or on Arm, are reached only through the library."""
        if operand == torch.bfloat16 and processor.has_matrix_unit():
            return False
        return processor.instruction_set().startswith("avx")

    def pair_scratch(self, shape: Shape, operand: torch.dtype) -> int:
        return operand.itemsize * (2 * shape.channels1 + 2 * shape.channels2)

    def slab_pairs(self, pair_scratch: int, device_type: str) -> int:
        return max(_FUSED_SLAB, _FUSED_SCRATCH // pair_scratch)

    def inferred_at_once(self, shape: Shape, operand: torch.dtype) -> tuple[int, int] | None:
        if cpu_sparse.pays(*shape[:4], operand):
            targets = min(shape.targets, cpu_sparse.MOST_ROWS)
            return min(_INFERRED // targets, cpu_sparse.MOST_ROWS), targets
        return max(1, _INFERRED // shape.targets), shape.targets

    def slabs_when_kept(self, shape: Shape, operand: torch.dtype, spare: int) -> KeptSlabs | None:
        row = shape.targets * operand.itemsize * shape.channels2  # the only scratch left is dZ2
        rows = max(_FUSED_SLAB // shape.targets, _FUSED_SCRATCH // row)
        if _lookups_pay(shape.sources, shape.targets, shape.features):
            rows = max(rows, _LOOKUP_SLAB)
        rows = max(1, min(rows, spare // row))
        return KeptSlabs(rows, rows, row)

    def linear(self, x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
        pairs, centre = x.shape[0], None if bias is None else -bias
        out = self.empty_slab(x, pairs, weight.values.shape[0])
        run("linear", x, x=x, pairs=pairs, **_weight_fields(weight), centre=centre, out=out, sums=None)
        return out

    def first_centre(self, source: Tensor, target: Tensor, weight: Weight) -> tuple[Tensor, Tensor]:
        fields = pair_fields(source.contiguous(), target.contiguous()) | _weight_fields(weight)
        sample = source.new_empty(source.shape[0] * target.shape[0], fields["columns"])
        run("project", sample, **fields, centre=None, out=sample, sums=None)
        return _recentre(sample), sample

    def second_centre(self, sample: Tensor, affine: Tensor, weight: Weight) -> Tensor:
        fields = norm_fields(None, sample, affine) | _weight_fields(weight)
        z2 = sample.new_empty(sample.shape[0], fields["columns"])
        run("hidden", z2, **fields, centre=None, out=z2, sums=None)
        return _recentre(z2)

    def project(
        self, source: Tensor, target: Tensor, weight: Weight, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        kernel, layout = _first_product("project", source, target, weight)
        fields, sums = pair_fields(source, target) | _weight_fields(weight, layout), moments_for(out, measure)
        run(kernel, out, **fields, centre=centre, out=out, sums=sums)
        return sums

    def hidden(
        self, z1: Tensor, affine: Tensor, weight: Weight, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        fields, sums = norm_fields(None, z1, affine) | _weight_fields(weight), moments_for(out, measure)
        run("hidden", out, **fields, centre=centre, out=out, sums=sums)
        return sums

    def infer(
        self, source: Tensor, target: Tensor, one: Layer, two: Layer, score: Tensor, out: Tensor
    ) -> None:
        kernel, layout = _first_product("infer", source, target, one.weight)
        run(
            kernel,
            source,
            **pair_fields(source, target),
            weight1=one.weight.laid_out(layout),
            centre1=one.centre,
            affine1=one.affine,
            channels1=one.centre.shape[0],
            weight2=two.weight.laid_out(_packed),
            centre2=two.centre,
            affine2=two.affine,
            channels2=two.centre.shape[0],
            score=score,
            out=out,
        )

    def hidden_sums(self, dz2: Tensor, layer: Hidden, weight_grad: bool) -> HiddenSums:
        (pairs, h1), h2, fields = layer.z1.shape, dz2.shape[1], norm_fields(dz2, layer.z1, layer.affine)
        carried, sums, dw2 = self.empty_slab(dz2, pairs, h1), floats(dz2, 2, h1), None
        run(
            "carry_sums", dz2, **fields, **_weight_fields(layer.weight.transposed), sums=sums, carried=carried
        )
        if weight_grad:
            dw2 = floats(dz2, h2, h1)
            run("hidden_weight_grad", dz2, **fields, rows=h2, dw=dw2)
        return HiddenSums(carried, sums, dw2)

    def weight_grad(self, dz: Tensor, source: Tensor, target: Tensor) -> Tensor:
        if _sparse_pays(source, target, dz.shape[1]):
            return cpu_sparse.weight_grad(dz, source, target)
        dw = floats(dz, dz.shape[1], source.shape[1])
        run("weight_grad", dz, **pair_fields(source, target), dz=dz, rows=dz.shape[1], dw=dw)
        return dw

    def input_grad(self, dz: Tensor, weight: Weight, source: Tensor, target: Tensor, ds: Tensor) -> Tensor:
        fields, dt = pair_fields(source, target) | _weight_fields(weight.transposed), torch.empty_like(target)
        run("input_grad", dz, **fields, dz=dz, ds=ds, dt=dt)
        return dt

    def first_grads(
        self, dz: Tensor, weight: Weight, operands: Sides, unrounded: Sides, ds: Tensor
    ) -> tuple[Tensor, Tensor]:
        if _lookups_pay(ds.shape[0], *unrounded.target.shape):
            return self.look_up_grads(dz, weight, unrounded, ds)
        return super().first_grads(dz, weight, operands, unrounded, ds)

    def look_up_grads(self, dz: Tensor, weight: Weight, sides: Sides, ds: Tensor) -> tuple[Tensor, Tensor]:
        """`first_grads` without its products: see csrc/cpu/lookups."""
        tiles, dt = weight.laid_out(_tiled), torch.empty_like(sides.target)
        dw, rows = floats(dz, *tiles.shape), dz.shape[1]
        run("look_up_grads", dz, **pair_fields(*sides), dz=dz, weight=tiles, rows=rows, ds=ds, dt=dt, dw=dw)
        return dw.transpose(1, 2).reshape(rows, -1), dt

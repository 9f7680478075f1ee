"""The slab operations on a CPU, by the kernels of csrc/cpu.

Each is documented at its twin in `TorchBackend`.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from abg_fast.edges.backends import processor
from abg_fast.edges.backends.cpu_stage import CpuStage, track_at_once
from abg_fast.edges.backends.extension import CPU
from abg_fast.edges.backends.operands import Hidden, HiddenSums, KeptSlabs, Layer, Shape, Sides, Weight
from abg_fast.edges.backends.portable import PortableBackend, floats, norm_fields, pair_fields
from abg_fast.edges.backends.processor import run
from abg_fast.row_layers import Found

_FUSED_SLAB = 4096  # pairs at least, which repays adding up the weights' gradients
_FUSED_SCRATCH = 8 << 20  # narrow layers take more pairs, up to this
_HUGE_SLAB = 4 << 20  # bytes: enough to hold an aligned huge page
_LOOKUP_SLAB = 192  # source rows, over which a target row's lookups repay adding up their result


class _Least(NamedTuple):
    features: int
    side: int
    pairs: int


_LEAST_FOR_LOOKUPS = {"avx512": _Least(96, 16, 4096), "avx2": _Least(64, 8, 1024)}


def _moments(out: Tensor, measure: bool) -> Tensor | None:
    return floats(out, 2, out.shape[1]) if measure else None


def _rearrange(x: Tensor, rows: Tensor | None, columns: Tensor | None, out: Tensor, back: bool) -> Tensor:
    whole, compact = (out.shape, x.shape) if back else (x.shape, out.shape)
    run(
        "rearrange",
        out,
        x=x,
        rows=rows,
        row_count=whole[0] if rows is None else rows.shape[0],
        whole_rows=whole[0],
        compact_rows=compact[0],
        columns=columns,
        column_count=whole[1] if columns is None else columns.shape[0],
        whole_columns=whole[1],
        compact_columns=compact[1],
        back=back,
        out=out,
    )
    return out


class CpuBackend(PortableBackend):
    """Single sweeps around the matrix library's products."""

    name = "cpu-portable"
    feature_multiple = channel_multiple = 16
    stage = CpuStage

    def mismatch(self, device: torch.device, operand: torch.dtype) -> str:
        if device.type != "cpu":
            return f"the inputs are on {device}"
        return "" if operand in (torch.float32, torch.bfloat16) else f"the CPU kernels have no {operand}"

    def fault(self, device: torch.device) -> str:
        return processor.problem()

    def empty_slab(self, like: Tensor, pairs: int, channels: int) -> Tensor:
        slab = super().empty_slab(like, pairs, channels)
        if slab.nbytes >= _HUGE_SLAB:
            CPU.library().prefer_huge_pages(slab.data_ptr(), slab.nbytes)
        return slab

    def launch(self, name: str, on: Tensor, **fields: Any) -> None:
        run(name, on, **fields)

    def track(self, batches: list[Found], pairs: int) -> None:
        if others := [found for found in batches if not track_at_once(found, pairs)]:
            super().track(others, pairs)

    def take(
        self,
        x: Tensor,
        rows: Tensor | None,
        columns: Tensor | None,
        shape: tuple[int, int],
        dtype: torch.dtype,
    ) -> Tensor:
        return _rearrange(x.float().contiguous(), rows, columns, x.new_empty(shape, dtype=dtype), back=False)

    def put_back(
        self, x: Tensor, rows: Tensor | None, columns: Tensor | None, shape: tuple[int, int]
    ) -> Tensor:
        if rows is None and columns is None and x.shape == shape:
            return x
        return _rearrange(x.contiguous(), rows, columns, x.new_empty(shape), back=True)

    def hidden_affine(self, affine: Tensor, operand: torch.dtype) -> Tensor:
        return affine

    def project(
        self, source: Tensor, target: Tensor, weight: Weight, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        return self._keep(self.linear(self.gaps(source, target), weight, -centre), out, measure)

    def hidden(
        self, z1: Tensor, affine: Tensor, weight: Weight, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        active = torch.empty_like(z1)
        run("activate", z1, **norm_fields(None, z1, affine), active=active)
        return self._keep(self.linear(active, weight, -centre), out, measure)

    def _keep(self, product: Tensor, out: Tensor, measure: bool) -> Tensor | None:
        (pairs, columns), sums = out.shape, _moments(out, measure)
        run("keep", out, product=product, pairs=pairs, columns=columns, centre=None, out=out, sums=sums)
        return sums

    def score(self, z2: Tensor, affine: Tensor, weight: Tensor, out: Tensor) -> None:
        run("score", z2, **norm_fields(None, z2, affine), weight=weight, out=out)

    def norm_sums(self, grad: Tensor, z: Tensor, affine: Tensor, active: Tensor | None = None) -> Tensor:
        sums = floats(z, 2, z.shape[1])
        run("norm_sums", z, **norm_fields(grad, z, affine), sums=sums, active=active)
        return sums

    def reduce_by_sign(self, dx: Tensor, source: Tensor, target: Tensor, ds: Tensor) -> Tensor:
        dt = torch.empty_like(target)
        run("reduce_by_sign", dx, **pair_fields(source, target), dx=dx, ds=ds, dt=dt)
        return dt

    def outer_sum(self, a: Tensor, b: Tensor) -> Tensor:
        if a.dtype == torch.bfloat16 and processor.has_bfloat16():
            return (a.T @ b).float()  # rounded once a slab, as autograd's is once a call
        return super().outer_sum(a, b)


def _packed(weight: Tensor) -> Tensor:
    columns, depth = weight.shape
    size = 4 if weight.dtype == torch.float32 else CPU.library().packed_bytes(processor.set_index())
    out, transposed = weight.new_empty(columns * depth * size, dtype=torch.uint8), not weight.is_contiguous()
    stored = weight.T if transposed else weight
    run("pack", stored, weight=stored, transposed=transposed, columns=columns, depth=depth, out=out)
    return out


def _weight_fields(weight: Weight) -> dict[str, Any]:
    columns, depth = weight.values.shape
    return {"weight": weight.laid_out(_packed), "columns": columns, "depth": depth}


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
    if least is None:
        return False
    return (
        features >= least.features
        and min(sources, targets) >= least.side
        and sources * targets >= least.pairs
    )


class FusedCpuBackend(CpuBackend):
    """Products of our own: |s - t|, the activations and the gradient of |s - t| never leave the cache."""

    name = "cpu-fused"
    inferred_at_once = 1 << 16  # a third of a second at the paper's widths, so Ctrl-C is soon heard

    def preferred(self, operand: torch.dtype) -> bool:
        """Matrix units, Intel's or on Arm, are reached only through the library."""
        if operand == torch.bfloat16 and processor.has_matrix_unit():
            return False
        return processor.instruction_set().startswith("avx")

    def pair_scratch(self, shape: Shape, operand: torch.dtype) -> int:
        return operand.itemsize * (2 * shape.channels1 + 2 * shape.channels2)

    def slab_pairs(self, pair_scratch: int, device_type: str) -> int:
        return max(_FUSED_SLAB, _FUSED_SCRATCH // pair_scratch)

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
        fields, sums = pair_fields(source, target) | _weight_fields(weight), _moments(out, measure)
        run("project", out, **fields, centre=centre, out=out, sums=sums)
        return sums

    def hidden(
        self, z1: Tensor, affine: Tensor, weight: Weight, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        fields, sums = norm_fields(None, z1, affine) | _weight_fields(weight), _moments(out, measure)
        run("hidden", out, **fields, centre=centre, out=out, sums=sums)
        return sums

    def infer(
        self, source: Tensor, target: Tensor, one: Layer, two: Layer, score: Tensor, out: Tensor
    ) -> None:
        run(
            "infer",
            source,
            **pair_fields(source, target),
            weight1=one.weight.laid_out(_packed),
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

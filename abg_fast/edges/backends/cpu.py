"""The slab operations on a CPU, by the sweeps of csrc/cpu.

Each is documented at its twin in `TorchBackend`.
"""

from typing import Any

import torch
from torch import Tensor

from abg_fast.edges.backends import processor
from abg_fast.edges.backends.cpu_stage import CpuStage, track_at_once
from abg_fast.edges.backends.extension import CPU
from abg_fast.edges.backends.operands import Weight
from abg_fast.edges.backends.portable import PortableBackend, floats, norm_fields, pair_fields
from abg_fast.edges.backends.processor import run
from abg_fast.row_layers import Found

_HUGE_SLAB = 4 << 20  # bytes: enough to hold an aligned huge page


def moments_for(out: Tensor, measure: bool) -> Tensor | None:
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
        (pairs, columns), sums = out.shape, moments_for(out, measure)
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

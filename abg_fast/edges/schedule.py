"""The six passes over slabs of source rows, written once for every backend.

    X = |s - t|    Z1 = X W1ᵀ    A1 = lrelu(BN1(Z1))    Z2 = A1 W2ᵀ    logits = lrelu(BN2(Z2)) w

Each BatchNorm needs a sum over all pairs before any pair can go on, forward and backward alike, and
those sums are what divide the work into passes. A slab that the plan keeps is computed once; any
other is computed again whenever it is needed, and rounds the same way each time.
"""

from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.edges.backends import slab_ops
from abg_fast.edges.backends.torch_ops import SLOPE, Hidden
from abg_fast.edges.budget import Plan, Shape, padded_shape
from abg_fast.edges.stage import Stage, Statistics
from abg_fast.precision import HALF_TYPES, OPERAND_BITS, Gain

_SAMPLE = 8  # rows a side whose pairs estimate each centre, to about a third of a deviation


class Inputs(NamedTuple):
    """What is differentiated, all float32 or all float64."""

    source: Tensor  # (N, D)
    target: Tensor  # (M, D)
    w1: Tensor  # (H1, D)
    w2: Tensor  # (H2, H1)
    # Stacked, since each tensor costs several small launches a step.
    vectors1: Tensor  # (2, H1): BN1's γ and β
    vectors2: Tensor  # (3, H2): BN2's γ and β, and w

    @property
    def shape(self) -> Shape:
        return Shape(
            self.source.shape[0], self.target.shape[0], self.w1.shape[1], self.w1.shape[0], self.w2.shape[0]
        )


class Settings(NamedTuple):
    backend: str
    operand: torch.dtype
    plan: Plan
    eps: tuple[float, float]
    pairs: int  # over all processes
    group: str


class Saved(NamedTuple):
    """What the backward pass takes from the forward, at padded widths."""

    statistics1: Tensor  # (4, H1): the rows of `Statistics`
    statistics2: Tensor
    z1: Tensor  # (kept rows · M, H1)
    z2: Tensor


def _pad(x: Tensor, columns: int, rows: int | None = None) -> Tensor:
    """The matrix with zeros up to this size, contiguous and aligned. It is copied only if need be."""
    extra = [0, columns - x.shape[1], 0, (rows or x.shape[0]) - x.shape[0]]
    if any(extra) or not x.is_contiguous() or x.data_ptr() % 16:
        return F.pad(x, extra).contiguous()
    return x


class _Passes:
    """The operands of one call, and its slabs of Z1 and Z2 whether kept or not."""

    def __init__(self, inputs: Inputs, settings: Settings) -> None:
        self.settings, self.plan, self.ops = settings, settings.plan, slab_ops(settings.backend)
        self.n, self.m, d, self.h1, self.h2 = padded_shape(inputs.shape, settings.backend)
        sizes = (d,), (d,), (d, self.h1), (self.h1, self.h2), (self.h1,), (self.h2,)
        self.x = x = Inputs(*(_pad(value, *size) for value, size in zip(inputs, sizes, strict=True)))
        self.w = x.vectors2[2]
        self.source, self.target, gain = x.source, x.target, Gain()
        if settings.operand in HALF_TYPES:
            # An offset that both sides share would take up the few bits there are. The centre is
            # the source's alone, so that no target row affects another's rounding.
            both = torch.cat([x.source, x.target]) - x.source.mean(0)
            gain = Gain.fit(settings.operand, both.abs, OPERAND_BITS - 1)
            self.source, self.target = gain.apply(both).to(settings.operand).split([self.n, self.m])
        self.first = Stage(x.w1, x.vectors1, settings.eps[0], gain, settings.operand)

    def settle_first(self, statistics: Statistics, batch: bool) -> None:
        x, settings = self.x, self.settings
        self.first.settle(statistics, settings.pairs if batch else None, feeds_product=True)
        self.second = Stage(x.w2, x.vectors2, settings.eps[1], self.first.output_gain, settings.operand)

    def settle_second(self, statistics: Statistics, batch: bool) -> None:
        self.second.settle(statistics, self.settings.pairs if batch else None, feeds_product=False)

    @cached_property
    def w1(self) -> Tensor:
        return self.ops.arranged(self.first.weight)

    @cached_property
    def w2(self) -> Tensor:
        return self.ops.arranged(self.second.weight)

    def slabs(self, backwards: bool = False) -> list[slice]:
        """Passes alternate in direction, so that each starts with what the last one left in cache."""
        firsts = range(0, self.n, self.plan.slab)
        return [
            slice(first, min(first + self.plan.slab, self.n)) for first in firsts[:: -1 if backwards else 1]
        ]

    def pairs(self, rows: slice) -> slice:
        return slice(rows.start * self.m, rows.stop * self.m)

    def empty(self, rows: int, channels: int) -> Tensor:
        return self.source.new_empty(rows * self.m, channels)

    def place(self, kept: Tensor, rows: slice) -> Tensor:
        """Where these rows belong in `kept`, or scratch if it does not reach them."""
        return (
            kept[self.pairs(rows)]
            if self.holds(kept, rows)
            else self.empty(rows.stop - rows.start, kept.shape[1])
        )

    def holds(self, kept: Tensor, rows: slice) -> bool:
        return rows.stop * self.m <= len(kept)

    def project(self, rows: slice, out: Tensor, measure: bool = False) -> Tensor | None:
        return self.ops.project(self.source[rows], self.target, self.w1, self.first.centre, out, measure)

    def hidden(self, z1: Tensor, out: Tensor, measure: bool = False) -> Tensor | None:
        return self.ops.hidden(z1, self.first.operand_affine, self.w2, self.second.centre, out, measure)

    def z1(self, kept: Tensor, rows: slice, filled: bool = True) -> Tensor:
        out = self.place(kept, rows)
        if not (filled and self.holds(kept, rows)):
            self.project(rows, out)
        return out

    def z2(self, saved: Saved, rows: slice, z1: Tensor | None = None) -> Tensor:
        out = self.place(saved.z2, rows)
        if not self.holds(saved.z2, rows):
            self.hidden(self.z1(saved.z1, rows) if z1 is None else z1, out)
        return out


def _add(total: Tensor | None, part: Tensor | None) -> Tensor:
    assert part is not None
    return part if total is None else total.add_(part)


def forward(
    inputs: Inputs, running1: Tensor | None, running2: Tensor | None, settings: Settings
) -> tuple[Tensor, Saved]:
    """Logits (N, M). `running` is a BatchNorm's (2, H) mean and variance, or None for the batch's."""
    run = _Passes(inputs, settings)
    x, ops, plan, first = run.x, run.ops, run.plan, run.first
    kept1, kept2 = run.empty(plan.z1, run.h1), run.empty(plan.z2, run.h2)
    counts = (run.n * run.m, settings.pairs, settings.group)
    batch1, batch2 = running1 is None, running2 is None
    if batch1 or batch2:
        source, target = (side[:: -(-len(side) // _SAMPLE)] for side in (run.source, run.target))
        sample = first.aim((source[:, None] - target).abs().flatten(0, 1))
        sample_centre = first.centre

    # F1: Z1 and its moments.
    if running1 is None:
        moments = None
        for rows in run.slabs():
            moments = _add(moments, run.project(rows, run.place(kept1, rows), measure=True))
        assert moments is not None
        run.settle_first(first.measured(moments, *counts), batch=True)
    else:
        run.settle_first(first.given(*_pad(running1, run.h1)), batch=False)
    second = run.second

    # F2: Z2 and its moments.
    if running2 is None:
        sample = sample if batch1 else sample + (sample_centre - first.centre)
        second.aim(F.leaky_relu(first.affine[1].addcmul(sample, first.affine[0]), SLOPE))
        moments = None
        for rows in run.slabs(backwards=True):
            moments = _add(
                moments, run.hidden(run.z1(kept1, rows, batch1), run.place(kept2, rows), measure=True)
            )
        assert moments is not None
        run.settle_second(second.measured(moments, *counts), batch=True)
    else:
        run.settle_second(second.given(*_pad(running2, run.h2)), batch=False)

    # F3: logits. Under running statistics this is the only pass.
    logits = x.source.new_empty(run.n, run.m)
    for rows in run.slabs():
        out = logits[rows].view(-1)
        if run.holds(kept2, rows):
            z2 = kept2[run.pairs(rows)]
            if not batch2:
                run.hidden(run.z1(kept1, rows, batch1), z2)
            ops.score(z2, second.affine, run.w, out)
        else:
            z1 = run.z1(kept1, rows, batch1 or batch2)
            ops.hidden_score(z1, first.operand_affine, run.w2, second.centre, second.affine, run.w, out)
    return logits, Saved(torch.stack(first.statistics), torch.stack(second.statistics), kept1, kept2)


def backward(
    grad: Tensor,
    inputs: Inputs,
    saved: Saved,
    batch: tuple[bool, bool],
    wanted: list[bool],
    settings: Settings,
) -> list[Tensor]:
    """Gradients of the `wanted` inputs, in order, from that of the logits (N, M)."""
    run = _Passes(inputs, settings)
    run.settle_first(Statistics(*saved.statistics1), batch[0])
    run.settle_second(Statistics(*saved.statistics2), batch[1])
    x, ops, plan, first, second = run.x, run.ops, run.plan, run.first, run.second
    wants = {name for name, flag in zip(Inputs._fields, wanted, strict=True) if flag}
    grads: dict[str, Tensor] = {}
    gain = Gain.fit(settings.operand, grad.abs, 0)
    g = gain.apply(grad).contiguous().view(-1)

    # B1: the sums of BN2's backward.
    sums = None
    for rows in run.slabs(backwards=True):
        sums = _add(sums, ops.score_sums(g[run.pairs(rows)], run.z2(saved, rows), second.affine))
    assert sums is not None
    found, terms2, dz2_gain = second.backward(sums, gain, lambda: 1.0, settings.group, run.w)
    grads["vectors2"] = torch.cat([found * run.w, (found * x.vectors2[:2]).sum(0, keepdim=True)])

    def hidden(rows: slice) -> Hidden:
        return Hidden(run.z1(saved.z1, rows), first.affine, second.weight)

    def dz2(rows: slice, layer: Hidden) -> Tensor:
        return ops.score_grad(g[run.pairs(rows)], run.z2(saved, rows, layer.z1), second.affine, terms2)

    # B2: dW2 and the sums of BN1's backward.
    reaches_first = bool(wants & {"source", "target", "w1"})
    kept: dict[int, Tensor] = {}  # by first row
    sums = dw2 = None
    for rows in run.slabs():
        layer = hidden(rows)
        part = ops.hidden_sums(dz2(rows, layer), layer, "w2" in wants)
        sums, dw2 = _add(sums, part.sums), _add(dw2, part.dw2) if "w2" in wants else None
        if reaches_first and rows.stop <= plan.grad:
            kept[rows.start] = part.carried
        del layer, part  # or two slabs would be alive at once
    assert sums is not None
    v_gain = dz2_gain.times(second.weight_gain)
    grads["vectors1"], terms1, dz1_gain = first.backward(
        sums, v_gain, second.input_grad_bounds, settings.group
    )
    if dw2 is not None:
        grads["w2"] = dz2_gain.times(second.input_gain).undo(dw2)

    # B3: dW1, ds and dt.
    # ds is allocated whole: pieces left between the slabs' scratch would fragment a CPU's heap.
    ds, dt, dw1 = torch.empty_like(x.source), None, None
    for rows in run.slabs(backwards=True) if reaches_first else ():
        layer = hidden(rows)
        carried = kept.pop(rows.start) if rows.start in kept else ops.carry(dz2(rows, layer), layer)
        dz1 = ops.hidden_grad(carried, layer, terms1)
        del layer, carried
        if "w1" in wants:
            dw1 = _add(dw1, ops.weight_grad(dz1, run.source[rows], run.target))
        if wants & {"source", "target"}:
            ds[rows], dt_part = ops.input_grad(dz1, first.weight, x.source[rows], x.target)
            dt = _add(dt, dt_part)
        del dz1
    if dw1 is not None:
        grads["w1"] = dz1_gain.times(first.input_gain).undo(dw1)
    if dt is not None:
        dx_gain = dz1_gain.times(first.weight_gain)
        grads.update(source=dx_gain.undo(ds), target=dx_gain.undo(dt))

    return [
        grads[name][tuple(map(slice, value.shape))].contiguous()
        for name, value in inputs._asdict().items()
        if name in wants
    ]

"""The six passes over slabs of source rows, written once for every backend.

    X = |s - t|    Z1 = X W1ᵀ    A1 = lrelu(BN1(Z1))    Z2 = A1 W2ᵀ    logits = lrelu(BN2(Z2)) w + bias

Each BatchNorm needs a sum over all pairs before any pair can go on, forward and backward alike, and
those sums are what divide the work into passes. A slab that the plan keeps is computed once; any
other is computed again whenever it is needed, and rounds the same way each time.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from abg_fast.edges.arguments import Inputs, State, put_back
from abg_fast.edges.backends.operands import Hidden, Layer, Sides
from abg_fast.edges.backends.pytorch import TorchBackend
from abg_fast.edges.slabs import Job, Saved, Slabs, Units, rows_of, split, unrounded
from abg_fast.edges.stage import BETA, MEAN, W
from abg_fast.precision import PRODUCT_BITS
from abg_fast.sizes import ceil_div

_SAMPLE = 8  # rows a side whose pairs estimate each centre, to about a third of a deviation


class Wanted(NamedTuple):
    """The gradients that are costly enough to skip."""

    sides: bool
    w1: bool
    w2: bool


class Gradients(NamedTuple):
    """Those not wanted are empty."""

    source: Tensor
    target: Tensor
    w1: Tensor  # (H1, D)
    w2: Tensor  # (H2, H1)
    vectors1: Tensor  # (2, H1): β and γ
    vectors2: Tensor  # (3, H2): w, β and γ
    bias: Tensor


def _add(total: Tensor | None, part: Tensor | None) -> Tensor:
    assert part is not None
    return part if total is None else total.add_(part)


def _sample(side: Tensor) -> Tensor:
    return side[:: ceil_div(side.shape[0], _SAMPLE)]


def forward(x: Inputs, state: State, eps: tuple[float, float], job: Job) -> tuple[Tensor, Saved]:
    """Logits (N, M)."""
    run = Slabs(x, state, job)
    backend, first, second, saved, units = run.backend, run.first, run.second, run.saved, run.units
    batch1, batch2, count = state.mean1 is None, state.mean2 is None, run.n * run.m
    if batch1 or batch2:
        centre, sample = backend.first_centre(_sample(run.source), _sample(run.target), first.weight)

    # F1: Z1 and its moments.
    unit = units.inputs * units.w1 if units else None
    if batch1:
        first.centre, moments = centre, None
        for rows in run.each():
            moments = _add(moments, run.project(rows, run.place(saved.z1, rows), measure=True))
        assert moments is not None
        first.settle_on_batch(moments, count, eps[0], unit, job.group)
    else:
        first.settle_on_running(eps[0], unit)
        if batch2:
            sample.add_(centre).sub_(first.centre)
    if units:
        first.fit_activations(out=units.activations)

    # F2: Z2 and its moments.
    unit = units.activations * units.w2 if units else None
    if batch2:
        second.centre, moments = backend.second_centre(sample, first.affine, second.weight), None
        for rows in run.each(backwards=True):
            moments = _add(moments, run.hidden(run.z1(rows, batch1), run.place(saved.z2, rows), measure=True))
        assert moments is not None
        second.settle_on_batch(moments, count, eps[1], unit, job.group)
    else:
        second.settle_on_running(eps[1], unit)

    # F3: logits. Under running statistics this is the only pass.
    logits, w = saved.table1.new_empty(run.n, run.m), second.table[W]
    for rows in run.each():
        out = rows_of(logits, rows).view(-1)
        if not job.reread:
            one, two = (
                Layer(first.weight, first.centre, run.hidden_affine),
                Layer(second.weight, second.centre, second.affine),
            )
            backend.infer(run.sources(rows), run.target, one, two, w, out)
        elif run.holds(saved.z2, rows):
            z2 = run.pairs(saved.z2, rows)
            if not batch2:
                run.hidden(run.z1(rows, batch1), z2)
            backend.score(z2, second.affine, w, out)
        else:
            z1 = run.z1(rows, batch1 or batch2)
            backend.hidden_score(z1, run.hidden_affine, second.weight, second.centre, second.affine, w, out)
    return logits.add_(x.bias), saved._replace(centre1=first.centre, centre2=second.centre)


class _Upstream:
    """What reaches the first layer of a slab from above, whether kept or computed again."""

    def __init__(self, run: Slabs, grad: Tensor, terms2: Tensor) -> None:
        self.run, self.grad, self.terms2 = run, grad, terms2
        self.kept: dict[range, Tensor] = {}

    def layer(self, rows: range) -> Hidden:
        return Hidden(self.run.z1(rows), self.run.first.affine, self.run.second.weight)

    def dz2(self, rows: range, layer: Hidden) -> Tensor:
        run = self.run
        z2 = run.z2(rows, layer.z1)
        return run.backend.score_grad(run.pairs(self.grad, rows), z2, run.second.affine, self.terms2)

    def carried(self, rows: range, layer: Hidden) -> Tensor:
        """The hidden gradient, once."""
        if rows in self.kept:
            return self.kept.pop(rows)
        return self.run.backend.carry(self.dz2(rows, layer), layer)


def backward(grad: Tensor, x: Inputs, state: State, saved: Saved, wanted: Wanted, job: Job) -> Gradients:
    """From the gradient of the logits (N, M).

    In float16 the passes differentiate the network as it is stored, and the units are undone at the end.
    """
    run = Slabs(x, state, job, saved)
    backend, first, second, scaled = run.backend, run.first, run.second, run.units is not None
    g = grad.contiguous().view(-1)

    # B1: the sums of BN2's backward.
    sums2 = None
    for rows in run.each(backwards=True):
        sums2 = _add(sums2, backend.score_sums(run.pairs(g, rows), run.z2(rows), second.affine))
    assert sums2 is not None
    largest = torch.linalg.vector_norm(g, torch.inf) if scaled else None
    terms2, dz2_unit = second.backward(sums2, job.group, largest, scored=True)
    upstream = _Upstream(run, g, terms2)

    # B2: dW2 and the sums of BN1's backward.
    reaches_first = wanted.sides or wanted.w1
    sums1 = dw2 = None
    for rows in run.each():
        layer = upstream.layer(rows)
        part = backend.hidden_sums(upstream.dz2(rows, layer), layer, wanted.w2)
        sums1 = _add(sums1, part.sums)
        if wanted.w2:
            dw2 = _add(dw2, part.dw2)
        if reaches_first and rows.stop <= job.plan.grad:
            upstream.kept[rows] = part.carried
        del layer, part  # or two slabs would be alive at once
    assert sums1 is not None
    if dz2_unit is None:
        terms1, dz1_unit = first.backward(sums1, job.group, None)
    else:
        upper = dz2_unit / saved.units  # what undoes each unit, for a gradient that came through dZ2
        at_second = Units(*upper.unbind())
        terms1, dz1_unit = first.backward(sums1, job.group, 2.0**PRODUCT_BITS, at_second.activations)

    # B3: dW1, ds and dt.
    ds = dt = dw1 = None
    if reaches_first:
        ds, dt, dw1 = _last_pass(upstream, x, terms1, wanted)

    if dz1_unit is not None:
        at_first = Units(*(upper * dz1_unit).unbind())
        values = sums1, dw2, dw1, ds, dt
        factors = at_second.activations, at_second.w2, at_first.w1, at_first.inputs, at_first.inputs
        for value, factor in zip(values, factors, strict=True):
            if value is not None:
                value.mul_(factor)

    # The score's weights: dw = β Σu + γ Σuẑ, and the two sums lack a factor of w.
    vectors2 = sums2.new_empty(3, sums2.shape[1])
    torch.linalg.vecdot(sums2, second.table[BETA:MEAN], dim=0, out=vectors2[0])
    torch.mul(sums2, second.table[W], out=vectors2[1:])

    found = Gradients(ds, dt, dw1, dw2, sums1, vectors2, g.sum(0, keepdim=True))  # type: ignore[arg-type]
    return _for_all_channels(found, x, state, backend)


def _last_pass(upstream: _Upstream, x: Inputs, terms: Tensor, wanted: Wanted) -> tuple[Any, Any, Any]:
    """ds, dt and dW1, or None where not wanted."""
    run, backend = upstream.run, upstream.run.backend
    ds = dt = dw1 = None
    if wanted.sides:
        source, target = unrounded(x.source, run.job), unrounded(x.target, run.job)
        ds = torch.empty_like(source)  # whole: pieces between the slabs' scratch would fragment a CPU's heap
    for rows in run.each(backwards=True):
        layer = upstream.layer(rows)
        carried = upstream.carried(rows, layer)
        for within in split(range(len(rows)), run.plan.piece):
            piece, z1 = rows[within.start : within.stop], run.pairs(layer.z1, within)
            dz1 = backend.hidden_grad(run.pairs(carried, within), layer._replace(z1=z1), terms)
            operands = Sides(run.sources(piece), run.target)
            if ds is None:
                dw1 = _add(dw1, backend.weight_grad(dz1, *operands))
            else:
                sides, own_ds = Sides(rows_of(source, piece), target), rows_of(ds, piece)
                if wanted.w1:
                    parts = backend.first_grads(dz1, run.first.weight, operands, sides, own_ds)
                    dw1, dt = _add(dw1, parts[0]), _add(dt, parts[1])
                    del parts
                else:
                    dt = _add(dt, backend.input_grad(dz1, run.first.weight, *sides, own_ds))
            del dz1, z1
        del layer, carried
    return ds, dt, dw1


def _for_all_channels(found: Gradients, x: Inputs, state: State, backend: TorchBackend) -> Gradients:
    """Without padding, and with zeros for dropped channels. What is None in `found` becomes empty."""
    ds, dt, dw1, dw2, vectors1, vectors2, bias = found
    (h2, h1), d = x.w2.shape[:2], x.source.shape[1]
    # β and γ were multiplied by dropout's rescaling.
    if state.kept1 is not None:
        vectors1.mul_(h1 / state.kept1.shape[0])
    if state.kept2 is not None:
        vectors2[1:].mul_(h2 / state.kept2.shape[0])
    if dw1 is not None:
        dw1 = backend.put_back(dw1, state.kept1, None, (h1, d))
    if dw2 is not None:
        dw2 = backend.put_back(dw2, state.kept2, state.kept1, (h2, h1))
    if ds is not None and dt is not None:
        ds, dt = put_back(ds, 1, None, d), put_back(dt, 1, None, d)
    vectors1 = backend.put_back(vectors1, None, state.kept1, (2, h1))
    vectors2 = backend.put_back(vectors2, None, state.kept2, (3, h2))
    grads = ds, dt, dw1, dw2, vectors1, vectors2, bias
    return Gradients(*[bias.new_empty(0) if value is None else value.contiguous() for value in grads])

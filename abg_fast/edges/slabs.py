"""The operands of one call of the edge operation, and its slabs of Z1 and Z2, whether kept or not."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.edges.arguments import Inputs, State, as_operand, take_both
from abg_fast.edges.backends.operands import Shape
from abg_fast.edges.backends.pytorch import TorchBackend
from abg_fast.edges.budget import Plan
from abg_fast.edges.stage import BETA, MEAN, ROWS
from abg_fast.precision import HALF_TYPES, OPERAND_BITS, WEIGHT_BITS, floor_to_powers_of_two, sum_type


class Job(NamedTuple):
    backend: TorchBackend
    operand: torch.dtype
    shape: Shape  # padded
    plan: Plan
    reread: bool  # whether any slab is needed twice
    pairs: int  # over all processes
    group: str


class Units(NamedTuple):
    """What float16 operands have been divided by."""

    inputs: Tensor
    w1: Tensor
    activations: Tensor
    w2: Tensor


class Saved(NamedTuple):
    """What the backward pass takes from the forward, at padded widths."""

    table1: Tensor  # see `Stage`
    table2: Tensor
    centre1: Tensor
    centre2: Tensor
    w1: Tensor  # of the kept channels, as operands
    w2: Tensor
    sides: Tensor  # (N + M, D): source and target as operands. No rows unless those are of a half type
    units: Tensor  # the fields of `Units`. Empty unless the operands are float16
    z1: Tensor  # (kept rows · M, H1)
    z2: Tensor


def unrounded(side: Tensor, job: Job) -> Tensor:
    """Source or target in the type of sums: padded, contiguous and aligned, and copied only if need be."""
    side, extra = side.to(dtype=sum_type(job.operand)), job.shape.features - side.shape[1]
    if extra or not side.is_contiguous() or side.data_ptr() % 16:
        return F.pad(side, (0, extra)).contiguous()
    return side


def _fit_units(sides: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
    """The fields of `Units`, of which the activations' is a placeholder until their statistics are known."""
    largest = list(torch._foreach_norm([sides, w1.float(), w2.float()], torch.inf))
    # A gap is at most twice the largest input, and a row or column sums to at most its length times that.
    limits = [2 / 2**OPERAND_BITS, max(w1.shape) / 2**WEIGHT_BITS, max(w2.shape) / 2**WEIGHT_BITS]
    torch._foreach_mul_(largest, [2 * limit for limit in limits])  # twice, as they are rounded down
    return floor_to_powers_of_two(torch.stack([largest[0], largest[1], largest[2], largest[2]]))


class Slabs:
    def __init__(self, x: Inputs, state: State, job: Job, saved: Saved | None = None) -> None:
        """Prepare the operands, or take them from an earlier pass that `saved` them."""
        self.job, self.backend, self.plan = job, job.backend, job.plan
        self.n, self.m = job.shape.sources, job.shape.targets
        if saved is None:
            saved = self._prepare(x, state)
        self.saved = saved
        self.first = job.backend.stage(
            saved.w1, saved.table1, job.pairs if state.mean1 is None else None, saved.centre1
        )
        self.second = job.backend.stage(
            saved.w2, saved.table2, job.pairs if state.mean2 is None else None, saved.centre2
        )
        self.units = Units(*saved.units.unbind()) if job.operand == torch.float16 else None
        if job.operand in HALF_TYPES:
            self.source, self.target = saved.sides.split_with_sizes([self.n, self.m])
        else:
            self.source, self.target = unrounded(x.source, job), unrounded(x.target, job)
        self._hidden_affine: Tensor | None = None

    def _prepare(self, x: Inputs, state: State) -> Saved:
        """All but the centres, and what the passes write to the tables and slabs."""
        operand, backend = self.job.operand, self.backend
        n, m, d, h1, h2 = self.job.shape
        w1, w2 = x.w1.flatten(1), x.w2.flatten(1)
        table1 = self._table([x.beta1, x.beta1, x.gamma1, state.mean1, state.var1], state.kept1, h1)
        table2 = self._table([x.w.flatten(), x.beta2, x.gamma2, state.mean2, state.var2], state.kept2, h2)

        units = nothing = table1.new_empty(0)
        if operand in HALF_TYPES:
            # An offset that both sides share would take up the few bits there are. The centre is
            # the source's alone, so that no target row affects another's rounding.
            sides = torch.cat([x.source, x.target]).to(sum_type(operand))
            sides.sub_(sides[:n].mean(0))
        else:
            sides = table1.new_empty(0, d)
        if operand == torch.float16:
            w1, w2 = (
                take_both(w1, state.kept1, None),
                take_both(w2, state.kept2, state.kept1, backend.launch_bound),
            )
            units = _fit_units(sides, w1, w2)
            side_unit, w1_unit, _, w2_unit = Units(*units.unbind())
            sides = as_operand(sides, (n + m, d), operand, side_unit)
            w1, w2 = as_operand(w1, (h1, d), operand, w1_unit), as_operand(w2, (h2, h1), operand, w2_unit)
        else:
            sides = as_operand(sides, (n + m, d), operand) if operand in HALF_TYPES else sides
            w1 = backend.take(w1, state.kept1, None, (h1, d), operand)
            w2 = backend.take(w2, state.kept2, state.kept1, (h2, h1), operand)
        return Saved(
            table1=table1,
            table2=table2,
            centre1=nothing,
            centre2=nothing,
            w1=w1,
            w2=w2,
            sides=sides,
            units=units,
            z1=backend.empty_slab(sides, self.plan.z1 * m, h1),
            z2=backend.empty_slab(sides, self.plan.z2 * m, h2),
        )

    def _table(self, first_rows: list[Tensor | None], kept: Tensor | None, channels: int) -> Tensor:
        """A stage's table, from whole vectors of w, beta, gamma and any running mean and variance."""
        whole = torch.stack([row for row in first_rows if row is not None])
        table = self.backend.take(whole, None, kept, (ROWS, channels), sum_type(self.job.operand))
        if kept is not None:  # LeakyReLU lets dropout's rescaling through
            table[BETA:MEAN].mul_(whole.shape[1] / kept.shape[0])
        return table

    def each(self, backwards: bool = False) -> list[range]:
        """The source rows of each slab. Passes alternate in direction, so that each starts with what the
        last one left in cache."""
        slabs = split(range(self.n), self.plan.slab)
        return slabs[::-1] if backwards else slabs

    def sources(self, rows: range) -> Tensor:
        return rows_of(self.source, rows)

    def pairs(self, x: Tensor, rows: range) -> Tensor:
        """The part of `x`, which has an entry for each pair, that belongs to these source rows."""
        return rows_of(x, range(rows.start * self.m, rows.stop * self.m))

    def holds(self, kept: Tensor, rows: range) -> bool:
        return rows.stop * self.m <= kept.shape[0]

    def place(self, kept: Tensor, rows: range) -> Tensor:
        """Where these rows belong in `kept`, or scratch if it does not reach them."""
        if self.holds(kept, rows):
            return self.pairs(kept, rows)
        return self.backend.empty_slab(kept, len(rows) * self.m, kept.shape[1])

    @property
    def hidden_affine(self) -> Tensor:
        if self._hidden_affine is None:
            self._hidden_affine = self.backend.hidden_affine(self.first.affine, self.job.operand)
        return self._hidden_affine

    def project(self, rows: range, out: Tensor, measure: bool = False) -> Tensor | None:
        first = self.first
        return self.backend.project(self.sources(rows), self.target, first.weight, first.centre, out, measure)

    def hidden(self, z1: Tensor, out: Tensor, measure: bool = False) -> Tensor | None:
        return self.backend.hidden(
            z1, self.hidden_affine, self.second.weight, self.second.centre, out, measure
        )

    def z1(self, rows: range, filled: bool = True) -> Tensor:
        """`filled` says whether an earlier pass has written what is kept."""
        out = self.place(self.saved.z1, rows)
        if not (filled and self.holds(self.saved.z1, rows)):
            self.project(rows, out)
        return out

    def z2(self, rows: range, z1: Tensor | None = None) -> Tensor:
        out = self.place(self.saved.z2, rows)
        if not self.holds(self.saved.z2, rows):
            self.hidden(self.z1(rows) if z1 is None else z1, out)
        return out


def split(rows: range, size: int) -> list[range]:
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def rows_of(x: Tensor, rows: range) -> Tensor:
    return x if len(rows) == x.shape[0] else x[rows.start : rows.stop]

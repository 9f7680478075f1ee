"""The first layer's gradients by table lookups, against the twin's products."""

import pytest
import torch
from backends.cpu.twin import SHAPES, TWIN, assert_close
from support import run_edge

from abg_fast import EdgeNetwork
from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.edges.backends.cpu_fused import FusedCpuBackend
from abg_fast.edges.backends.operands import Sides, Weight


@pytest.fixture
def look_up(instruction_set):
    if not instruction_set.startswith("avx"):
        pytest.skip("lookups need AVX2")

    def both_ways(dz, weight, source, target):
        """Ours, and the twin's in float64."""
        ds, sides = torch.empty_like(source), Sides(source, target)
        ours = *backend_named("cpu-fused").look_up_grads(dz, Weight(weight), sides, ds), ds
        ds, sides = ds.double().clone(), Sides(source.double(), target.double())
        return ours, (*TWIN.first_grads(dz.double(), Weight(weight.double()), sides, sides, ds), ds)

    return both_ways


# Also: more rows than one block of steps takes, on each side; threads that divide columns; several blocks
# of columns, also where threads divide them.
@pytest.mark.parametrize(
    ("n", "m", "d", "h"),
    [*SHAPES, (345, 7, 48, 32), (4, 700, 80, 16), (13, 17, 1552, 48), (7, 8, 2128, 16), (9, 8, 3216, 16)],
)
def test_lookups_with_ties(look_up, draw, dtype, n, m, d, h):
    sides = (torch.randn(rows, d).relu().mul(4).round() for rows in (n, m))
    assert_close(*look_up(draw(n * m, h), draw(h, d), *sides), dtype)


def test_lookups_lose_nothing_to_an_offset_of_both_sides(look_up, draw, dtype):
    sides = torch.randn(30, 32) + 1e4, torch.randn(40, 32) + 1e4
    assert_close(*look_up(draw(1200, 16), draw(16, 32), *sides), dtype)


def test_lookups_let_nan_through_even_a_tie(look_up, draw):
    dz = draw(35, 16)
    dz[2 * 7 + 4, 3] = torch.nan
    for ours, twins in zip(*look_up(dz, draw(16, 32), torch.ones(5, 32), torch.ones(7, 32)), strict=True):
        assert torch.equal(ours.isnan(), twins.isnan()) and ours.isnan().any()


@pytest.mark.parametrize(("rows", "features", "pays"), [(70, 100, True), (70, 40, False), (20, 100, False)])
def test_the_layer_looks_up_where_that_pays(instruction_set, monkeypatch, rows, features, pays):
    calls, look_up_grads = [], FusedCpuBackend.look_up_grads
    monkeypatch.setattr(
        FusedCpuBackend, "look_up_grads", lambda *args: calls.append(1) or look_up_grads(*args)
    )
    edge = EdgeNetwork(features, 8, backend="cpu-fused")
    run_edge(edge, *torch.randn(2, rows, features), torch.randn(rows, rows))
    assert len(calls) == (pays and instruction_set.startswith("avx"))

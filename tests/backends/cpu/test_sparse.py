"""The first layer's sparse products, against the twin's dense ones in float64."""

import pytest
import torch
from backends.cpu.twin import SHAPES, TWIN, assert_close
from support import assert_as_accurate_as_eager, error, sharpened, variant

from abg_fast import EdgeNetwork
from abg_fast.edges.backends import cpu_sparse
from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.edges.backends.extension import CPU
from abg_fast.edges.backends.operands import Layer, Weight

FUSED = backend_named("cpu-fused")
pytestmark = pytest.mark.parametrize("instruction_set", ["avx2"], indirect=True)
if CPU.problem() or "avx2" not in CPU.library().INSTRUCTION_SETS:
    pytest.skip("sparse products need AVX2", allow_module_level=True)


@pytest.fixture
def both_ways(monkeypatch):
    """The projection, its moments, inference and the weight's gradient: ours, and the twin's."""
    monkeypatch.setattr(cpu_sparse, "pays", lambda *_: True)

    def results(backend, source, target, dz, w1, w2, centre1, centre2, affine1, affine2, score):
        z, logits = torch.empty_like(dz), dz.new_empty(len(dz))
        sums = backend.project(source, target, Weight(w1), centre1, z, True)
        layers = Layer(Weight(w1), centre1, affine1), Layer(Weight(w2), centre2, affine2)
        backend.infer(source, target, *layers, score, logits)
        return z, sums, logits, backend.weight_grad(dz, source, target)

    def both(source, target, h):
        shapes = (len(source) * len(target), h), (h, source.shape[1]), (32, h), h, 32, (2, h), (2, 32)
        given = source, target, *map(torch.randn, shapes), torch.rand(32)
        return results(FUSED, *given), results(TWIN, *(x.double() for x in given))

    return both


# Also: each width of piece that the others miss; more channels than one block of the hidden layer takes.
@pytest.mark.parametrize(
    ("n", "m", "d", "h"), [*SHAPES, (7, 29, 80, 32), (9, 24, 144, 48), (5, 21, 32, 2064)]
)
def test_with_ties(both_ways, n, m, d, h):
    sides = (torch.randn(rows, d).relu().mul(4).round() for rows in (n, m))
    assert_close(*both_ways(*sides, h), torch.float32)


@pytest.mark.parametrize("shift", [-8, -1, 1, 8])
def test_with_one_side_above_the_other(both_ways, shift):
    assert_close(*both_ways(torch.randn(11, 144) + shift, torch.randn(19, 144), 112), torch.float32)


def test_with_full_lists(both_ways):
    """Every pair lists the whole of the first 64 features."""
    source = torch.cat([torch.rand(20, 64) + 1, -torch.rand(20, 80)], 1)
    assert_close(*both_ways(source, torch.rand(32, 144), 96), torch.float32)


def test_nothing_is_lost_to_an_offset_of_both_sides(both_ways):
    assert_close(*both_ways(torch.randn(30, 128) + 1e4, torch.randn(40, 128) + 1e4, 96), torch.float32)


@pytest.mark.parametrize("stray", [1e8, torch.inf, torch.nan])
def test_a_stray_row_touches_only_its_own_pairs(both_ways, stray):
    source, target = torch.randn(5, 128), torch.randn(7, 128)
    source[0, 9] = stray
    (z, _, logits, dw), (want_z, _, want_logits, want_dw) = both_ways(source, target, 96)
    assert_close([z[7:], logits[7:]], [want_z[7:], want_logits[7:]], torch.float32)
    for ours, twins in ((z, want_z), (logits, want_logits), (dw, want_dw)):
        assert torch.equal(ours.isfinite(), twins.isfinite())


def test_autocast_does_not_reach_the_gradient():
    given = torch.randn(35, 96), torch.randn(5, 128), torch.randn(7, 128)
    with torch.autocast("cpu", torch.bfloat16):
        within = cpu_sparse.weight_grad(*given)
    assert torch.equal(within, cpu_sparse.weight_grad(*given))


@pytest.fixture
def kernels(monkeypatch):
    """The sparse kernels that have run, each with its rows."""
    seen, call = set(), CPU.call

    def noting(name, on, fields):
        if name.endswith("_sparse") and name != "pack_sparse":
            seen.add((name.removesuffix("_sparse"), fields["sources"], fields["targets"]))
        return call(name, on, fields)

    monkeypatch.setattr(CPU, "call", noting)
    return seen


@pytest.mark.parametrize("training", [True, False])
def test_the_layer_is_as_accurate_as_eager(kernels, training):
    edge = sharpened(EdgeNetwork(150, 70, backend="cpu-fused")).train(training)
    assert_as_accurate_as_eager(edge, torch.randn(45, 150).relu(), torch.randn(51, 150), torch.randn(45, 51))
    assert ("project", 45, 51) in kernels


def test_a_step_on_fixed_features_is_as_accurate_as_eager_and_repeats(kernels):
    edge = sharpened(EdgeNetwork(150, 70, dropout=0.0, backend="cpu-fused"))
    edge.norm1.bias.data.fill_(6), edge.norm2.bias.data.fill_(6)  # so that rounding flips no LeakyReLU
    data = torch.randn(45, 150).relu(), torch.randn(51, 150).relu(), torch.randn(45, 51)

    def grad(edge, source, target, cotangent):
        return torch.autograd.grad(edge.logits(source, target), edge.linear1.weight, cotangent)[0]

    eager = variant(edge, backend="reference")
    exact = grad(variant(eager, precision="float64").double(), *(x.double() for x in data))
    assert error(grad(edge, *data), exact) <= 2 * error(grad(eager, *data), exact)
    assert torch.equal(grad(edge, *data), grad(edge, *data)) and ("weight_grad", 45, 51) in kernels


@pytest.mark.parametrize(
    ("n", "m", "width", "slabs"),
    [(20, 5000, 48, {(20, 1000)}), (3000, 20, 48, {(1000, 20)}), (10, 300, 48, set()), (50, 50, 8, set())],
)
def test_inference_takes_them_where_they_pay_in_bounded_slabs(kernels, n, m, width, slabs):
    edge = sharpened(EdgeNetwork(128, width, backend="cpu-fused")).eval()
    sides = torch.randn(n, 128), torch.randn(m, 128)
    with torch.no_grad():
        assert error(edge.logits(*sides), variant(edge, backend="torch").logits(*sides)) < 2e-6
    assert {(n, m) for name, n, m in kernels if name == "infer"} == slabs

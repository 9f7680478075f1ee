"""Each CPU kernel against its PyTorch twin, on every instruction set that this machine can run."""

import pytest
import torch
from support import assert_as_accurate_as_eager, assert_exact, error, run_edge, sharpened, variant

from abg_fast import EdgeNetwork
from abg_fast.edges.backends import processor
from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.edges.backends.extension import CPU
from abg_fast.edges.backends.operands import Hidden, Layer, Sides, Weight

if CPU.problem():
    pytest.skip(CPU.problem(), allow_module_level=True)

TWIN = backend_named("torch")
# Source rows, target rows, features, channels: one pair; every width of panel, and odd pairs; more sources
# than targets; several blocks of pairs and a gradient too large to copy; more channels than one block takes.
SHAPES = [(1, 1, 16, 16), (3, 37, 112, 80), (61, 3, 64, 176), (5, 131, 336, 208), (2, 9, 32, 1072)]
each_shape = pytest.mark.parametrize(("n", "m", "d", "h"), SHAPES)


@pytest.fixture(params=CPU.library().INSTRUCTION_SETS, autouse=True)
def instruction_set(request, monkeypatch):
    """Uninitialised memory holds NaN, so anything left unwritten shows. Three threads share work unevenly."""
    assert not processor.problem()
    monkeypatch.setattr(processor, "set_index", lambda: CPU.library().INSTRUCTION_SETS.index(request.param))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(params=["cpu-fused", "cpu-portable"])
def backend(request):
    return backend_named(request.param)


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=str)
def dtype(request):
    return request.param


@pytest.fixture
def draw(dtype):
    return lambda *shape: torch.randn(shape).to(dtype)


def assert_close(got, want, dtype):
    """Within a rounding or two of `dtype`, in norm."""
    for ours, twins in zip(got, want, strict=True):
        assert ours.shape == twins.shape
        assert error(ours, twins) <= max(torch.finfo(dtype).eps, 2e-6)


def filled(operation, out, *args):
    return out, operation(*args, out, True)


@each_shape
def test_project(backend, draw, dtype, n, m, d, h):
    args = draw(n, d), draw(m, d), Weight(draw(h, d) / 8), draw(h)
    ours = filled(backend.project, draw(n * m, h), *args)
    assert_close(ours, filled(TWIN.project, draw(n * m, h), *args), dtype)
    again = draw(n * m, h)
    assert backend.project(*args, again, False) is None and torch.equal(again, ours[0])


@each_shape
def test_hidden_and_score(backend, draw, dtype, n, m, d, h):
    args = draw(n * m, d), torch.randn(2, d), Weight(draw(h, d) / 8), draw(h)
    ours = filled(backend.hidden, draw(n * m, h), *args)
    assert_close(ours, filled(TWIN.hidden, draw(n * m, h), *args), dtype)

    scoring, (got, at_once, want) = (torch.randn(2, h), torch.rand(h)), torch.empty(3, n * m)
    TWIN.score(ours[0], *scoring, want)
    backend.score(ours[0], *scoring, got)
    backend.hidden_score(*args, *scoring, at_once)
    assert_close([got, at_once], [want, want], torch.float32)


@each_shape
def test_infer(backend, draw, dtype, n, m, d, h):
    """Against the twin in float64, since each form rounds at its own places."""
    sides, score, got = (draw(n, d), draw(m, d)), torch.rand(d), torch.empty(n * m)
    layers = [
        Layer(Weight(draw(rows, columns) / 8), draw(rows), torch.randn(2, rows))
        for rows, columns in ((h, d), (d, h))
    ]
    backend.infer(*sides, *layers, score, got)
    exact = [
        Layer(Weight(weight.values.double()), centre.double(), affine.double())
        for weight, centre, affine in layers
    ]
    want = got.double()
    TWIN.infer(*(side.double() for side in sides), *exact, score.double(), want.fill_(0))
    assert_close([got], [want], dtype)


@each_shape
def test_score_backward(draw, dtype, n, m, d, h):
    backend, terms = backend_named("cpu-portable"), torch.randn(3, h)
    args = torch.randn(n * m), draw(n * m, h), torch.randn(2, h)
    assert_close([backend.score_sums(*args)], [TWIN.score_sums(*args)], torch.float32)
    assert_close([backend.score_grad(*args, terms)], [TWIN.score_grad(*args, terms)], dtype)


@each_shape
def test_hidden_backward(backend, draw, dtype, n, m, d, h):
    """Against the twin in float64, since each form rounds at its own places."""
    dz2, terms = draw(n * m, h), torch.randn(3, d)
    layer = Hidden(draw(n * m, d), torch.randn(2, d), Weight(draw(h, d) / 8))
    exact = Hidden(layer.z1.double(), layer.affine.double(), Weight(layer.weight.values.double()))
    ours, twins = backend.hidden_sums(dz2, layer, True), TWIN.hidden_sums(dz2.double(), exact, True)
    assert_close([*ours.sums, ours.dw2], [*twins.sums, twins.dw2], dtype)
    dz1 = backend.hidden_grad(ours.carried, layer, terms)
    assert_close([dz1], [TWIN.hidden_grad(twins.carried, exact, terms.double())], dtype)

    assert torch.equal(backend.hidden_grad(backend.carry(dz2, layer), layer, terms), dz1)
    alone = backend.hidden_sums(dz2, layer, False)
    assert alone.dw2 is None and torch.equal(alone.sums, ours.sums)


@each_shape
def test_weight_grad(backend, draw, dtype, n, m, d, h):
    args = draw(n * m, h), draw(n, d), draw(m, d)
    rounded_to = torch.float32 if backend.name == "cpu-fused" else dtype
    assert_close([backend.weight_grad(*args)], [TWIN.weight_grad(*args)], rounded_to)


@each_shape
def test_input_grad_with_ties(backend, draw, dtype, n, m, d, h):
    args = draw(n * m, h), Weight(draw(h, d)), torch.randn(n, d).relu(), torch.randn(m, d).relu()
    got, want = torch.empty(2, n, d)
    assert_close([got, backend.input_grad(*args, got)], [want, TWIN.input_grad(*args, want)], dtype)


@pytest.fixture
def look_up(instruction_set):
    if not processor.instruction_set().startswith("avx"):
        pytest.skip("lookups need AVX2")

    def both_ways(dz, weight, source, target):
        """Ours, and the twin's in float64."""
        ds, sides = torch.empty_like(source), Sides(source, target)
        ours = *backend_named("cpu-fused").look_up_grads(dz, Weight(weight), sides, ds), ds
        ds, sides = ds.double().clone(), Sides(source.double(), target.double())
        return ours, (*TWIN.first_grads(dz.double(), Weight(weight.double()), sides, sides, ds), ds)

    return both_ways


# Also: more rows than one block of steps takes, on each side; threads that divide columns; several blocks
# of columns.
@pytest.mark.parametrize(
    ("n", "m", "d", "h"), [*SHAPES, (345, 7, 48, 32), (4, 700, 80, 16), (13, 17, 1552, 48), (7, 8, 2128, 16)]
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


def test_rounding_is_to_nearest_even_and_keeps_nan():
    bits = [0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0x7F800000, 0x7FFFFFFF, 0x7F800001, 0x3F807FFF]
    values = torch.tensor(bits * 2, dtype=torch.int32).view(torch.float32)
    z, terms = torch.zeros(1, 16, dtype=torch.bfloat16), torch.stack([*torch.zeros(2, 16), values])
    got = backend_named("cpu-portable").score_grad(torch.zeros(1), z, torch.zeros(2, 16), terms)
    torch.testing.assert_close(got[0], values.bfloat16(), rtol=0, atol=0, equal_nan=True)


def problem(backend, dtype, n=21, m=43, d=40, **settings):
    precision = str(dtype).removeprefix("torch.")
    edge = sharpened(EdgeNetwork(d, 30, backend=backend.name, precision=precision, **settings))
    return edge, torch.randn(n, d).relu(), torch.randn(m, d).relu(), torch.randn(n, m)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", [(40, 70, 40), (61, 70, 100)], ids=["products", "lookups"])
def test_the_layer_is_as_accurate_as_eager(backend, dtype, training, shape):
    edge, *data = problem(backend, dtype, *shape)
    assert_as_accurate_as_eager(edge.train(training), *data)


def test_nan_comes_through(backend, dtype):
    edge, source, target, cotangent = problem(backend, dtype)
    cotangent[3, 4] = torch.nan
    assert all(
        grad.isnan().any()
        for name, grad in run_edge(edge, source, target, cotangent).items()
        if name != "edges"
    )
    target[5, 6] = torch.nan
    for grad_enabled in (True, False):
        with torch.set_grad_enabled(grad_enabled):
            nans = edge.eval().logits(source, target).isnan()
        assert nans[:, 5].all() and nans.sum() == len(source)


def test_a_run_repeats_bit_for_bit_and_recomputing_only_reorders_sums(backend, dtype):
    edge, *data = problem(backend, dtype, 50, 90, 100)
    first = run_edge(edge.eval(), *data)
    for _ in range(5):
        assert_exact(run_edge(edge, *data), first, 0)
    tight = variant(edge, memory_budget=300_000)
    assert tight.plan(50, 90, torch.device("cpu"), dtype, True).z1 == 0
    recomputed = run_edge(tight, *data)
    for name, value in recomputed.items():
        assert error(value, first[name]) < max(torch.finfo(dtype).eps, 1e-5), name

"""Each slab operation against its PyTorch twin."""

import pytest
import torch
from backends.cpu.twin import SHAPES, TWIN, assert_close

from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.edges.backends.operands import Hidden, Layer, Weight

each_shape = pytest.mark.parametrize(("n", "m", "d", "h"), SHAPES)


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


# Also: weights too wide for the cache, which take larger blocks of pairs.
@pytest.mark.parametrize(("n", "m", "d", "h"), [*SHAPES, (3, 75, 528, 336)])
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


def test_rounding_is_to_nearest_even_and_keeps_nan():
    bits = [0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0x7F800000, 0x7FFFFFFF, 0x7F800001, 0x3F807FFF]
    values = torch.tensor(bits * 2, dtype=torch.int32).view(torch.float32)
    z, terms = torch.zeros(1, 16, dtype=torch.bfloat16), torch.stack([*torch.zeros(2, 16), values])
    got = backend_named("cpu-portable").score_grad(torch.zeros(1), z, torch.zeros(2, 16), terms)
    torch.testing.assert_close(got[0], values.bfloat16(), rtol=0, atol=0, equal_nan=True)

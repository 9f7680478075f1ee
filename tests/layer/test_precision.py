"""Half types, and the centring and scaling that keep them accurate."""

import pytest
import torch
from support import DEVICE, assert_as_accurate_as_eager, error, errors, run_edge, sharpened, variant

from abg_fast import EdgeNetwork, FrameBipartiteGraph


def problem(precision, **settings):
    edge = sharpened(EdgeNetwork(96, 48, precision=precision, **settings)).to(DEVICE)
    return edge, *(
        x.to(DEVICE) for x in (torch.randn(60, 96).relu(), torch.randn(70, 96).relu(), torch.randn(60, 70))
    )


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("training", [True, False])
def test_errors_are_at_most_twice_eagers(precision, training):
    edge, *data = problem(precision)
    assert_as_accurate_as_eager(edge.train(training), *data)


@pytest.mark.parametrize(
    ("inputs", "offset", "weights", "gradient"),
    [(1, 1000, 1, 1), (1e7, 0, 1, 1), (1e-7, 0, 1e7, 1), (1, 0, 1e5, 1), (1, 0, 1, 1e-15), (1, 0, 1, 1e15)],
)
def test_float16_at_any_scale(inputs, offset, weights, gradient):
    edge, source, target, cotangent = problem("float16")
    usual = errors(edge, source, target, cotangent)
    for linear in (edge.linear1, edge.linear2):
        linear.weight.data.mul_(weights)
    found = errors(edge, source * inputs + offset, target * inputs + offset, cotangent * gradient)
    assert all(
        found[name] <= 2 * usual[name]
        for name in ("edges", "source", "target", "linear1.weight", "linear2.weight")
    )


def test_float16_under_running_statistics_that_do_not_fit_the_inputs():
    edge, source, target, _ = problem("float16")
    exact = variant(edge.eval(), backend="reference", precision="float64").double()
    for scale in (1e-6, 1e6):
        inputs = source * scale, target * scale
        assert error(edge.logits(*inputs), exact.logits(*(x.double() for x in inputs))) < 5e-3


def test_float16_with_a_constant_channel():
    edge, source, target, cotangent = problem("float16", dropout=0.0)
    edge.linear1.weight.data[3] = 0
    assert errors(edge, source * 1e4, target * 1e4, cotangent)["edges"] < 5e-3


def test_zero_gradients_stay_zero_and_infinite_ones_are_not_hidden():
    edge, source, target, cotangent = problem("float16")
    grads = run_edge(edge, source, target, cotangent * 0)
    assert not any(grad.any() for name, grad in grads.items() if name != "edges")
    cotangent[0, 0] = torch.inf
    assert not run_edge(edge, source, target, cotangent)["linear1.weight"].isfinite().all()


def test_variance_survives_a_mean_far_from_zero():
    edge, source, target, _ = problem("float32", dropout=0.0)
    edge.norm1.momentum = 1.0
    exact = variant(edge, backend="reference", precision="float64").double()
    edge(source, target + 300), exact(source.double(), (target + 300).double())
    assert (exact.norm1.running_mean.abs() / exact.norm1.running_var.sqrt()).median() > 100
    assert error(edge.norm1.running_var, exact.norm1.running_var) < 1e-4


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_auto_follows_autocast_and_half_inputs(dtype):
    edge, source, target, _ = problem("auto")
    source, target = source.to(dtype), target.to(dtype)
    want = variant(edge.eval(), precision=str(dtype).removeprefix("torch."))(source, target)
    with torch.autocast(DEVICE, dtype):
        assert torch.equal(edge(source.float(), target.float()), want)
    assert torch.equal(edge(source, target), want) and want.dtype == torch.float32
    for graph in (
        FrameBipartiteGraph(96, 8, 8, 2).to(DEVICE),
        FrameBipartiteGraph(96, 8, 8, 2).to(DEVICE, dtype),
    ):
        graph(source, target).sources[-1].sum().backward()
        assert all(parameter.grad.isfinite().all() for parameter in graph.parameters())

"""The whole edge network on the CPU's kernels."""

import pytest
import torch
from support import assert_as_accurate_as_eager, assert_exact, error, run_edge, sharpened, variant

from abg_fast import EdgeNetwork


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


@pytest.mark.parametrize("training", [True, False])
def test_rounding_does_not_pile_up_over_wide_features(backend, training):
    edge, *sides, _ = problem(backend, torch.float32, 12, 20, 8200, dropout=0.0)
    with torch.no_grad():
        eager = variant(edge.train(training), backend="reference")
        exact = variant(eager, precision="float64").double().logits(*(side.double() for side in sides))
        assert error(edge.logits(*sides), exact) <= 2 * error(eager.logits(*sides), exact)

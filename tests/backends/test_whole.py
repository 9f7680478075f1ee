"""The `cuda` backend from end to end, at sizes that the emulator can also run."""

import pytest
import torch
from support import assert_as_accurate_as_eager, error, run_edge, sharpened, variant

from abg_fast import EdgeNetwork
from abg_fast.edges.backends import extension
from abg_fast.edges.backends.catalogue import backend_named


def problem(device, n=11, m=23, d=40, **settings):
    edge = sharpened(EdgeNetwork(d, 30, **settings)).to(device)
    return edge, *(torch.randn(shape).to(device) for shape in [(n, d), (m, d), (n, m)])


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("normalize", ["columns-first", "rows-first"])
def test_float32_agrees_with_float64(device, training, normalize):
    edge, *data = problem(device, backend="cuda", precision="float32", normalize=normalize)
    edge.train(training)
    exact = run_edge(variant(edge, backend="reference", precision="float64").double(), *data)
    for name, ours in run_edge(edge, *data).items():
        assert error(ours, exact[name]) < 1e-4, name


@pytest.mark.parametrize("backend", ["cuda", "cuda-portable"])
def test_float16_is_as_accurate_as_eager(device, backend):
    # Without dropout, which is drawn on the device, every machine meets the same problem.
    assert_as_accurate_as_eager(
        *problem(device, n=40, m=70, backend=backend, precision="float16", dropout=0.0)
    )


@pytest.mark.parametrize("backend", ["cuda", "cuda-portable"])
def test_recomputing_changes_nothing_but_the_order_of_sums(device, backend):
    edge, *data = problem(device, backend=backend, precision="float16")
    tight = variant(edge.eval(), memory_budget=16_000)
    plan = tight.plan(11, 23, data[0].device, torch.float16, True)
    assert plan.slab == 1 and plan.z1 == 0 and plan.z2 < 11
    kept = run_edge(edge, *data)
    for name, recomputed in run_edge(tight, *data).items():
        assert error(recomputed, kept[name]) < 2e-3, name


def test_the_extension_has_the_interface_that_python_expects(device):
    assert extension.CUDA.problem() == ""


@pytest.mark.parametrize("fault", ["strided", "elsewhere"])
def test_a_strided_or_misplaced_tensor_never_reaches_a_kernel(device, fault):
    grad = torch.ones(4, 4, device=device)
    edges = grad.T if fault == "strided" else grad.to("meta")
    with pytest.raises(RuntimeError, match=f"row_sums needs edges contiguous and on {device}"):
        backend_named("cuda-portable").row_sums(grad, edges)

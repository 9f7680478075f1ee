"""The slab schedule against the textbook formula, in float64."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_exact, run_edge, sharpened, variant
from torch.utils._python_dispatch import TorchDispatchMode

from abg_fast import EdgeNetwork, InputError
from abg_fast.edges import schedule
from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.edges.backends.operands import Shape
from abg_fast.edges.backends.pytorch import TorchBackend
from abg_fast.edges.budget import make_plan, row_scratch

sizes = st.integers(1, 12)


@settings(max_examples=120)
@given(
    n=sizes,
    m=st.integers(3, 12),
    d=sizes,
    width=sizes,
    rows=st.floats(1, 8),
    dropout=st.sampled_from([0.0, 0.3]),
    batch=st.tuples(st.booleans(), st.booleans()),
    flip=st.booleans(),
    normalize=st.sampled_from(["columns-first", "rows-first"]),
)
def test_any_shape_budget_and_mode(n, m, d, width, rows, dropout, batch, flip, normalize):
    torch.manual_seed(n + m)
    n, m = (m, n) if flip else (n, m)
    budget = int(rows * row_scratch(Shape(n, m, d, 2 * width, width), torch.float64, backend_named("torch")))
    edge = sharpened(EdgeNetwork(d, width, dropout, normalize, memory_budget=budget)).double()
    edge.norm1.train(batch[0]), edge.norm2.train(batch[1])
    reference, data = (
        variant(edge, backend="reference"),
        (torch.randn(n, d), torch.randn(m, d), torch.randn(n, m)),
    )
    assert_exact(run_edge(edge, *data), run_edge(reference, *data))
    assert_exact(edge.state_dict(), reference.state_dict())


@given(
    shape=st.builds(Shape, *[st.integers(1, 20_000)] * 2, *[st.integers(1, 4096)] * 3),
    backend=st.sampled_from(["torch", "cuda-hopper", "cuda-portable", "cpu-fused", "cpu-portable"]).map(
        backend_named
    ),
    budget=st.integers(10, 37).flatmap(lambda bits: st.integers(1 << bits, 2 << bits)),
)
def test_a_plan_stays_within_its_budget(shape, backend, budget):
    scratch = row_scratch(shape, torch.bfloat16, backend)
    if scratch > budget:
        with pytest.raises(InputError, match="too small"):
            make_plan(shape, torch.bfloat16, backend, "cuda", budget, True)
        return
    plan = make_plan(shape, torch.bfloat16, backend, "cuda", budget, True)
    *_, h1, h2 = backend.padded(shape)
    hopper = backend.name == "cuda-hopper"
    kept = 2 * shape.targets * (plan.z1 * h1 + plan.z2 * h2 + plan.grad * (h2 if hopper else h1))
    if hopper and plan.grad == shape.sources:
        scratch = 2 * shape.targets * (h1 + shape.features // 16)  # dZ1, and the partial sums of ds
    if backend.name == "cpu-fused" and plan.grad == shape.sources:
        scratch = 2 * shape.targets * h2  # dZ2
    assert plan.piece * scratch + kept <= plan.bytes <= budget
    assert plan.piece == plan.slab or (hopper and plan.grad == shape.sources and plan.slab <= 2 * plan.piece)
    assert shape.sources >= plan.z2 >= plan.z1 >= plan.grad
    assert all(rows == shape.sources or rows % plan.slab == 0 for rows in (plan.z1, plan.z2, plan.grad))


@pytest.mark.parametrize(
    "only", [["source"], ["linear1.weight"], ["linear2.weight"], ["norm1.bias", "score.weight"]]
)
def test_unwanted_gradients_are_skipped(only, monkeypatch):
    edge = EdgeNetwork(6, 4, dropout=0.0).double()
    source, target, cotangent = (torch.randn(shape).double() for shape in [(5, 6), (7, 6), (5, 7)])
    want = run_edge(edge, source, target, cotangent)
    named = {"source": source, **dict(edge.requires_grad_(False).named_parameters())}
    for operation, needed_by in (("input_grad", "source"), ("weight_grad", "linear1.weight")):
        if needed_by not in only:
            monkeypatch.delattr(TorchBackend, operation)
    wanted = [named[name].requires_grad_() for name in only]
    assert_exact(
        list(torch.autograd.grad(edge(source, target), wanted, cotangent)), [want[name] for name in only]
    )


def test_inference_divides_the_target_when_one_row_does_not_fit():
    edge = sharpened(EdgeNetwork(6, 4, memory_budget=8000)).double().eval()
    source, target = torch.randn(5, 6).double(), torch.randn(70, 6).double()
    with torch.no_grad():
        assert_exact(edge(source, target), variant(edge, backend="reference")(source, target))
    with pytest.raises(InputError, match="too small"):
        edge(source, target)


def test_no_tensor_of_all_pairs_by_all_features_is_made(monkeypatch):
    class Largest(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            Largest.elements = max(Largest.elements, result.numel() if torch.is_tensor(result) else 0)
            return result

    def watched(function):
        def run(*args):
            with Largest():
                return function(*args)

        return run

    monkeypatch.setattr(schedule, "forward", watched(schedule.forward))
    monkeypatch.setattr(schedule, "backward", watched(schedule.backward))
    n, d = 400, 256
    run_edge(EdgeNetwork(d, 4), torch.randn(n, d), torch.randn(n, d), torch.randn(n, n))
    assert n * d < Largest.elements <= n * n * d / 8


def test_dropout_is_a_mask_of_whole_channels():
    edge = sharpened(EdgeNetwork(6, 10, dropout=0.3)).double()
    source, target = torch.randn(5, 6).double(), torch.randn(7, 6).double()
    before, masks = variant(edge), []
    logits = edge.logits(source, target)
    for norm, old in ((edge.norm1, before.norm1), (edge.norm2, before.norm2)):
        masks.append(norm.running_mean != old.running_mean)  # a dropped channel's statistics stand still
        assert masks[-1].sum() == 0.7 * norm.num_features

    a = (source[:, None] - target).abs().flatten(0, 1)
    for linear, norm, mask in zip(
        (edge.linear1, edge.linear2), (before.norm1, before.norm2), masks, strict=True
    ):
        a = torch.nn.functional.leaky_relu(norm(linear(a))) * mask.double() / 0.7
    assert_exact(logits, edge.score(a).view(5, 7))
    assert all(
        not torch.equal(a, b)
        for a, b in itertools.combinations([edge.logits(source, target) for _ in range(3)], 2)
    )


@pytest.mark.parametrize(("normalize", "first", "second"), [("columns-first", 0, 1), ("rows-first", 1, 0)])
def test_the_order_of_normalisation(normalize, first, second):
    edge = sharpened(EdgeNetwork(6, 4, normalize=normalize)).double().eval()
    source, target = torch.randn(5, 6).double(), torch.randn(7, 6).double()
    once = torch.nn.functional.normalize(edge.logits(source, target).sigmoid(), p=1, dim=first)
    assert_exact(edge(source, target), torch.nn.functional.normalize(once, p=1, dim=second))

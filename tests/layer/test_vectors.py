"""The layer against recordings of the authors' code."""

import pytest
import torch
from support import Vectors, assert_exact
from torch import nn

from abg_fast import FrameBipartiteGraph

RESULTS = ("edges", "source", "target")


def build(vectors, **settings):
    config = dict(vectors.config)
    training = config.pop("training")
    graph = FrameBipartiteGraph(**config, **settings).double().train(training)
    graph.load_state_dict(vectors.under("state/"))
    return graph


def budget_that_keeps(graph, n, m, amount):
    """The smallest budget, in steps of 256 bytes, at which the first layer keeps that much."""
    edge = graph.layers[0].edge
    for edge.memory_budget in range(256, 1 << 22, 256):
        try:
            plan = edge.plan(n, m, torch.device("cpu"), torch.float64, True)
        except ValueError:
            continue
        if {"nothing": plan.z2 == 0, "some": 0 < plan.z1 < n, "everything": plan.grad == n}[amount]:
            return edge.memory_budget
    raise AssertionError(f"no budget keeps {amount}")


@pytest.mark.parametrize("name", ["train", "eval", "ties", "two_deep"])
@pytest.mark.parametrize("kept", ["everything", "some", "nothing", "reference"])
def test_outputs_gradients_and_buffers(name, kept):
    vectors = Vectors(f"layer_{name}")
    inputs = {key: x.requires_grad_() for key, x in vectors.under("in/").items()}
    if kept == "reference":
        graph = build(vectors, backend="reference")
    else:
        sizes = len(inputs["source"]), len(inputs["target"])
        graph = build(vectors, memory_budget=budget_that_keeps(build(vectors), *sizes, kept))
    out = {key: layers[-1] for key, layers in zip(RESULTS, graph(**inputs), strict=True)}
    assert_exact(out, vectors.under("out/"))

    sum((out[key] * cotangent).sum() for key, cotangent in vectors.under("cotangent/").items()).backward()
    grads = vectors.under("grad/")
    assert_exact({key: x.grad for key, x in inputs.items()}, {key: grads.pop(key) for key in inputs})
    # By position, which also shows that their optimiser's state lines up with our parameters.
    assert_exact([parameter.grad for parameter in graph.parameters()], list(grads.values()))
    assert_exact(list(graph.buffers()), list(vectors.under("after/").values()))


def test_the_authors_keys_load_when_nested_in_their_model():
    vectors = Vectors("layer_two_deep")
    model = nn.ModuleDict({"GNN_frame": FrameBipartiteGraph(24, 8, 8, 2, 0.0)}).double()
    state = {f"GNN_frame.{key}": value for key, value in vectors.under("state/").items()}
    keys = list(state)
    model.load_state_dict(state)
    assert_exact(list(model.state_dict().values()), list(state.values()))
    assert list(state) == keys

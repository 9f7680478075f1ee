"""A masked row plays no part in edges or statistics."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_exact, sharpened

from abg_fast import EdgeNetwork, FrameBipartiteGraph, InputError

masks = st.lists(st.booleans(), min_size=12, max_size=12).filter(lambda real: sum(real) >= 3)


def run(graph, *arguments):
    torch.manual_seed(1)
    sides = [side.clone().requires_grad_() for side in arguments[:2]]
    out = graph(*sides, *arguments[2:])
    sum(layer.sin().sum() for layers in out for layer in layers).backward()
    return out, [side.grad for side in sides]


@settings(max_examples=20)
@given(source_mask=masks, target_mask=masks, training=st.booleans())
def test_a_masked_batch_equals_the_unpadded_one(source_mask, target_mask, training):
    torch.manual_seed(0)
    graph = sharpened(FrameBipartiteGraph(6, 5, 4, num_layers=2)).double().train(training)
    plain, real = copy.deepcopy(graph), torch.tensor([source_mask, target_mask]).view(2, 4, 3)
    padded = torch.randn(2, 4, 3, 6).double().masked_fill(~real[..., None], torch.nan)
    got, grads = run(graph, *padded, *real)
    want, wanted_grads = run(plain, padded[0][real[0]], padded[1][real[1]])

    pairs = real[0].view(-1, 1) & real[1].view(1, -1)
    checks = [(ours, theirs.flatten(), pairs) for ours, theirs in zip(got.edges, want.edges, strict=True)]
    for side, (ours, theirs) in enumerate(zip(got[1:], want[1:], strict=True)):
        checks += zip([*ours, grads[side]], [*theirs, wanted_grads[side]], [real[side]] * 3, strict=True)
    for ours, theirs, kept in checks:
        assert_exact(ours[kept], theirs)
        assert not ours[~kept].any()
    assert_exact(graph.state_dict(), plain.state_dict())
    assert_exact([x.grad for x in graph.parameters()], [x.grad for x in plain.parameters()])


def test_whole_videos_of_one_side_can_be_masked():
    graph, (source, target) = FrameBipartiteGraph(6, 5, 4).double().eval(), torch.randn(2, 4, 3, 6).double()
    out = graph(source, target, target_mask=torch.tensor([True, True, True, False]))
    assert_exact(out.sources, graph(source, target[:3]).sources)


def test_the_edge_network_takes_masks():
    edge, (source, target) = EdgeNetwork(6, 5).double().eval(), torch.randn(2, 4, 6).double()
    edges = edge(source, target, torch.tensor([False, True, True, True]))
    assert_exact(edges[1:], edge(source[1:], target))
    assert not edges[0].any()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (torch.ones(4), "torch.float32; give a boolean"),
        ([True] * 4, "is a list"),
        (torch.ones(3, dtype=torch.bool), r"shape \(3,\); target needs \(4,\)"),
        (torch.zeros(4, dtype=torch.bool), "False everywhere"),
        (torch.arange(4) == 0, "two rows a side"),
    ],
)
def test_bad_masks(mask, message):
    with pytest.raises(InputError, match=message):
        FrameBipartiteGraph(6, 5, 4)(*torch.randn(2, 4, 6), target_mask=mask)

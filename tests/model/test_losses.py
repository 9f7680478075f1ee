import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import assert_exact, sharpened

from abg_fast import ABG, InputError, LossWeights
from abg_fast.model.aggregators import spread_tuples
from abg_fast.model.alignment import reverse_gradient
from abg_fast.model.losses import class_confusion

SOURCE_LABELS = torch.tensor([0, 1, 2, 0])


def forward(method="habg", **options):
    model = sharpened(ABG(6, 3, method=method, frames=2, width=8, **options)).double()
    torch.nn.init.normal_(model.classifier.weight)
    return model, model(torch.randn(4, 2, 6).double(), torch.randn(5, 2, 6).double())


def test_the_semi_supervised_terms_follow_eq_11_to_13():
    (model, out), labels = forward(), torch.tensor([2, -1, 0, -1, -1])
    terms, known = model.loss_terms(out, SOURCE_LABELS, labels, LossWeights(edge_weight=2)), labels >= 0
    assert_exact(terms["target"], F.cross_entropy(out.target_logits[known], labels[known]))
    assert_exact(
        terms["entropy"],
        0.1 * torch.distributions.Categorical(logits=out.target_logits[~known]).entropy().mean(),
    )
    for name, graph, k, weight in (
        ("frame_edges", out.frame_graph, 2, 0.2),
        ("video_edges", out.video_graph, 1, 2),
    ):
        same = SOURCE_LABELS.repeat_interleave(k)[:, None] == labels[known].repeat_interleave(k)
        edges = graph[-1].normalized.edges[:, known.repeat_interleave(k)]
        assert_exact(terms[name], weight * F.binary_cross_entropy(edges, same.double()))


def test_pseudo_labels_supervise_the_affinities():
    model, out = forward("abg")
    terms = model.loss_terms(out, SOURCE_LABELS, weights=LossWeights(pseudo_edge_weight=3))
    chance = F.one_hot(SOURCE_LABELS).double() @ out.target_logits.softmax(1).T
    chance = chance.repeat_interleave(2, 0).repeat_interleave(2, 1)
    assert_exact(
        terms["frame_pseudo_edges"],
        3 * F.binary_cross_entropy_with_logits(out.frame_graph[-1].logits, chance),
    )


@pytest.mark.parametrize("label", [-1, 1], ids=["none-labelled", "all-labelled"])
@pytest.mark.parametrize("target_loss", ["entropy", "confusion"])
def test_a_batch_with_no_labelled_video_or_only_such(label, target_loss):
    model, out = forward()
    weights = LossWeights(target_loss=target_loss, pseudo_edge_weight=1)
    terms = model.loss_terms(out, SOURCE_LABELS, torch.full((5,), label), weights)
    idle = (
        {"target", "frame_edges", "video_edges"}
        if label < 0
        else {target_loss, "frame_pseudo_edges", "video_pseudo_edges"}
    )
    assert {name for name, term in terms.items() if term == 0} == idle
    sum(terms.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("method", "names"),
    [
        ("abg", "source entropy domain"),
        ("abg-no-domain", "source entropy"),
        ("abg-no-entropy", "source domain"),
        ("dann", "source domain"),
        ("adabn", "source"),
        ("source-only", "source"),
    ],
)
def test_each_method_has_its_own_terms(method, names):
    model, out = forward(method)
    assert list(model.loss_terms(out, SOURCE_LABELS)) == names.split()


def test_class_confusion_runs_from_sure_to_uniform():
    assert class_confusion(100 * torch.eye(4), torch.ones(4)) < 1e-6
    assert class_confusion(torch.zeros(6, 4), torch.ones(6)).item() == pytest.approx(0.75)


def test_gradient_reversal():
    x = torch.randn(3, requires_grad=True)
    y = reverse_gradient(x, 0.75)
    assert torch.equal(y, x) and torch.equal(torch.autograd.grad(y.sum(), x)[0], torch.full((3,), -0.75))


@given(st.integers(2, 12).flatmap(lambda frames: st.tuples(st.just(frames), st.integers(2, frames))))
def test_trn_picks_the_tuples_that_listing_them_would(sizes):
    every = [list(members) for members in itertools.combinations(range(sizes[0]), sizes[1])]
    count = min(3, len(every))
    assert spread_tuples(*sizes) == [every[math.ceil(i * len(every) / count)] for i in range(count)]


def test_trn_takes_2_to_64_frames():
    videos = torch.randn(2, 64, 3)
    assert ABG(3, 2, aggregator="trn", frames=64, width=4)(videos, videos).target.parts.shape == (2, 63, 4)
    for frames in (1, 65):
        with pytest.raises(InputError, match="abg with trn needs 2 to 64 frames"):
            ABG(3, 2, aggregator="trn", frames=frames)

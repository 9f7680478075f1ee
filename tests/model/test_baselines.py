"""Each method's loss against its formula: the value, and who is pushed which way."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import TINY, assert_exact, make_domain

from abg_fast import ABG, LossWeights, train
from abg_fast.model.losses import class_confusion
from abg_fast.model.outputs import Encoded, Output

LABELS = torch.tensor([0, 1, 2, 0])
WEIGHTS = LossWeights(reversal=0.6, entropy_weight=0.3)


def build(method, aggregator="avgpool"):
    model = ABG(6, 3, method=method, aggregator=aggregator, frames=3, width=5).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.6)
    return model


def encoded(videos):
    shapes = (3, 5), (2, 5), (5,), (3,)
    return Encoded(*(torch.randn(videos, *shape).double().requires_grad_() for shape in shapes))


def entropy(logits):
    return torch.distributions.Categorical(logits=logits).entropy()


def told_apart(critic, source, target):
    """The mean over all rows of -log p(true domain)."""
    each = [-critic(x).log_softmax(-1)[..., domain].flatten() for domain, x in enumerate((source, target))]
    return torch.cat(each).mean()


# Each gives (plain, contested): the features descend the first, and climb the second at `reversal`.
def dann(parts, s, t):
    return 0, told_apart(parts.critic, s.videos, t.videos)


def ta2n(parts, s, t):
    scales = [told_apart(c, s.parts[:, k], t.parts[:, k]) for k, c in enumerate(parts.scale_critics)]
    frames = told_apart(parts.frame_critic, s.frames, t.frames)
    return 0, dann(parts, s, t)[1] + frames + sum(scales) / max(len(scales), 1)


def ta3n(parts, s, t):
    each = [(1 + entropy(parts.critic(x.videos)).detach()) * entropy(x.logits) for x in (s, t)]
    return 0.3 * torch.cat(each).mean(), ta2n(parts, s, t)[1]


def mcd(parts, s, t):
    first, second = parts.classifiers
    fit = F.cross_entropy(first(s.videos), LABELS) + F.cross_entropy(second(s.videos), LABELS)
    return fit, -F.l1_loss(first(t.videos).softmax(1), second(t.videos).softmax(1))


def jan(parts, s, t):
    def kernel(x):
        squared = (x[:, None] - x).square().sum(2)
        typical = max(squared.mean().item(), 0.1)
        return sum((-squared / (width * typical)).exp() for width in (0.25, 0.5, 1, 2, 4)) / 5

    joint = kernel(torch.cat([s.videos, t.videos])) * kernel(torch.cat([s.logits, t.logits]).softmax(1))
    signs = torch.tensor([1 / 4] * 4 + [-1 / 5] * 5, dtype=torch.float64)
    return signs @ joint @ signs, 0


def abg(parts, s, t):
    one_hot, embed = F.one_hot(LABELS).double(), parts.label_embedding
    return 0, 4 * told_apart(parts.critic, s.videos + embed(one_hot), t.videos + embed(t.logits.softmax(1)))


@pytest.mark.parametrize("aggregator", ["avgpool", "trn"])
@pytest.mark.parametrize("formula", [dann, ta2n, ta3n, mcd, jan, abg], ids=lambda formula: formula.__name__)
def test_the_domain_loss_and_its_gradients(formula, aggregator):
    model, source, target = build(formula.__name__, aggregator), encoded(4), encoded(5)
    got = model.loss_terms(Output(source, target, [], [], None), LABELS, weights=WEIGHTS)["domain"]
    plain, contested = formula(model.alignment, source, target)
    assert_exact(got, plain + contested)

    features, critics = [*source, *target], []
    for name, parameter in model.alignment.named_parameters():
        (features if name.startswith("label_embedding") else critics).append(parameter)
    for tensors, want in ((features, plain - 0.6 * contested), (critics, plain + contested)):
        if tensors:
            options = {"retain_graph": True, "materialize_grads": True}
            assert_exact(*(torch.autograd.grad(loss, tensors, **options) for loss in (got, want)))


@pytest.mark.parametrize("method", ["dann", "abg"])
def test_the_domain_weight_replaces_the_default(method):
    model, out = build(method), Output(encoded(4), encoded(5), [], [], None)
    unweighted = model.alignment(out.source, out.target, LABELS, LossWeights())
    assert_exact(
        model.loss_terms(out, LABELS, weights=LossWeights(domain_weight=7))["domain"], 7 * unweighted
    )


@pytest.mark.parametrize("aggregator", ["avgpool", "trn"])
def test_ta3n_attends_to_what_tells_the_domains_apart(aggregator):
    model = build("ta3n", aggregator).eval()
    out, parts = model(torch.randn(4, 3, 6).double()).source, model.alignment
    if aggregator == "trn":
        scales = zip(parts.scale_critics, out.parts.unbind(1), strict=True)
        want = sum((2 - entropy(critic(part)))[:, None] * part for critic, part in scales)
    else:
        want = ((2 - entropy(parts.frame_critic(out.frames)))[..., None] * out.frames).mean(1)
    assert_exact(out.videos, want)
    out.videos.sum().backward()
    assert all(parameter.grad is None for parameter in parts.parameters())


def test_class_confusion_follows_its_formula():
    logits = 3 * torch.randn(6, 4).double()
    p, certainty = (logits / 2.5).softmax(1), 1 + (-entropy(logits / 2.5)).exp()
    shared = torch.zeros(4, 4).double()
    for i, j in itertools.product(range(4), repeat=2):
        shared[i, j] = (certainty * p[:, i] * p[:, j])[:5].sum()
    shared /= shared.sum(1, keepdim=True)
    assert_exact(class_confusion(logits, (torch.arange(6) < 5).double()), (shared.sum() - shared.trace()) / 4)


def test_adabn_alone_removes_a_shift_and_source_only_does_not():
    source = torch.randn(8, 3, 6).double()
    for method, removed in (("adabn", True), ("dann", False), ("source-only", False)):
        model = build(method)
        model.dropout.p = model.frame_network.dropout.p = 0
        out = model(source, source + 5)
        assert torch.allclose(out.source_logits, out.target_logits) == removed


@pytest.mark.parametrize("balance", [True, False])
def test_training_weights_every_class_equally(tmp_path, monkeypatch, balance):
    """With all videos in the batch, the loss is the mean over classes of each class's mean."""
    source, seen, loss_terms = make_domain(24).select([0, 3, 6, 9, 12, 1, 4, 2]), [], ABG.loss_terms

    def watched(model, out, labels, *rest, **options):
        terms = loss_terms(model, out, labels, *rest, **options)
        seen.append((terms["source"], F.cross_entropy(out.source_logits, labels, reduction="none"), labels))
        return terms

    monkeypatch.setattr(ABG, "loss_terms", watched)
    options = TINY | {
        "method": "source-only",
        "batch_size": 8,
        "balance_classes": balance,
        "learning_rate": 0.3,
    }
    train(source, make_domain(), tmp_path, progress=False, **options)
    got, each, labels = seen[-1]
    assert np.bincount(labels).tolist() == [5, 2, 1]
    balanced = torch.stack([each[labels == label].mean() for label in range(3)]).mean()
    assert abs(balanced - each.mean()) > 1e-3
    assert_exact(got, balanced if balance else each.mean(), 1e-5)

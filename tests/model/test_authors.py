"""The model, its loss and its optimiser against recordings of the authors' code."""

import re

import pytest
import torch
import torch.nn.functional as F
from support import Vectors, assert_exact

from abg_fast import ABG, InputError, TrainConfig, load
from abg_fast.training.step import Step
from abg_fast.training.world import World


def logits(model, data):
    out = model.eval()(data["source"][0], data["target"][0])
    return {"source_logits": out.source_logits, "target_logits": out.target_logits}


@pytest.mark.parametrize("name", ["avgpool", "habg", "lstm", "gru", "trn"])
@pytest.mark.parametrize("budget", [None, 130_000, 32_000], ids=["everything", "some", "nothing"])
def test_before_and_after_training(name, budget):
    vectors = Vectors(f"model_{name}")
    model, data = (
        ABG.from_authors(vectors.under("state/"), "none", dropout=0.0, memory_budget=budget),
        vectors.under("in/"),
    )
    assert_exact(logits(model, data), vectors.under("eval/"))

    plan = model.frame_graph.layers[0].edge.plan(30, 20, torch.device("cpu"), torch.float64, True)
    assert (plan.z2 > 0, plan.grad == 30) == (budget != 32_000, budget is None)
    step = Step(model.train(), TrainConfig(), World(torch.device("cpu")), data["class_weights"])
    for number, batch in enumerate(zip(data["source"], data["labels"], data["target"], strict=True)):
        step(number, 0.04, *batch)
    assert_exact(model.state_dict(), ABG.from_authors(vectors.under("trained/state/"), "none").state_dict())
    assert_exact(logits(model, data), {key: vectors.under("trained/")[key] for key in vectors.under("eval/")})


@pytest.mark.parametrize(
    ("name", "extra", "options", "message"),
    [
        ("avgpool", "module.fc_classifier_video_target.weight", {}, "share_params"),
        ("avgpool", "module.attn_layer.0.weight", {}, "attention"),
        ("lstm", "module.rnn.weight_ih_l0_reverse", {}, "bidirectional"),
        ("lstm", "module.rnn.weight_ih_l1", {}, "several layers"),
        ("gru", None, {"frames": 8}, "pools frames to 5"),
        ("trn", None, {"frames": 4}, "frames=5, not 4"),
        ("avgpool", "module.label_embedding.weight", {}, "size mismatch"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(name, extra, options, message):
    state = Vectors(f"model_{name}").under("state/") | ({extra: torch.ones(1)} if extra else {})
    with pytest.raises(InputError, match=message):
        ABG.from_authors({"state_dict": state}, "none", **options)


def test_another_models_weights_are_refused():
    with pytest.raises(InputError, match="not an ABG checkpoint"):
        ABG.from_authors(torch.nn.Linear(2, 2).state_dict())


def swapped(state):
    """As their script saves it once our graphs are in place of theirs."""
    ours = ABG.from_authors(state, "none").state_dict()
    graphs = {
        re.sub(r"^(frame|video)_graph", r"module.GNN_\1", key): value
        for key, value in ours.items()
        if "_graph." in key
    }
    return graphs | {key: value for key, value in state.items() if "GNN_" not in key}


@pytest.mark.parametrize("name", ["avgpool", "habg"])
def test_a_checkpoint_saved_after_the_swap(name):
    vectors = Vectors(f"model_{name}")
    state = swapped(vectors.under("state/"))
    assert "module.GNN_frame.layers.0.edge.linear1.weight" in state
    assert_exact(logits(ABG.from_authors(state, "none"), vectors.under("in/")), vectors.under("eval/"))


@pytest.mark.parametrize("name", ["avgpool", "trn"])
def test_their_attention_weights_frames_or_scales(name, tmp_path):
    vectors = Vectors(f"model_{name}")
    state, data = vectors.under("state/"), vectors.under("in/")
    batches = data["source"][0], data["target"][0]
    plain = ABG.from_authors(state, "none").eval()(*batches).target

    def linear(layer, x):
        return F.linear(x, state[f"module.{layer}.weight"], state[f"module.{layer}.bias"])

    def weighted(x, domain_logits):
        return x * (2 - torch.distributions.Categorical(logits=domain_logits).entropy()[..., None])

    if name == "avgpool":
        guess = linear("label_embedding", linear("fc_classifier_source", plain.frames).softmax(-1))
        hidden = F.leaky_relu(linear("fc_feature_domain", plain.frames + guess))
        videos = weighted(plain.frames, linear("fc_classifier_domain", hidden)).mean(1)
    else:
        videos = 0
        for k, part in enumerate(plain.parts.unbind(1)):
            critic = f"relation_domain_classifier_all.{k}"
            videos += weighted(part, linear(f"{critic}.2", F.leaky_relu(linear(f"{critic}.0", part))))
    model = ABG.from_authors(state, "TransAttn")
    model.set_context(*batches, exact=True)
    model.save(tmp_path)
    want = linear("fc_classifier_video_source", videos).softmax(1)
    assert_exact(load(tmp_path, "cpu").predict(batches[1]), want, 1e-6)


@pytest.mark.parametrize(
    ("name", "critic"), [("avgpool", "fc_classifier_domain."), ("trn", "relation_domain_classifier_all.")]
)
@pytest.mark.parametrize("gradient", ["none", "zero", "some"])
def test_attention_is_ruled_out_by_an_untrained_critic_or_asked_for(name, critic, gradient):
    state = Vectors(f"model_{name}").under("state/")
    weights = {key: x.clone() for key, x in state.items() if not re.search("running_|num_batches", key)}
    optimizer = torch.optim.SGD(weights.values(), 0.01, momentum=0.9, weight_decay=1e-4)
    for key, weight in weights.items():
        if critic not in key or gradient == "some":
            weight.grad = torch.randn_like(weight)
        elif gradient == "zero":  # as under DataParallel
            weight.grad = torch.zeros_like(weight)
    optimizer.step()
    checkpoint = {"state_dict": state, "optimizer": optimizer.state_dict()}
    if gradient == "some":
        with pytest.raises(InputError, match="--use-attn"):
            ABG.from_authors(checkpoint)
        with pytest.raises(InputError, match="--use-attn"):  # no optimiser to tell by
            ABG.from_authors(state)
    else:
        assert ABG.from_authors(checkpoint).config.method == "abg"

"""The model, its loss and its optimiser against recordings of the authors' code."""

import pytest
import torch
from support import Vectors, assert_exact

from abg_fast import ABG, InputError, TrainConfig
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

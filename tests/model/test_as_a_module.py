"""`ABG` under PyTorch's own tools."""

import pickle

import numpy as np
import pytest
import torch
from support import assert_exact, sharpened
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.optim.swa_utils import update_bn

from abg_fast import ABG, InputError, LossWeights, load
from abg_fast.model.registry import METHODS

LABELS, TARGET_LABELS = torch.tensor([0, 1, 2, 0]), torch.tensor([1, -1, 0, -1, -1])


def build(method="habg", **options):
    torch.manual_seed(0)
    model = sharpened(ABG(6, 3, method=method, frames=3, width=8, **options))
    nn.init.normal_(model.classifier.weight, std=0.3)
    return model


@pytest.fixture
def batches():
    return torch.randn(4, 3, 6), torch.randn(5, 3, 6) + 1


def test_hooks_on_the_graphs_fire_and_count(batches):
    model, calls = build(), []
    for name in ("frame_graph", "video_graph"):
        getattr(model, name).register_forward_hook(lambda *_, name=name: calls.append(name))
    model(*batches)
    assert calls == ["frame_graph", "video_graph"]
    model.set_context(*batches)
    calls.clear()
    model.predict(batches[1])
    assert calls == ["frame_graph", "video_graph"]

    model.video_graph.register_forward_hook(lambda _, __, out: out._replace(targets=[0 * out.targets[-1]]))
    assert not model.embed(batches[1]).embeddings.any() and not model(*batches).target.videos.any()


def terms_and_gradients(model, batches, autocast=None):
    weights, class_weights = LossWeights(pseudo_edge_weight=1), torch.tensor([1.0, 2, 3], dtype=torch.float64)
    with torch.autocast("cpu", autocast, autocast is not None):
        terms = model.eval().loss_terms(model(*batches), LABELS, TARGET_LABELS, weights, class_weights)
        model.loss(model.train()(*batches), LABELS, TARGET_LABELS, weights).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    return {name: term.float() for name, term in terms.items()}


@pytest.mark.parametrize("method", list(METHODS))
@pytest.mark.parametrize(
    ("weights", "inputs", "autocast"),
    [
        (torch.float16, torch.float16, None),
        (torch.bfloat16, torch.bfloat16, None),
        (torch.float32, torch.float16, torch.bfloat16),
        (torch.float32, torch.bfloat16, torch.float16),
    ],
    ids=str,
)
def test_half_precision_gives_the_same_losses(batches, method, weights, inputs, autocast):
    aggregator = ("avgpool", "trn", "gru")[len(method) % 3]
    want = terms_and_gradients(build(method, aggregator=aggregator), batches)
    model = build(method, aggregator=aggregator).to(weights)
    got = terms_and_gradients(model, [x.to(inputs) for x in batches], autocast)
    torch.testing.assert_close(got, want, rtol=0.03, atol=0.01)


def test_a_half_model_saves_and_predicts(batches, tmp_path):
    model = build().half()
    model.set_context(*batches)
    model.save(tmp_path)
    assert_exact(load(tmp_path, "cpu").predict(batches[1]), model.predict(batches[1]), 0)


def test_update_bn_gives_the_references_statistics_in_every_channel():
    loader = [((torch.randn(4, 3, 6).double(), torch.randn(5, 3, 6).double() + 1), LABELS) for _ in range(3)]
    models = [build("abg", backend=backend).double() for backend in ("auto", "reference")]
    for model in models:
        torch.manual_seed(1)
        update_bn(loader, model)
    assert_exact(*(dict(model.named_buffers()) for model in models))

    edge, variances = models[0].frame_graph.layers[0].edge, []
    for sides, _ in loader:
        s, t = (nn.functional.batch_norm(x.flatten(0, 1), None, None, training=True) for x in sides)
        variances.append(edge.linear1((s[:, None] - t).abs().flatten(0, 1)).var(0))
    assert_exact(edge.norm1.running_var, torch.stack(variances).mean(0))


def test_update_bn_on_the_source_alone_is_refused(batches):
    with pytest.raises(InputError, match="update_bn"):
        update_bn([batches], build())
    model = build("adabn")
    update_bn([batches], model)
    with pytest.raises(InputError, match="target's input norm has no statistics"):
        model.predict(batches[1])


def test_only_a_model_that_load_can_rebuild_is_saved(batches, tmp_path):
    model = build()
    layer = parametrizations.spectral_norm(model.frame_graph.layers[0].edge.linear2)
    model.set_context(*batches)
    want = model.predict(batches[1])
    with pytest.raises(InputError, match="permanent first"):
        model.save(tmp_path)
    parametrize.remove_parametrizations(layer.eval(), "weight")
    model.set_context(*batches)
    model.save(tmp_path)
    assert_exact(load(tmp_path, "cpu").predict(batches[1]), want, 1e-6)


def test_a_pickled_model_keeps_its_context(batches):
    model = build()
    model.set_context(*batches)
    assert_exact(pickle.loads(pickle.dumps(model)).predict(batches[1]), model.predict(batches[1]), 0)


def test_a_memory_budget_may_be_text():
    assert build(memory_budget="1GiB").frame_graph.layers[0].edge.memory_budget == 1 << 30


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("classifier", nn.Linear(8, 7), "classifier.bias"),
        ("class_names", ("a", "b"), "2 class names"),
        ("class_names", (1, 2, 3), "list of names"),
    ],
)
def test_a_model_that_would_not_load_does_not_replace_one_that_does(batches, tmp_path, name, value, message):
    model = build()
    model.set_context(*batches)
    model.save(tmp_path)
    setattr(model, name, value)
    with pytest.raises(InputError, match=message):
        model.save(tmp_path)
    assert load(tmp_path, "cpu").class_names == ("0", "1", "2")


def test_a_bfloat16_model_gives_embeddings_that_numpy_takes(batches):
    model = build().bfloat16()
    model.set_context(*batches)
    assert model.embed(batches[1]).embeddings.numpy().shape == (5, 8)


def test_numpys_numbers_are_options_and_text_is_not(batches, tmp_path):
    model = ABG(np.int64(6), np.int64(3), frames=np.int32(3), width=np.int64(8), dropout=np.float32(0.5))
    model.set_context(*batches)
    model.save(tmp_path)
    assert load(tmp_path, "cpu").config == model.config
    with pytest.raises(InputError, match="shared_norm is the text 'False'"):
        build(shared_norm="False")
    with pytest.raises(InputError, match="domain_weight is the text"):
        LossWeights(domain_weight="1e-3")

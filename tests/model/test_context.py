"""A context belongs to one set of weights, and gives no video away."""

import copy

import numpy as np
import pytest
import safetensors.torch
import torch
from support import TINY, Vectors, assert_exact, sharpened
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import abg_fast
from abg_fast import ABG, Domain, InputError
from abg_fast.cli.main import main


def videos(count, seed=0, frames=3, width=32):
    """Like real features: correlated channels, and frames that resemble the rest of their video."""
    generator = torch.Generator().manual_seed(seed)
    latent = torch.randn(count, 1, 6, generator=generator) + 0.5 * torch.randn(
        count, frames, 6, generator=generator
    )
    return latent @ torch.randn(6, width, generator=generator) + seed


@pytest.fixture
def model():
    model = sharpened(ABG(32, 3, hierarchical=True, aggregator="gru", frames=3, width=8))
    torch.nn.init.normal_(model.classifier.weight)
    model.set_context(videos(9), videos(8, 1))
    return model


CHANGES = {
    "a training pass": lambda model: model(videos(4), videos(4, 1)),
    "an edit through .data": lambda model: (
        model.frame_graph.layers[0].edge.linear1.weight.data[3, 4].add_(1e-6)
    ),
    "a swap of two rows": lambda model: (w := model.aggregator.rnn.weight_hh_l0.data).copy_(w.flip(0)),
    "a statistic": lambda model: model.input_norms["target"].running_var.mul_(2),
    "a new parameter": lambda model: torch.nn.utils.parametrizations.spectral_norm(
        model.video_graph.layers[0].node.linear1
    ),
    "other weights": lambda model: model.load_state_dict(sharpened(copy.deepcopy(model)).state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_context_never_outlives_its_weights(model, change):
    CHANGES[change](model)
    with pytest.raises(InputError, match="has changed since the context was made: call set_context"):
        model.predict(videos(2))
    model.set_context(videos(9), videos(8, 1))
    model.predict(videos(2))


def test_an_averaged_copy_needs_a_context_of_its_own(model, tmp_path):
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.5))
    assert_exact(average.module.predict(videos(2)), model.predict(videos(2)), 0)
    average.update_parameters(sharpened(model))
    for call in (lambda: average.module.predict(videos(2)), lambda: average.module.save(tmp_path)):
        with pytest.raises(InputError, match="set_context"):
            call()
    assert not list(tmp_path.iterdir())


def test_a_context_survives_what_does_not_touch_it(model):
    before = model.predict(videos(4, 1))
    model.load_state_dict(copy.deepcopy(model.state_dict()))
    model.eval()(videos(4), videos(4, 1))
    assert_exact(model.double().predict(videos(4, 1)), before.double(), 1e-5)
    assert_exact(model.half().predict(videos(4, 1)), before, 2e-2)
    model.classifier.weight.data.zero_()
    assert_exact(model.predict(videos(4, 1)), torch.full((4, 3), 1 / 3), 1e-6)


def test_there_is_no_context_at_first():
    with pytest.raises(InputError, match="no context"):
        ABG(32, 3, frames=3, width=8).predict(videos(2))


def closest_stored_row(folder, source, target):
    """Its distance from a training frame, over the typical distance from a frame to another video's."""
    stored, norms = (
        safetensors.torch.load_file(folder / "model.safetensors"),
        abg_fast.load(folder).input_norms,
    )
    ratios = []
    for side, features in (("source", source), ("target", target)):
        rows, frames = stored[f"context/0/{side}"], features.flatten(0, 1)
        if norms:  # undone, as anyone with the file could
            rows = rows * (norms[side].running_var + norms[side].eps).sqrt() + norms[side].running_mean
        owner = torch.arange(len(features)).repeat_interleave(features.shape[1])
        typical = torch.cdist(frames, frames).masked_fill(owner[:, None] == owner, torch.inf).amin(1).median()
        ratios.append(torch.cdist(rows, frames).min() / typical)
    return min(ratios)


@pytest.mark.parametrize(
    "options", [{"batch_size": 16}, {"batch_size": 2}, {"batch_size": 16, "input_norm": "none"}], ids=str
)
def test_no_stored_row_is_near_a_training_frame(tmp_path, options):
    source, target = videos(60), videos(60, 1)
    domains = Domain.from_arrays(source, torch.arange(60) % 3), Domain.from_arrays(target)
    settings = TINY | {"method": "abg", "steps": 12} | options
    model = abg_fast.train(*domains, tmp_path, progress=False, **settings).model
    assert closest_stored_row(tmp_path, source, target) > 1 and not model.context_is_exact

    model.set_context(source[:16], target[:16], exact=True)
    model.save(tmp_path)
    assert closest_stored_row(tmp_path, source, target) < 0.01 and abg_fast.load(tmp_path).context_is_exact


def test_nor_is_one_in_an_imported_model(tmp_path):
    source, target = videos(40, frames=5, width=16), videos(40, 1, frames=5, width=16)
    state = Vectors("model_gru").under("state/")
    torch.save({key: x for key, x in state.items() if "bn_shared" not in key}, tmp_path / "theirs.tar")
    np.save(tmp_path / "s.npy", source)
    np.save(tmp_path / "t.npy", target)
    words = [tmp_path / "theirs.tar", "--source", tmp_path / "s.npy", "--target", tmp_path / "t.npy"]
    assert main(["import", *map(str, words), "--out", str(tmp_path / "run")]) == 0
    assert closest_stored_row(tmp_path / "run", source.double(), target.double()) > 1


def test_the_stand_ins_have_each_domains_moments_despite_a_wild_video():
    model, sides = ABG(32, 3, frames=3, width=8, input_norm="none"), (videos(200), videos(200, 3))
    state = torch.get_rng_state()
    model.set_context(sides[0], torch.cat([sides[1], torch.full((1, 3, 32), 9999)]))
    assert torch.equal(torch.get_rng_state(), state)
    for stored, real in zip(model.context[0], sides, strict=False):
        deviation, mean = torch.std_mean(real, (0, 1))
        assert_exact(torch.std_mean((stored - mean) / deviation, 0), (torch.ones(32), torch.zeros(32)), 0.2)
    with pytest.raises(InputError, match="one video would give it away"):
        model.set_context(sides[0][:1], sides[1])

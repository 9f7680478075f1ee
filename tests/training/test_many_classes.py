"""The default method and its confidences, where the source has more classes than pilots can take in."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY, make_domain

import abg_fast
from abg_fast import Domain, TrainConfig
from abg_fast.training import census, pilots, planning, warm_start
from abg_fast.training.miniature import Sample
from abg_fast.training.task import Task

NAMES = tuple(map(str, range(500)))
FEW = np.arange(5) * 97 + 30


def videos_of(labels, seed, shift=0.0, noise=1.0, names=NAMES):
    centres = np.random.default_rng(99).normal(size=(len(names), 32))
    features = centres[labels] + np.random.default_rng(seed).normal(shift, noise, (len(labels), 32))
    return Domain.from_arrays(features[:, None].astype(np.float32), labels, names)


SOURCE = videos_of(np.arange(4000) % 500, 0, noise=0.5)


def task_of(target, source=SOURCE, **options):
    return Task.prepare(source, target, None, TrainConfig(**options))


def plan_for(target, source=SOURCE):
    return planning.make_plan(task_of(target, source), TrainConfig(), torch.device("cpu"))


def test_a_target_of_few_classes_gets_their_mix_and_a_vote():
    target = videos_of(FEW[np.arange(500) % 5], 1, noise=0.5)
    plan, guidance = plan_for(target)
    assert "of the 500 classes" in plan.reasons[1]
    assert np.array(plan.mix)[FEW].min() > 0.09
    assert (guidance.votes[guidance.vote_rows].argmax(1).numpy() == target.labels).mean() > 0.95


@pytest.mark.parametrize("classes", [100, 500])
def test_a_target_of_all_classes_keeps_the_sources_mix(classes):
    source, target = SOURCE.select(SOURCE.labels < classes), videos_of(np.arange(600) % classes, 1, 1.0, 0.5)
    plan, guidance = plan_for(target, source)
    assert "No pilots ran" in plan.reasons[1] and plan.mix is None and not guidance.votes.any()


@pytest.mark.parametrize(("score", "ignored"), [(0.2, True), (0.5, False)])
def test_a_faint_vote_for_far_fewer_classes_than_the_census_is_ignored(monkeypatch, score, ignored):
    def fly(sample):
        two = F.one_hot(torch.arange(len(sample.videos)) % 2, sample.classes).float()
        return [pilots.Pilot("unaligned", False, 0.0, score * two, two)]

    monkeypatch.setattr(pilots, "fly", fly)
    plan, guidance = plan_for(videos_of(np.arange(300) % 30, 1, noise=0.5))
    assert ("are ignored" in " ".join(plan.reasons)) == ignored == (not guidance.votes.any())


def test_the_census_undoes_a_shift_and_takes_only_the_labels_that_training_sees():
    clean, unclear = (videos_of(np.arange(1000) % 500, 1, 3.0, noise) for noise in (0.5, 20))
    clean = replace(clean, frames=clean.frames * np.geomspace(1, 10, 32, dtype=np.float32))

    def right(target, **options):
        guesses = census.Census(Sample(task_of(target, **options))).guesses
        return (guesses.numpy() == target.labels).mean()

    assert right(clean) > 0.99 and right(unclear) < 0.05 and right(unclear, labelled_share=1.0) == 1


def of_150(positions, seed, **spread):
    return videos_of(positions % 150, seed, names=NAMES[:150], **spread)


def train(target, out):
    options = TINY | {"width": 64, "batch_size": 128, "steps": 300, "base_method": "abg-no-graph"}
    return abg_fast.train(of_150(np.arange(1200), 0, noise=0.5), target, out, progress=False, **options)


def assert_accuracy_and_confidence(result, target, least, most):
    assert least <= result.accuracy <= most
    assert least <= 100 * result.model.predict(target).amax(1).mean() <= most


@pytest.mark.parametrize(("noise", "least", "most"), [(0.5, 85, 100), (2.0, 10, 50)])
def test_confidence_follows_accuracy(tmp_path, noise, least, most):
    target = of_150(np.arange(300), 1, shift=1.0, noise=noise)
    assert_accuracy_and_confidence(train(target, tmp_path), target, least, most)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    out = tmp_path_factory.mktemp("saved")
    train(of_150(np.arange(300), 1, noise=0.5), out)
    return out


@pytest.mark.parametrize("labels", [np.full(40, 7), np.arange(300)], ids=["one class", "all"])
def test_a_saved_model_adapts_without_the_source(saved, tmp_path, labels):
    target = of_150(labels, 2, noise=0.3)
    result = abg_fast.train(None, target, tmp_path, progress=False, init_from=saved, steps=20)
    assert_accuracy_and_confidence(result, target, 80, 100)


@settings(max_examples=15)
@given(st.integers(41, 90), st.integers(2, 41), st.integers(1, 90), st.integers(2, 60))
def test_any_classes_on_either_side_give_a_sound_plan(classes, in_source, in_target, videos):
    whole = make_domain(3 * classes, names=NAMES[:classes])
    target = whole.select(np.flatnonzero(whole.labels < in_target)[:videos])
    plan, guidance = plan_for(target, whole.select(whole.labels >= classes - in_source))
    assert guidance.votes.shape[1] == classes and guidance.votes.isfinite().all()
    assert not guidance.votes[:, : classes - in_source].any()
    assert plan.mix is None or (len(plan.mix) == classes and sum(plan.mix) == pytest.approx(1))


def test_a_saved_models_guesses_stand_where_each_class_has_few_videos(saved):
    target = of_150(np.arange(300), 2, shift=0.5, noise=1.5)
    stand_in, (_, renewed) = warm_start.stand_in_source(abg_fast.load(saved), target)
    assert (stand_in.labels == renewed.argmax(1).numpy()).all()

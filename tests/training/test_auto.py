"""The default method: what it chooses, that it holds to it, and what every run can say without labels."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import TINY, assert_exact, assert_same_weights, make_domain

import abg_fast
from abg_fast import Domain, InputError, TrainConfig
from abg_fast.training import miniature, pilots, planning
from abg_fast.training.task import Task

NAMES = tuple("abcdefgh")
SOURCE, TARGET = make_domain(96, names=NAMES), make_domain(96, shift=1.5, seed=1, names=NAMES)
TWO_CLASSES = make_domain(200, shift=0.5, seed=1, names=NAMES).select(np.arange(200) % 8 < 2)
QUICK = TINY | {"width": 16, "batch_size": 16, "steps": 80}
CPU = torch.device("cpu")


@pytest.fixture
def train(tmp_path_factory):
    def run(source=SOURCE, target=TARGET, out=None, **options):
        out = out or tmp_path_factory.mktemp("run")
        return abg_fast.train(source, target, out, progress=False, **QUICK | options)

    return run


def plan_for(source=SOURCE, target=TARGET, **options):
    config = TrainConfig(**options)
    return planning.make_plan(Task.prepare(source, target, None, config), config, CPU)


def with_features(domain, change):
    videos = domain.frames.reshape(len(domain), -1, domain.width).copy()
    return Domain.from_arrays(change(videos), domain.labels, domain.class_names)


def noisy(domain, deviation, seed):
    """Each video is moved as a whole, so that no number of frames averages the noise away."""
    noise = np.random.default_rng(seed).normal(0, deviation, (len(domain), 1, domain.width))
    return with_features(domain, lambda videos: videos + noise.astype(np.float32))


def test_a_target_of_two_classes_is_not_forced_into_the_sources_mix(train):
    chosen, named = (train(target=TWO_CLASSES, method=method) for method in ("auto", "abg"))
    assert chosen.accuracy >= 95 and named.accuracy <= 70
    assert chosen.summary["method"] == "auto" and chosen.model.config.method == "abg"
    assert "choices" not in named.summary


def test_a_target_of_one_class_is_not_split(train):
    target = make_domain(320, seed=1, names=NAMES)
    result = train(target=target.select(target.labels == 3))
    assert result.accuracy == 100 and "a single class" in " ".join(result.summary["choices"]["reasons"])


def test_the_choices_are_printed_and_recorded(train, caplog):
    with caplog.at_level(logging.INFO, "abg_fast"):
        choices = train(target=TWO_CLASSES, steps=2).summary["choices"]
    assert choices["settings"]["aggregator"] == "avgpool"
    assert "class mix: a 45%, b 45%" in choices["reasons"][-1]
    assert all(reason in caplog.text for reason in choices["reasons"])


def test_order_is_used_where_only_order_tells_the_classes_apart():
    def rising_or_falling(seed):
        labels = np.arange(60) % 2
        slopes = np.where(labels, 1, -1)[:, None, None] * np.linspace(-1, 1, 8)[:, None]
        return Domain.from_arrays(slopes + np.random.default_rng(seed).normal(0, 0.5, (60, 8, 6)), labels)

    source, target = map(rising_or_falling, (0, 1))
    assert plan_for(source, target)[0].settings["aggregator"] == "trn"
    assert plan_for(source, target, frames=1)[0].settings["aggregator"] == "avgpool"


def test_sizes_suit_the_job_and_named_methods_keep_theirs():
    small, large = (Task.prepare(make_domain(n), make_domain(), None, TrainConfig()) for n in (40, 2560))
    assert planning.sizes(small, TrainConfig(), CPU) == {"width": 64, "batch_size": 32, "steps": 240}
    on_a_gpu = planning.sizes(large, TrainConfig(), torch.device("cuda"))
    assert on_a_gpu == {"width": 512, "batch_size": 128, "steps": 600}
    named = small.fit(TrainConfig(method="abg"))
    assert (named.width, named.batch_size, named.steps, named.aggregator) == (512, 128, 30, "avgpool")


def test_options_that_were_given_are_kept_even_at_their_usual_values():
    given = {"width": 512, "batch_size": 128, "epochs": 30, "aggregator": "avgpool", "balance_classes": False}
    plan, _ = plan_for(target=TWO_CLASSES, shared_norm=False, domain_weight=4.0, **given)
    assert plan.settings == {} and plan.mix is None


@pytest.fixture
def pilots_astray(monkeypatch):
    """Self-training that scatters every pilot's guesses."""
    fly, random = pilots.fly, torch.Generator().manual_seed(0)

    def scattered(sample):
        return [p._replace(probabilities=torch.rand(p.first.shape, generator=random)) for p in fly(sample)]

    monkeypatch.setattr(pilots, "fly", scattered)


def test_if_adapting_looks_worse_it_does_not_adapt(train, pilots_astray):
    result = train(steps=10)
    assert "not adapting" in result.summary["choices"]["reasons"][-1]
    assert_same_weights(result.model, train(steps=10, method="source-only").model)
    assert train(steps=1, labelled_share=0.5).model.config.method == "abg"


def test_if_the_unaligned_pilot_wins_the_domains_are_not_aligned(train, monkeypatch):
    fly = pilots.fly
    monkeypatch.setattr(pilots, "fly", lambda sample: fly(sample)[:1])
    result = train(target=TWO_CLASSES)
    assert result.summary["choices"]["settings"]["domain_weight"] == 0
    assert list(result.model.input_norms) == ["both"] and result.accuracy >= 95


@pytest.mark.parametrize("checkpoints_left", [1, 0])
def test_a_resumed_run_holds_to_its_choices(train, tmp_path, request, checkpoints_left):
    options = {"out": tmp_path, "target": TWO_CLASSES, "steps": 6, "checkpoint_seconds": 0}
    whole = train(**options)
    (tmp_path / "summary.json").unlink()
    for checkpoint in sorted((tmp_path / "checkpoints").iterdir())[checkpoints_left:]:
        checkpoint.unlink()
    request.getfixturevalue("pilots_astray")
    resumed = train(resume=True, **options)
    assert resumed.summary["choices"] == whole.summary["choices"] and resumed.model.config.method == "abg"
    if checkpoints_left:
        assert_same_weights(resumed.model, whole.model)


@pytest.mark.parametrize("plan", [[], {"settings": {"colour": 1}}, {"mix": [1.0]}, {"reasons": 3}])
def test_a_damaged_plan_is_refused(train, tmp_path, plan):
    train(out=tmp_path, steps=1)
    record = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"plan": plan}))
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        train(out=tmp_path, steps=1, resume=True)


def test_a_target_larger_than_the_sample_has_neighbours_throughout(monkeypatch):
    monkeypatch.setattr(miniature, "SAMPLED_VIDEOS", 48)
    _, guidance = plan_for()
    assert (TARGET.labels[guidance.neighbours] == TARGET.labels[:, None]).mean() > 0.95
    votes = guidance.votes[guidance.vote_rows]
    voted = votes.sum(1) > 0
    assert voted.sum() == 48 and (votes.argmax(1).numpy() == TARGET.labels)[voted].mean() > 0.9
    assert_exact(votes[voted].sum(1), torch.full((48,), 0.5), 1e-5)  # they saw half of the source


@pytest.mark.parametrize("method", ["auto", "abg-no-graph"])
def test_confidence_falls_with_accuracy(train, method):
    for deviation, least, most in ((0, 90, 100), (4, 20, 65)):
        source, target = noisy(SOURCE, deviation, 2), noisy(TARGET, deviation, 3)
        result = train(source, target, method=method)
        confidence = 100 * float(result.model.predict(target).amax(1).mean())
        assert least <= result.accuracy <= most
        assert least <= confidence <= most


def test_the_score_prefers_the_truth_to_noise_and_to_a_collapse():
    sample, truth = (
        miniature.Sample(Task.prepare(SOURCE, TARGET, None, TrainConfig())),
        torch.tensor(TARGET.labels),
    )
    shuffled = truth[torch.randperm(len(truth), generator=torch.Generator().manual_seed(0))]
    right, merged, noise, collapsed = map(sample.score, (truth, truth // 4, shuffled, truth * 0))
    assert right > 0.9 and right > merged > noise > collapsed == 0


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize("method", ["auto", "abg"])
def test_a_wild_video_is_named_and_changes_nothing(train, caplog, side, method):
    clean = {"source": SOURCE, "target": TARGET}
    wild = with_features(clean[side], lambda videos: np.concatenate([videos[:-1], videos[-1:] * 0 + 9999]))
    spoiled = train(**clean | {side: wild}, method=method, steps=8)
    assert f"far from all others in the {side}: 95." in caplog.text
    without = train(**clean | {side: clean[side].select(slice(-1))}, method=method, steps=8)
    assert_exact(spoiled.model.predict(TARGET), without.model.predict(TARGET), 0)
    assert spoiled.summary["target"]["videos"] == 96


@pytest.mark.parametrize("features", [np.zeros((2, 1, 10)), np.ones((9, 3, 10)), np.eye(10)[:3, None]])
def test_targets_with_nothing_to_learn_from_give_probabilities(train, features):
    target = Domain.from_arrays(features)
    result = train(target=target, steps=3)
    assert_exact(result.model.predict(target).sum(1), torch.ones(len(target)), 1e-5)
    json.dumps(result.summary, allow_nan=False)


def test_several_sources_are_pooled_by_class_name(train):
    first, second = SOURCE.select(SOURCE.labels < 5), SOURCE.select(SOURCE.labels >= 3)
    second = replace(second, labels=7 - second.labels, class_names=NAMES[::-1])
    assert train([first, second]).accuracy >= 90

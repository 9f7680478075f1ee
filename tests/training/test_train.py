import json
import logging
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from support import TINY, assert_exact, assert_same_weights, make_domain

import abg_fast
from abg_fast import Domain, InputError, TrainConfig
from abg_fast.errors import TrainingError
from abg_fast.model.methods import METHODS
from abg_fast.training.presets import PRESETS, Preset
from abg_fast.training.task import Task

SOURCE, TARGET = make_domain(), make_domain(20, shift=3, seed=1)


@pytest.fixture
def train(tmp_path_factory):
    def run(source=SOURCE, target=TARGET, out=None, **options):
        return abg_fast.train(
            source, target, out or tmp_path_factory.mktemp("run"), progress=False, **TINY | options
        )

    return run


@pytest.mark.parametrize("aggregator", ["avgpool", "lstm", "gru", "trn"])
@pytest.mark.parametrize("method", ["auto", *METHODS])
def test_every_method_learns_and_predicts_independently_of_the_batch(train, method, aggregator):
    target = make_domain(20, shift=0.3, seed=1)
    result = train(
        target=target,
        test=make_domain(12, 0.3, 2),
        method=method,
        aggregator=aggregator,
        steps=150 if aggregator == "lstm" else 60,
        width=16,
        batch_size=12,
    )
    assert result.accuracy >= 90
    assert_exact(result.model.predict(target, batch_size=1), result.model.predict(target), 1e-5)


def test_the_tables_list_every_name():
    assert tuple(PRESETS) == get_args(Preset)


def test_adaptation_beats_source_only_under_a_shift(train):
    target = make_domain(30, shift=8, seed=1)
    assert (
        train(target=target, steps=60).accuracy
        >= train(target=target, steps=60, method="source-only").accuracy + 20
    )


@pytest.mark.parametrize("method", ["auto", "abg", "habg", "mcd"])
def test_hidden_target_labels_never_steer_training(train, method):
    first = train(method=method).model
    for labels in (None, np.random.default_rng(0).permutation(TARGET.labels)):
        other = train(target=replace(TARGET, labels=labels), method=method).model
        assert_same_weights(other, first)
        assert_exact(other.context, first.context, 0)
        assert other.temperature == first.temperature


def test_only_the_revealed_share_is_used_and_only_the_rest_is_scored(train):
    hidden = Task.prepare(SOURCE, TARGET, None, TrainConfig(labelled_share=0.3)).hidden >= 0
    changed = replace(TARGET, labels=np.where(hidden, (TARGET.labels + 1) % 3, TARGET.labels))
    result = train(labelled_share=0.3, test=TARGET)
    assert result.summary["target"]["videos"] == result.summary["test"]["videos"] == hidden.sum() == 14
    assert_same_weights(train(target=changed, labelled_share=0.3).model, result.model)
    assert not torch.equal(train().model.classifier.weight, result.model.classifier.weight)


def test_a_partly_labelled_target_gets_a_hint(train, caplog):
    partly = replace(TARGET, labels=np.where(np.arange(20) < 5, TARGET.labels, -1))
    with caplog.at_level(logging.INFO, "abg_fast"):
        train(target=partly)
    assert "5 of 20 target videos have labels" in caplog.text and "recomputes nothing" in caplog.text
    assert train(target=partly, labelled_share=1.0).accuracy is None


def test_a_short_run_on_small_features_ends_with_their_statistics(train):
    source, target = (replace(side, frames=side.frames / 100) for side in (SOURCE, TARGET))
    norm = train(source, target, steps=20, batch_size=20).model.input_norms["target"]
    assert norm.momentum == 0.1
    np.testing.assert_allclose(norm.running_var, target.frames.var(0), rtol=0.3)


def test_awkward_data_trains_normally(train):
    order = np.argsort(SOURCE.labels, kind="stable")
    two_of_three_sorted = SOURCE.select(order[SOURCE.labels[order] != 1])
    short = Domain.from_arrays([np.ones((length, 10)) * length for length in (1, 2, 9)])
    model = train(two_of_three_sorted, short, batch_size=128, frames=20).model
    assert model.config.frames == 9 and model.class_names == ("a", "b", "c")
    assert model.predict(short).shape == (3, 3)


@pytest.mark.parametrize("precision", ["bfloat16", "float64"])
@pytest.mark.parametrize("method", ["habg", "jan", "ta3n"])
def test_other_precisions(train, precision, method):
    options = {
        "labelled_share": 0.3,
        "target_loss": "confusion",
        "pseudo_edge_weight": 1.0,
        "aggregator": "gru",
    }
    result = train(
        target=make_domain(seed=1),
        precision=precision,
        method=method,
        steps=60,
        width=16,
        batch_size=12,
        **options,
    )
    assert result.accuracy >= 90


def test_the_run_folder_and_the_rate_schedule(train, tmp_path):
    state = torch.get_rng_state()
    train(out=tmp_path, steps=None, epochs=2, tensorboard=True)
    assert torch.equal(torch.get_rng_state(), state)
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows] == list(range(1, 9))
    assert [rows[0]["learning_rate"], rows[4]["learning_rate"]] == pytest.approx([0.04, 0.04 / 6**0.75])
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 21
    assert any((tmp_path / "tensorboard").iterdir())


def test_a_folder_is_replaced_only_when_asked_and_keeps_other_files(train, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for flags in ({}, {"resume": True}):
        with pytest.raises(InputError, match="not empty"):
            train(out=tmp_path, **flags)
    train(out=tmp_path, overwrite=True, steps=9)
    assert_same_weights(train(out=tmp_path, overwrite=True).model, train().model)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_run_clears_its_own_scratch_and_not_a_half_written_pack(train, tmp_path):
    for name in (".run.json.1a2b3c4d.partial", ".videos.pack.partial"):
        (tmp_path / name).touch()
    train(out=tmp_path)
    assert [path.name for path in tmp_path.glob(".*")] == [".videos.pack.partial"]


def test_a_loss_that_is_not_finite_stops_the_run(train, tmp_path):
    with pytest.raises(TrainingError, match="stopped being finite"):
        train(out=tmp_path, learning_rate=1e30, steps=40)
    assert not (tmp_path / "model.safetensors").exists()


def test_a_batch_that_cannot_fit_is_refused_with_the_size_that_would(train, monkeypatch):
    monkeypatch.setattr("abg_fast.devices._HOST_MEMORY", 4 << 20)
    many = make_domain(400)
    with pytest.raises(InputError, match=r"--batch-size \d+ would fit") as refusal:
        train(many, many, batch_size=400)
    fitting = int(str(refusal.value).split()[-3])
    assert train(many, many, batch_size=fitting, steps=1).summary["steps"] == 1
    with pytest.raises(InputError, match="cannot run"):
        train(many, many, batch_size=fitting + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": replace(TARGET, labels=None), "labelled_share": 0.3}, "needs target labels"),
        ({"target": replace(TARGET, labels=None), "method": "target-only"}, "target-only needs"),
        ({"target": TARGET.select([0])}, "needs two"),
        ({"target": make_domain(width=4)}, "width 4"),
        ({"source": SOURCE.select(SOURCE.labels == 0)}, "two classes"),
        (
            {"source": make_domain(frames=1), "target": make_domain(frames=1), "aggregator": "trn"},
            "auto with trn",
        ),
        ({"method": "dann", "global_graph": True}, "dann has no graph"),
        ({"labelled_share": 30}, "from 0 to 1"),
        ({"learning_rate": float("nan")}, "finite"),
        ({"backend": "cuda"}, '^backend "cuda" cannot run'),
        ({"width": 60_000}, "to 8,192"),
        ({"seed": 10**22}, "seed is 1000.*from 0 to"),
        ({"base_method": "target-only"}, "cannot build on it"),
        ({"batch_size": 1}, "batch_size is 1"),
        ({"memory_budget": "lots"}, "not a size"),
        ({"memory_budget": "1KiB"}, "too small"),
    ],
)
def test_refusals_leave_no_folder(train, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()

"""Adapting a saved model with --init-from."""

from dataclasses import replace

import pytest
from support import TINY, assert_same_weights, make_domain, save_domain

import abg_fast
from abg_fast import InputError
from abg_fast.cli.main import main

SOURCE, FAR = make_domain(), make_domain(30, shift=12, seed=2)


@pytest.fixture(scope="module", params=["abg", "source-only"])
def saved(request, tmp_path_factory):
    out, options = tmp_path_factory.mktemp("saved"), TINY | {"steps": 60, "width": 16, "batch_size": 12}
    abg_fast.train(SOURCE, make_domain(seed=1), out, method=request.param, progress=False, **options)
    return out


def adapt(saved, out, source=None, target=FAR, **options):
    return abg_fast.train(source, target, out, init_from=saved, progress=False, **{"steps": 20} | options)


@pytest.mark.parametrize("source", [SOURCE, None], ids=["with the source", "without"])
def test_a_saved_model_adapts_to_a_new_target(saved, tmp_path, source):
    before = abg_fast.load(saved)
    assert (before.predict(FAR).argmax(1).numpy() == FAR.labels).mean() < 0.7
    result = adapt(saved, tmp_path / "a", source, learning_rate=1e-4)  # too slow to learn from nothing
    assert result.accuracy >= 90 and result.model.recipe.graphs == before.recipe.graphs
    assert (result.model.classifier.weight - before.classifier.weight).abs().max() < 0.01
    blind = adapt(saved, tmp_path / "b", source, replace(FAR, labels=None), learning_rate=1e-4)
    assert_same_weights(blind.model, result.model)


def test_without_the_source_the_statistics_of_one_class_are_not_taken_for_all(saved, tmp_path):
    target = make_domain(60, seed=3)
    assert adapt(saved, tmp_path, target=target.select(target.labels == 1)).accuracy == 100


def test_the_source_may_number_its_classes_otherwise(saved, tmp_path):
    turned = replace(SOURCE, labels=2 - SOURCE.labels, class_names=("c", "b", "a"))
    assert_same_weights(
        adapt(saved, tmp_path / "a", turned).model, adapt(saved, tmp_path / "b", SOURCE).model
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 32}, "has width 16, not 32"),
        ({"method": "habg"}, "do not fit habg"),
        ({"target": make_domain(width=4)}, "width 4"),
        ({"source": make_domain(names=("a", "b", "z"))}, "z"),
        ({"source": replace(SOURCE, labels=None)}, "label"),
    ],
)
def test_what_does_not_fit_the_model_is_refused(saved, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        adapt(saved, tmp_path / "run", **options)


def test_the_starting_model_is_an_input_like_any_other(saved, tmp_path):
    with pytest.raises(InputError, match="would overwrite"):
        adapt(saved, saved, overwrite=True)
    first = adapt(saved, tmp_path / "run", steps=2)
    assert_same_weights(adapt(saved, tmp_path / "run", steps=2, resume=True).model, first.model)
    first.model.save(tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="init_from data differs"):
        adapt(tmp_path / "other.safetensors", tmp_path / "run", steps=2, resume=True)


def test_the_command_needs_a_source_or_a_model(saved, tmp_path, capsys):
    command = ["train", "--target", save_domain(tmp_path / "t.npz", FAR), "--out", str(tmp_path / "run")]
    assert main(command) == 1 and "give --source" in capsys.readouterr().err
    assert main([*command, "--init-from", str(saved), "--steps", "2", "--no-report"]) == 0

"""Methods from outside the package."""

import json
import sys
from unittest.mock import patch

import pytest
import torch
from support import ROOT, TINY, TINY_FLAGS, assert_exact, assert_same_weights, make_domain, save_domain

import abg_fast
from abg_fast import ABG, InputError, Method, train
from abg_fast.cli.main import main
from abg_fast.model import storage
from abg_fast.model.methods import METHODS, find_method

SOURCE, TARGET = make_domain(), make_domain(shift=2, seed=1)


@pytest.fixture(autouse=True)
def forget_them():
    with patch.dict(METHODS):
        yield


def define_centres():
    class Centres(find_method("abg"), name="centres"):
        """ABG with one more term, a parameter and a buffer."""

        stop_at = None

        def __init__(self, config, classes):
            super().__init__(config, classes)
            self.centres = torch.nn.Embedding(classes, config.width)
            self.register_buffer("calls", torch.tensor(0))

        def extra_terms(self, source, target, labels, weights):
            if self.calls == self.stop_at:
                raise ZeroDivisionError
            self.calls += 1
            return {"centre": (source.videos - self.centres(labels)).square().mean() / self.calls}

    return Centres


def run(folder, **options):
    return train(SOURCE, TARGET, folder, progress=False, **TINY | {"method": "centres"} | options).model


def test_its_loss_is_trained_logged_and_resumed(tmp_path):
    method = define_centres()
    whole = run(tmp_path / "whole")
    assert whole.alignment.calls == 4
    assert json.loads((tmp_path / "whole/metrics.jsonl").read_text().splitlines()[0])["centre_loss"] > 0
    untrained = run(tmp_path / "untrained", learning_rate=0)
    assert (whole.alignment.centres.weight - untrained.alignment.centres.weight).abs().max() > 1e-3

    with patch.object(method, "stop_at", 2), pytest.raises(ZeroDivisionError):
        run(tmp_path / "stopped", checkpoint_seconds=0)
    assert list((tmp_path / "stopped/checkpoints").iterdir())
    assert_same_weights(run(tmp_path / "stopped", resume=True), whole)


def test_its_model_predicts_and_is_kept_whole_without_its_code(tmp_path):
    define_centres()
    trained = run(tmp_path / "run")
    del METHODS["centres"]
    loaded = abg_fast.load(tmp_path / "run", "cpu")
    assert_exact(loaded.predict(TARGET), trained.predict(TARGET), 0)
    batch = SOURCE.centres(slice(4), 3)
    with pytest.raises(InputError, match="define its method centres"):
        loaded.loss(loaded(batch, batch), torch.zeros(4, dtype=torch.long))
    loaded.save(tmp_path / "again")
    define_centres()
    assert_same_weights(abg_fast.load(tmp_path / "again", "cpu"), trained)


def test_a_method_that_changes_prediction_must_be_defined(tmp_path):
    class Maximum(Method, name="maximum"):
        def attend(self, frames, aggregator):
            return frames, frames.amax(1)

    ABG(10, 3, method="maximum", width=4).save(tmp_path)
    assert isinstance(abg_fast.load(tmp_path).alignment, Maximum)
    del METHODS["maximum"]
    with pytest.raises(InputError, match="--plugin"):
        abg_fast.load(tmp_path)


def test_loading_imports_nothing_that_a_file_names(tmp_path, monkeypatch):
    (tmp_path / "named_by_file.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    ABG(10, 3, method="dann", width=4).save(tmp_path)
    tensors, header = storage.FORMAT.read(path := tmp_path / storage.MODEL_FILE)
    header["architecture"]["method"] = "named_by_file"
    storage.FORMAT.write(path, tensors, header)
    assert abg_fast.load(path).config.method == "named_by_file" and "named_by_file" not in sys.modules


def test_through_the_commands(tmp_path, capsys):
    plugin = tmp_path / "mine.py"
    plugin.write_text((ROOT / "examples/own_method.py").read_text())
    data = [
        "--source",
        save_domain(tmp_path / "s.npz", SOURCE),
        "--target",
        save_domain(tmp_path / "t.npz", TARGET),
    ]
    training = [
        "train",
        *data,
        *TINY_FLAGS,
        "--method",
        "coral",
        "--no-report",
        "--out",
        str(tmp_path / "run"),
    ]
    comparing = [
        "compare",
        *data,
        *TINY_FLAGS,
        "--methods",
        "coral",
        "--seeds",
        "0",
        "--out",
        str(tmp_path / "cmp"),
    ]
    with pytest.raises(SystemExit):
        main(training)
    assert "--plugin" in capsys.readouterr().err
    assert main([*training, "--plugin", str(tmp_path / "none.py")]) == 1
    assert "no such file" in capsys.readouterr().err
    for command in (training, comparing):
        assert main([*command, "--plugin", str(plugin)]) == 0
    assert "| coral |" in (tmp_path / "cmp/results.md").read_text()

    plugin.write_text(plugin.read_text().replace("square()", "abs()"))
    assert main([*comparing, "--plugin", str(plugin)]) == 1
    assert "--overwrite" in capsys.readouterr().err

    del METHODS["coral"]
    assert main(["predict", str(tmp_path / "run"), data[3]]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 25


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("dann", {}, "built-in"),
        ("auto", {}, "built-in"),
        ("../up", {}, "small letters"),
        ("mine", {"graphs": 3}, "graphs=3"),
        ("mine", {"forward": lambda self, source, *_: source.videos}, "one number"),
        ("mine", {"extra_terms": lambda *_: {"source": torch.ones(())}}, "already has"),
    ],
)
def test_mistakes_are_named(name, body, message):
    with pytest.raises(InputError, match=message):
        type("Mine", (Method,), body, name=name)
        model, batch = ABG(10, 3, method=name, frames=3, width=4), SOURCE.centres(slice(4), 3)
        model.loss(model(batch, batch), torch.zeros(4, dtype=torch.long))

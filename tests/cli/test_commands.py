"""The commands as users run them."""

import csv
import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from data.samples import pictures, write_video
from hypothesis import given
from hypothesis import strategies as st
from support import TINY_FLAGS, Vectors, assert_exact, make_domain, save_domain

import abg_fast
from abg_fast.cli.main import COMMANDS, main, parse
from abg_fast.data.video.encoder import Encoder
from abg_fast.sizes import format_bytes, parse_bytes

NAMES = ("<script>alert(1)</script>", "=1+1", r"$\nope$ 走")


@pytest.fixture
def run(capsys):
    def command(*words, status=0):
        assert main([str(word) for word in words]) == status, capsys.readouterr().err
        return capsys.readouterr()

    return command


@pytest.fixture
def data(tmp_path):
    sides = make_domain(names=NAMES), make_domain(21, shift=1, seed=1, names=NAMES)
    source, target = (save_domain(tmp_path / f"{k}.npz", side) for k, side in enumerate(sides))
    return ["--source", source, "--target", target, *TINY_FLAGS]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.images = set(), [], {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.images[dict(attributes)["alt"]] = dict(attributes)["src"]

    def handle_data(self, text):
        self.texts.append(text)


def test_train_predict_evaluate_info_and_report(run, data, tmp_path):
    out, target, table = tmp_path / "run", data[3], tmp_path / "p.csv"
    printed = run("train", *data, "--out", out, "--steps", 60).out
    accuracy = json.loads(run("evaluate", out, target, "--json").out)["accuracy"]
    assert (
        accuracy > 90
        and f"{accuracy:.1f}%" in printed
        and f"{accuracy:.1f}%" in run("evaluate", out, target).out
    )
    assert "6 source and 6 target" in run("info", out).out and "21" in run("info", target).out

    run("predict", out, target, "--out", table, "--embeddings", tmp_path / "e.npz", "--device", "cpu")
    assert table.read_bytes() == (out / "predictions.csv").read_bytes()
    head, *rows = csv.reader(table.read_text(encoding="utf-8").splitlines())
    assert head == ["id", "label", "confidence"] and [row[0] for row in rows] == [str(k) for k in range(21)]
    assert {row[1] for row in rows} == {NAMES[0], "'=1+1", NAMES[2]}
    assert np.load(tmp_path / "e.npz")["embeddings"].shape == (21, 8)
    run("predict", out, target, "--out", table)
    assert "--overwrite" in run("predict", out, target, "--out", target, status=1).err

    page = Page(out / "report.html")
    assert "script" not in page.tags and set(NAMES) <= set(page.texts)
    assert list(page.images) == ["Training", "Confusion matrix", "Embeddings", "Edge map"]
    assert all(source.startswith("data:image/png") for source in page.images.values())


def test_the_report_shows_what_it_can(run, data, tmp_path):
    out, unlabelled = tmp_path / "run", save_domain(tmp_path / "bare.npz", make_domain(5), labels=False)
    run("train", *data, "--target", unlabelled, "--out", out)
    assert list(Page(out / "report.html").images) == ["Training", "Embeddings", "Edge map"]
    assert "no labels" in run("evaluate", out, unlabelled, status=1).err
    (out / "summary.json").unlink()
    run("report", out)
    assert list(Page(out / "report.html").images) == ["Training"]


def test_without_the_plots_extra_training_still_succeeds(run, data, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "abg_fast.report.figures", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert '".[plots]"' in run("train", *data, "--out", tmp_path / "run").err


def test_compare_tabulates_and_resumes(run, data, tmp_path):
    out = tmp_path / "compare"
    flags = [*data, "--out", out, "--methods", "dann", "abg", "--sweep", "domain-weight", 0, 2]
    run("compare", *flags, "--seeds", 0)
    model = out / "abg_domain_weight=2.0/seed-0/model.safetensors"
    written = model.stat().st_mtime_ns
    assert run("compare", *flags, "--seeds", 0, 1).out == (out / "results.md").read_text()
    assert model.stat().st_mtime_ns == written
    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [(row["method"], row["domain_weight"]) for row in rows] == [
        (m, w) for m in ("dann", "abg") for w in ("0.0", "2.0")
    ]
    found = [
        json.loads((path / "summary.json").read_text())["target"]["accuracy"]
        for path in model.parents[1].iterdir()
    ]
    assert [float(rows[3][key]) for key in ("mean", "deviation")] == pytest.approx(
        [np.mean(found), np.std(found, ddof=1)], abs=0.01
    )
    assert "width was 8" in run("compare", *flags, "--width", 4, status=1).err
    assert (
        "no hidden target labels"
        in run("compare", *data, "--out", out, "--methods", "target-only", status=1).err
    )


def test_compare_refuses_a_test_set_that_is_the_fully_revealed_target(run, data, tmp_path):
    flags = ["--test", data[3], "--labelled-share", 1, "--methods", "abg", "--out", tmp_path / "compare"]
    assert "no hidden target labels" in run("compare", *data, *flags, status=1).err


def test_flags_win_over_a_preset():
    flags = ["--source", "s", "--target", "t", "--out", "o", "--preset", "ucf-hmdb", "--epochs", "30"]
    config = parse("train", flags).config
    assert (config.aggregator, config.learning_rate, config.epochs) == ("trn", 0.03, 30)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_import(run, tmp_path):
    vectors, checkpoint = Vectors("model_trn"), tmp_path / "model_best.pth.tar"
    inputs = vectors.under("in/")
    np.savez(tmp_path / "s.npz", features=inputs["source"][0], labels=inputs["labels"][0])
    np.save(tmp_path / "t.npy", inputs["target"][0])
    flags = [
        checkpoint,
        "--source",
        tmp_path / "s.npz",
        "--target",
        tmp_path / "t.npy",
        "--out",
        tmp_path / "run",
    ]

    torch.save({"state_dict": Payload(tmp_path / "executed")}, checkpoint)
    assert "nothing in it was executed" in run("import", *flags, status=1).err
    assert not (tmp_path / "executed").exists()

    saved = {
        "epoch": 3,
        "arch": "resnet101",
        "state_dict": vectors.under("state/"),
        "best_prec1": np.float64(70),
    }
    torch.save(saved, checkpoint, _use_new_zipfile_serialization=False)
    printed = run("import", *flags).out
    assert re.search("Inferred.*aggregator=trn.*frames=5", printed) and re.search(
        "Assumed.*no attention", printed
    )
    probabilities = abg_fast.load(tmp_path / "run").predict(inputs["target"][0])
    assert_exact(probabilities, vectors.under("eval/")["target_logits"].softmax(1), 1e-6)


def test_from_videos_to_predictions(run, tmp_path, backbone, monkeypatch):
    for number, name in enumerate(
        f"{side}/{label}/{k}.mp4" for side in "st" for label in "ab" for k in range(2)
    ):
        write_video(tmp_path / name, pictures(4, seed=number))
    (tmp_path / "t/a/empty.mp4").touch()
    flags = [
        "--source",
        tmp_path / "s",
        "--target",
        tmp_path / "t",
        "--backbone",
        backbone,
        "--no-report",
        *TINY_FLAGS,
    ]
    assert "empty.mp4" in run("train", *flags, "--out", tmp_path / "run", status=1).err
    trained = list(csv.reader((tmp_path / "run/predictions.csv").read_text().splitlines()))
    _, alone = csv.reader(run("predict", tmp_path / "run", tmp_path / "t/b/1.mp4").out.splitlines())
    assert len(trained) == 5 and alone[1] == trained[-1][1]
    assert float(alone[2]) == pytest.approx(float(trained[-1][2]), abs=1e-3)

    (tmp_path / "t/a/empty.mp4").unlink()
    monkeypatch.delattr(Encoder, "__call__")  # a second run extracts nothing
    run("train", *flags, "--out", tmp_path / "again")


def test_demo(run):
    printed = run("demo", "--steps", 60).out
    source_only, abg = map(float, re.findall(r"accuracy: ([\d.]+)%", printed))
    assert "synthetic" in printed and abg > source_only


@pytest.mark.parametrize("name", COMMANDS)
def test_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"abg-fast {name}" in capsys.readouterr().out


def test_mistakes_get_one_message(run, data, tmp_path):
    assert "no command 'trian'" in run("trian", status=2).err
    assert (
        "gone.npz"
        in run("train", *data, "--source", tmp_path / "gone.npz", "--out", tmp_path / "run", status=1).err
    )
    assert "CUDA extension" in run("info").out


def test_importing_the_package_loads_no_command_line_video_or_plotting_library():
    heavy = {"tyro", "av", "transformers", "matplotlib", "sklearn"}
    code = f"import sys, abg_fast; print(*{heavy} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "\n"
    )


@given(st.integers(1, 1 << 45))
def test_sizes_read_back_as_they_are_printed(count):
    assert parse_bytes(format_bytes(count).replace(" bytes", "")) == pytest.approx(count, rel=0.05)


def test_sizes():
    assert [parse_bytes(text) for text in ("4GiB", "4 gb", "1.5G", "12")] == [4 << 30, 4 * 10**9, 3 << 29, 12]

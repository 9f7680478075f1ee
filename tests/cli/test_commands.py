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
from cli.words import NAMES, tiny_flags
from data.samples import pictures, write_video
from hypothesis import given
from hypothesis import strategies as st
from support import Vectors, assert_exact, make_domain, save_domain

import abg_fast
from abg_fast.cli.main import COMMANDS, main, parse
from abg_fast.data.video.encoder import Encoder
from abg_fast.report import figures
from abg_fast.sizes import format_bytes, parse_bytes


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


def test_train_predict_evaluate_info_and_report(run, flags, out, target, tmp_path):
    table = tmp_path / "p.csv"
    printed = run("train", *flags(steps=60)).out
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
    assert "--overwrite" in run("predict", out, target, "--out", tmp_path / "e.npz", status=1).err

    page = Page(out / "report.html")
    assert "script" not in page.tags and set(NAMES) <= set(page.texts)
    assert list(page.images) == ["Training", "Confusion matrix", "Embeddings", "Edge map"]
    assert all(source.startswith("data:image/png") for source in page.images.values())


def test_the_report_shows_what_it_can(run, flags, out, tmp_path):
    unlabelled = save_domain(tmp_path / "bare.npz", make_domain(5), labels=False)
    run("train", *flags(target=unlabelled))
    assert list(Page(out / "report.html").images) == ["Training", "Embeddings", "Edge map"]
    assert "no labels" in run("evaluate", out, unlabelled, status=1).err
    (out / "summary.json").unlink()
    run("report", out)
    assert list(Page(out / "report.html").images) == ["Training"]


def test_the_summary_and_the_report_say_what_auto_chose_and_why(run, flags, out, source):
    printed = run("train", *flags(method="auto"), "--source", source).err
    choices, page = json.loads((out / "summary.json").read_text())["choices"], Page(out / "report.html")
    assert choices["reasons"] and all(x in printed and x in page.texts for x in choices["reasons"])
    assert choices["settings"]["aggregator"] in page.texts and "script" not in page.tags
    assert "source.npz + source.npz" in page.texts


def test_the_confusion_matrix_of_many_classes_is_pooled():
    labels = np.arange(10_000)
    figure = figures.confusion(labels, labels[::-1], [str(label) for label in labels])
    assert (figure.axes[0].images[0].get_array() == 100 * np.eye(figures.MOST_CELLS)[::-1]).all()


def test_without_the_plots_extra_training_still_succeeds(run, flags, monkeypatch):
    monkeypatch.delitem(sys.modules, "abg_fast.report.figures", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert '".[plots]"' in run("train", *flags()).err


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
    printed = run("import", *flags, "--exact-context", "--use-attn", "none").out
    assert re.search("Inferred.*aggregator=trn.*frames=5", printed) and re.search(
        "Assumed.*no frame attention", printed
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
        *tiny_flags(method="abg"),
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


def test_mistakes_get_one_message(run, flags, tmp_path):
    assert "no command 'trian'" in run("trian", status=2).err
    assert "gone.npz" in run("train", *flags(source=tmp_path / "gone.npz"), status=1).err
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

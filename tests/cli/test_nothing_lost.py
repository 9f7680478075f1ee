"""No command loses a file: not to another command, to its own outputs, or by failing."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from cli.words import contents, write_videos
from support import assert_same_weights, make_domain

import abg_fast
from abg_fast.cli.main import main
from abg_fast.training import checkpoints, comparison, run_folder


@pytest.fixture
def refused(run, tmp_path):
    """Run a command that must fail and leave every file as it was. Returns its message."""

    def command(*words, status=1):
        before = contents(tmp_path)
        message = run(*words, status=status).err
        assert contents(tmp_path) == before
        return message

    return command


@contextmanager
def meanwhile(monkeypatch, owner, name, *commands):
    """When `owner.name` is first called, run these commands as another user would. Yields their statuses."""
    original, statuses = getattr(owner, name), []

    def interrupted(*arguments, **options):
        monkeypatch.setattr(owner, name, original)
        with ThreadPoolExecutor(1) as other:
            statuses.extend(other.map(main, ([str(word) for word in words] for words in commands)))
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, interrupted)
    yield statuses


def test_a_run_folder_takes_one_command_at_a_time(run, flags, out, source, target, monkeypatch):
    others = (
        ["train", *flags(), "--overwrite"],
        ["train", *flags(method="source-only"), "--resume"],
        ["compare", *flags(), "--overwrite"],
        ["import", source, "--source", source, "--target", target, "--out", out, "--overwrite"],
    )
    with meanwhile(monkeypatch, checkpoints, "save", *others) as statuses:
        printed = run("train", *flags(method="source-only"), "--no-report")
    assert statuses == [1] * 4 and printed.err.count("another command is writing") >= 4
    assert abg_fast.load(out).config.method == "source-only"
    assert not list(out.glob(".*"))


def test_a_comparison_takes_one_command_at_a_time(run, flags, monkeypatch):
    with meanwhile(monkeypatch, comparison, "train", ["compare", *flags(methods="dann")]) as statuses:
        assert "another command" in run("compare", *flags(methods="abg", seeds=0)).err
    assert statuses == [1]


def test_a_file_takes_one_command_at_a_time(run, flags, out, source, target, tmp_path, monkeypatch):
    run("train", *flags(), "--no-report")
    for command, file in ((["pack"], tmp_path / "a.pack"), (["predict", out], tmp_path / "a.csv")):
        with meanwhile(
            monkeypatch, os, "fsync", [*command, source, "--out", file, "--overwrite"]
        ) as statuses:
            assert "another command" in run(*command, target, "--out", file).err
        assert statuses == [1]
    assert len(abg_fast.read_domain(tmp_path / "a.pack")) == 21
    assert len((tmp_path / "a.csv").read_text(encoding="utf-8").splitlines()) == 1 + 21


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_predict_writes_over_nothing_that_it_reads(run, refused, flags, out, tmp_path, link):
    run("train", *flags(), "--no-report")
    listing, clip, classes = tmp_path / "list.txt", tmp_path / "clip.npy", tmp_path / "classes.txt"
    np.save(clip, make_domain().video(0))
    listing.write_text("clip.npy 0\n")
    classes.write_text("a\nb\n")
    for number, file in enumerate((listing, clip, classes, out / "model.safetensors", out / "run.json")):
        name = tmp_path / f"alias-{number}" if link else file
        if link:
            link(file, name)
        for flag in ("--out", "--embeddings"):
            words = out, listing, "--classes", classes, flag, name, "--overwrite"
            assert "would overwrite" in refused("predict", *words)


def test_predict_spares_the_backbone_that_the_model_records(run, refused, flags, out, tmp_path, backbone):
    copy, videos = shutil.copytree(backbone, tmp_path / "backbone"), write_videos(tmp_path / "videos")
    run("train", *flags(source=videos, target=videos, backbone=copy), "--no-report")
    assert "would overwrite" in refused("predict", out, videos, "--out", copy / "config.json", "--overwrite")


def test_two_outputs_need_two_names(run, refused, flags, out, target, tmp_path):
    run("train", *flags(), "--no-report")
    (tmp_path / "here").symlink_to(tmp_path)
    names = "--out", tmp_path / "x", "--embeddings", tmp_path / "here/x"
    assert "a name of its own" in refused("predict", out, target, *names, "--overwrite")


def test_a_failed_prediction_replaces_neither_output(run, refused, flags, out, target, tmp_path):
    run("train", *flags(), "--no-report")
    names = "--out", tmp_path / "p.csv", "--embeddings", tmp_path / "e.npz", "--overwrite"
    run("predict", out, target, *names)
    features = np.zeros((300, 3, 10), np.float32)
    features[-1] = 3e38  # past the first batch
    np.savez(tmp_path / "far.npz", features=features)
    assert "no finite prediction" in refused("predict", out, tmp_path / "far.npz", *names)


def test_training_writes_over_nothing_that_it_reads(refused, flags, out, target, tmp_path, backbone):
    copy = shutil.copytree(backbone, tmp_path / "backbone")
    (tmp_path / "link").symlink_to(copy)
    for command in ("train", "compare"):
        assert "would overwrite" in refused(
            command, *flags(backbone=copy, out=tmp_path / "link"), "--overwrite"
        )
    assert "not an abg_fast model" in refused("train", *flags(out=copy), "--overwrite")

    out.mkdir()
    np.save(out / "clip.npy", make_domain().video(0))
    for command, name in (("train", "predictions.csv"), ("compare", "results.csv")):
        (out / name).write_text("path\nclip.npy\n")
        assert "would overwrite" in refused(command, *flags(target=out / name), "--overwrite")


def test_pack_replaces_only_another_pack(run, refused, source, tmp_path):
    notes, pack = tmp_path / "notes.pack", tmp_path / "a.pack"
    notes.write_text("not a pack")
    run("pack", source, "--out", pack)
    for read, written in ((source, notes), (source, source), (pack, pack)):
        assert refused("pack", read, "--out", written, "--overwrite")


def test_a_run_that_diverges_leaves_the_one_it_was_to_replace(run, refused, flags, out):
    run("train", *flags())
    assert "finite" in refused("train", *flags(learning_rate=1e30, steps=20), "--overwrite")
    run("train", *flags(), "--resume")


def test_a_stopped_replacement_resumes_and_only_then_takes_over(run, flags, out, tmp_path, monkeypatch):
    run("train", *flags(method="dann", steps=9))
    (out / "notes.txt").write_text("mine")
    before, save = contents(out), checkpoints.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save", save_and_stop)
        assert "is intact" in run("train", *flags(checkpoint_seconds=0), "--overwrite", status=130).err
    assert before.items() <= contents(out).items()

    whole = tmp_path / "whole"
    assert "after step 1" in run("train", *flags(checkpoint_seconds=0), "--resume", "--no-report").err
    run("train", *flags(checkpoint_seconds=0, out=whole), "--no-report")
    assert_same_weights(abg_fast.load(out), abg_fast.load(whole))
    assert set(contents(out)) == {*contents(whole), Path("notes.txt")}


def test_a_takeover_that_was_cut_short_is_completed(run, flags, out, monkeypatch):
    run("train", *flags(method="dann"), "--no-report")
    names, move = set(contents(out)), shutil.move

    def move_and_stop(*arguments):
        move(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(run_folder.shutil, "move", move_and_stop)
        run("train", *flags(), "--overwrite", status=130)
    abg_fast.load(out)
    assert "after step 4" in run("train", *flags(), "--resume", "--no-report").err
    assert abg_fast.load(out).config.method == "abg" and set(contents(out)) == names


def test_a_refused_command_leaves_no_folder(refused, flags, tmp_path):
    for command in ("train", "compare"):
        assert "gone.npz" in refused(command, *flags(target=tmp_path / "gone.npz", out=tmp_path / "a/b"))
        assert not (tmp_path / "a").exists()


def test_a_model_saved_over_a_runs_own_is_neither_reported_on_nor_replaced(run, refused, flags, out, target):
    words = ["train", *flags(), "--no-report", "--resume"]
    run(*words)
    own, tuned = abg_fast.load(out), abg_fast.load(out)
    tuned.classifier.bias.data += 1
    tuned.save(out)
    for more in ([], ["--test", target]):
        assert "not the model that this run trained" in refused(*words, *more)
    (out / "model.safetensors").unlink()
    run(*words)
    assert_same_weights(abg_fast.load(out), own)


def test_an_output_that_is_a_link_is_written_through(run, flags, out, target, tmp_path):
    run("train", *flags(), "--no-report")
    file, link = tmp_path / "kept.csv", tmp_path / "latest.csv"
    file.write_text("id,label,confidence\n")
    link.symlink_to(file)
    run("predict", out, target, "--out", link)
    assert link.is_symlink() and len(file.read_text(encoding="utf-8").splitlines()) == 22


def test_neither_a_plugin_nor_a_folder_is_an_output(run, refused, flags, out, target, tmp_path):
    run("train", *flags(), "--no-report")
    plugin, folder = tmp_path / "mine.py", tmp_path / "model.pt2"
    plugin.write_text("")
    folder.mkdir()
    words = ["predict", out, target, "--plugin", plugin]
    run(*words)  # which leaves Python's own cache of it
    assert "which this command reads" in refused(*words, "--out", plugin, "--overwrite")
    assert "is a folder" in refused("export", out, "--out", folder, "--overwrite")

import subprocess
import sys

import numpy as np
import pytest
import torch
from data.listings import surveyed
from data.samples import features, names_of, pictures, read, refusal, write, write_npy, write_t7, write_video

from abg_fast.data import ReadOptions, examine


def test_class_folders_of_npy_files(tmp_path):
    videos = {"a/clip1.npy": features(2, 4), "b/clip1.npy": features(5, 4), "b/clip10.npy": features(1, 4)}
    for name, video in videos.items():
        write_npy(tmp_path / name, video)
    (tmp_path / "no videos").mkdir()
    for litter in ("a/._clip1.npy", "a/notes.txt", "__MACOSX/a/clip1.npy", ".git/x.npy"):
        write(tmp_path / litter, "litter")
    domain = read(tmp_path)
    assert (list(domain.ids), names_of(domain)) == (list(videos), ["a", "b", "b"])
    assert domain.class_names == ("a", "b", "no videos")
    np.testing.assert_array_equal(domain.frames, np.concatenate(list(videos.values())))


def test_a_flat_folder_is_unlabelled_and_in_natural_order(tmp_path):
    for name in ("10.npy", "2.npy"):
        write_npy(tmp_path / name, features(4))
    domain = read(tmp_path)
    assert (list(domain.ids), domain.labels, domain.longest) == (["2.npy", "10.npy"], None, 1)


def test_mixed_float_types_lose_nothing(tmp_path):
    write_npy(tmp_path / "a.npy", np.ones((1, 2), np.float16))
    write_npy(tmp_path / "b.npy", np.full((1, 2), 1e6))
    assert read(tmp_path).frames[:, 0].tolist() == [1, 1e6]


@pytest.mark.parametrize("zipped", [False, True])
def test_folders_of_t7_files_that_end_in_the_same_number(tmp_path, zipped):
    x = features(2, 11, 4)
    write_t7(tmp_path / "run/x_1", x[0], zipped)
    write_t7(tmp_path / "run/y_1", x[1], zipped)
    domain = read(tmp_path)
    assert (list(domain.ids), names_of(domain)) == (["run/x_1", "run/y_1"], ["run", "run"])
    np.testing.assert_array_equal(domain.frames, x.reshape(-1, 4))


def test_every_fault_among_feature_files_is_named(tmp_path):
    for name in ("good", "gap", "cut", "wide", "matrix"):
        write_t7(tmp_path / name, features(3, 4))
    write_t7(tmp_path / "narrow", features(3, 2))
    (tmp_path / "empty").mkdir()
    (tmp_path / "gap/img_00002.t7").unlink()
    write(tmp_path / "cut/img_00003.t7", "")
    torch.save(torch.zeros(5), tmp_path / "wide/img_00002.t7")
    torch.save(torch.zeros(2, 4), tmp_path / "matrix/img_00002.t7")
    message = refusal(tmp_path)
    assert len(message.splitlines()) == 6
    for cause in (
        "empty: the folder holds no images",
        "gap: frame 2 is missing",
        "cut: img_00003.t7 cannot be loaded",
        "wide: img_00002.t7 has width 5",
        "matrix: img_00002.t7 must hold one dense vector, not (2, 4)",
        "narrow: features of width 2, where the rest have 4",
    ):
        assert cause in message


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["notes.txt"], "holds no videos"),
        (["ucf/run/a.mp4", "ucf/run/a.jpg"], "too deep to tell its class"),
        (["run/a.mp4", "run/a.npy"], "mixes video"),
        (["run/a.mp4", "run/b/1.jpg"], "both files (run/a.mp4) and folders of frames (run/b)"),
    ],
)
def test_ambiguous_folders_are_refused(tmp_path, files, cause):
    for name in files:
        write(tmp_path / name, "")
    assert cause in refusal(tmp_path)


def test_what_a_folder_holds_besides_videos_is_named(tmp_path, caplog):
    write_npy(tmp_path / "a.npy", features(1, 2))
    for name in ("labels.csv", "b.npy.bak", "Thumbs.db", ".DS_Store"):
        write(tmp_path / name, "text")
    assert len(read(tmp_path)) == 1
    assert "passed over what is not video: b.npy.bak, labels.csv. If labels.csv lists" in caplog.text


def test_any_container_in_a_folder_is_a_video(tmp_path):
    for name in ("a/1.MTS", "a/2.3gp", "b/1.gif", "c/1.ts"):
        write(tmp_path / name, "")
    write_video(tmp_path / "c/2.mp4", pictures(3)).rename(tmp_path / "c/2.camera")
    assert names_of(surveyed(tmp_path)) == ["a", "a", "b", "c", "c"]


@pytest.mark.parametrize("inner", ["", "run/"])
def test_folders_called_train_and_test_are_splits(tmp_path, inner):
    for split in ("train", "Test"):
        write_npy(tmp_path / f"{split}/{inner}a.npy", features(1, 2))
    write(tmp_path / "annotations/notes.txt", "")
    assert "holds the splits test, train: choose with --split" in refusal(tmp_path)
    domain = read(tmp_path, split="test")
    assert (list(domain.ids), domain.class_names) == ([f"Test/{inner}a.npy"], ("run",) if inner else None)


def test_one_class_called_train_is_a_class(tmp_path):
    for name in ("bus", "train"):
        write_npy(tmp_path / name / "a.npy", features(1, 2))
    assert names_of(read(tmp_path)) == ["bus", "train"]


def test_info_checks_videos_without_a_backbone(tmp_path):
    write_video(tmp_path / "a.mp4", pictures(50))
    write(tmp_path / "b.mp4", "not a video")
    path = write(tmp_path / "l.csv", "path,start_time,end_time,label\na,0,1,run\na,1,1.4,walk\nb,0,1,run\n")
    text, problems = examine(path, ReadOptions(backbone=str(tmp_path / "no backbone")))
    assert "videos    2\nframes    35 (10 to 25 a video)\nseconds   1.4" in text
    assert problems == 1 and "line 4" in text


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, workers import the script")
def test_workers_do_not_run_a_script_that_has_no_main_guard(tmp_path):
    for video in range(3):
        write_t7(tmp_path / f"videos/v{video}", features(2, 4))
    code = "from abg_fast.data import *\nprint(len(read_domain('videos', ReadOptions(workers=2))))"
    command = [sys.executable, write(tmp_path / "script.py", code)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "3\n"

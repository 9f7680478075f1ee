"""HDF5 files, .pt files, and arrays of unusual shapes."""

import numpy as np
import pytest
import torch
from data.samples import features, names_of, read, refusal, write, write_npy

from abg_fast.data import ReadOptions, read_domain

VIDEOS = {"run/v2": features(3, 4), "run/v10": features(5, 4, seed=1), "walk/v1": features(2, 4, seed=2)}
FRAMES = np.concatenate(list(VIDEOS.values()))


@pytest.fixture
def hdf5(tmp_path):
    h5py = pytest.importorskip("h5py")

    def make(arrays, **attributes):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file.update(arrays)
            file.attrs.update(attributes)
        return tmp_path / "a.h5"

    return make


@pytest.mark.parametrize("form", ["{}", "{}/c3d_features", "train/{}", "{}_feat"])
@pytest.mark.parametrize("spare_axis", [False, True])
def test_hdf5_groups_are_classes(hdf5, form, spare_axis):
    domain = read(hdf5({form.format(name): x[:, None] if spare_axis else x for name, x in VIDEOS.items()}))
    assert ([name.removeprefix("train/").removesuffix("_feat") for name in domain.ids], names_of(domain)) == (
        list(VIDEOS),
        ["run", "run", "walk"],
    )
    np.testing.assert_array_equal(domain.frames, FRAMES)


def test_hdf5_videos_may_carry_their_labels(hdf5, caplog):
    arrays = {"a/features": features(2, 4), "a/label": "run", "a/scores": [1], "b/features": features(1, 4)}
    domain = read(hdf5(arrays | {"b/label": "walk"}))
    assert (list(domain.ids), names_of(domain)) == (["a", "b"], ["run", "walk"])
    assert "passed over what is not video: a/scores" in caplog.text


def test_a_list_labels_and_cuts_the_videos_of_an_hdf5_root(hdf5, tmp_path):
    path = write(tmp_path / "l.csv", "id,start_frame,stop_frame,label\nv1,0,2,walk\nrun/v10.avi,1,4,run\n")
    domain = read(path, root=hdf5(VIDEOS))
    np.testing.assert_array_equal(domain.frames, np.concatenate([VIDEOS["walk/v1"], VIDEOS["run/v10"][1:4]]))
    assert "line 2: no such file" in refusal(write(path, "run/v2 0\nrun 1"), root=tmp_path / "a.h5")


def test_hdf5_laid_out_as_an_npz(hdf5):
    x = features(2, 3, 4)
    domain = read(hdf5({"features": x, "labels": [1, 0], "ids": ["é", "b"]}, class_names=["run", "walk"]))
    assert (list(domain.ids), names_of(domain)) == (["é", "b"], ["walk", "run"])
    np.testing.assert_array_equal(domain.frames, x.reshape(-1, 4))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({}, "holds no data sets"),
        ({"x": features(2, 3), "labels": [0, 1]}, "has `labels` but no array called `features`"),
        ({"train/a": features(2, 3), "test/a": features(2, 3)}, "choose with --split"),
        ({"a": features(2, 3), "b": features(2, 4), "c": features(2, 3)}, "b: features of width 4"),
        ({"a": features(2, 3), "b": np.full((2, 3), np.nan)}, "b: row 0 holds NaN"),
        ({"a": features(2, 3), "b": "text"}, "b: features must be real numbers"),
        ({"x/y/a": features(2, 3)}, "too deep to tell its class"),
        (
            {"a/rgb_feat": features(2, 3), "a/flow_feat": features(2, 3)},
            "every group has flow_feat, rgb_feat",
        ),
    ],
)
def test_doubtful_hdf5_is_refused(hdf5, arrays, cause):
    assert cause in refusal(hdf5(arrays))


def test_hdf5_that_is_cut_or_leads_elsewhere_is_refused(hdf5):
    import h5py

    assert "stored in another file" in refusal(hdf5({"a": h5py.ExternalLink("b.h5", "/a")}))
    assert "over 8 deep" in refusal(hdf5({"a": h5py.SoftLink("/")}))
    path = hdf5(VIDEOS)
    path.write_bytes(path.read_bytes()[:500])
    assert "damaged, or not an HDF5 file" in refusal(path)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"features": x[None].double()}, torch.nn.Parameter])
def test_a_folder_of_pt_files(tmp_path, wrap):
    for name, x in VIDEOS.items():
        torch.save(wrap(torch.tensor(x)), write(tmp_path / f"{name}.pt", ""))
    domain = read(tmp_path)
    assert names_of(domain) == ["run", "run", "walk"]
    np.testing.assert_array_equal(domain.frames, FRAMES)


def test_one_pt_file_may_hold_a_domain(tmp_path):
    path, videos = tmp_path / "a.pt", {name: torch.tensor(x) for name, x in VIDEOS.items()}
    for saved in (
        videos,
        list(videos.values()),
        {"features": list(videos.values()), "labels": ["b", "b", "a"]},
    ):
        torch.save(saved, path)
        np.testing.assert_array_equal(read(path).frames, FRAMES)
    assert names_of(read(path)) == ["b", "b", "a"]
    torch.save(torch.ones(2, 200, 2000, dtype=torch.bfloat16), path)  # large enough to be mapped
    assert read(path).lengths.tolist() == [200, 200]
    torch.save({"epoch": 3, "state_dict": videos}, path)
    assert "expected a tensor, a dict with `features`" in refusal(path)


@pytest.mark.parametrize("shape", [(7, 1, 1, 16), (1, 7, 16), (7, 16, 1, 1), (7, 1, 16)])
def test_axes_of_length_1_are_dropped(tmp_path, shape):
    x = features(7, 16)
    write_npy(tmp_path / "videos/a.npy", x.reshape(shape))
    np.savez(tmp_path / "a.npz", features=x.reshape(1, *shape))
    for path in ("videos", "a.npz"):
        np.testing.assert_array_equal(read(tmp_path / path).video(0), x)


def test_crops_are_refused_by_name(tmp_path):
    write_npy(tmp_path / "a.npy", features(7, 10, 16))
    assert "look like several crops of each frame" in refusal(tmp_path)


def test_a_lone_matrix_is_read_as_the_user_or_the_model_says_or_else_aloud(tmp_path, caplog):
    path = write_npy(tmp_path / "clip.npy", features(30, 8))
    told = [ReadOptions(rows="frames"), ReadOptions().for_model(5), ReadOptions().for_model(1)]
    assert [len(read_domain(path, options)) for options in told] == [1, 1, 30]
    assert len(read_domain(path, ReadOptions(rows="videos").for_model(5))) == 30
    assert not caplog.text
    assert len(read(path)) == 30
    assert "30 videos of one frame. If it is one video, add --rows frames" in caplog.text


@pytest.mark.parametrize(
    ("extra", "cause", "settled", "videos"),
    [
        ({"y": [1, 0]}, "Add --label-column y", {"label_column": "y"}, 2),
        ({"split": ["train", "test"]}, "choose with --split", {"split": "test"}, 1),
        ({"lengths": [1, 3]}, "add --ignore-columns lengths", {"ignore_columns": "lengths"}, 2),
    ],
)
def test_an_array_that_may_matter_is_not_passed_over(tmp_path, extra, cause, settled, videos):
    np.savez(tmp_path / "a.npz", features=features(2, 3, 4), **extra)
    assert cause in refusal(tmp_path / "a.npz")
    assert len(read(tmp_path / "a.npz", **settled)) == videos


@pytest.mark.parametrize(
    ("name", "cause"), [("a.mat", "MATLAB"), ("a.parquet", "Parquet"), ("a.xlsx", "spreadsheet")]
)
def test_other_formats_are_refused_by_name(tmp_path, name, cause):
    assert cause in refusal(write(tmp_path / name, "\0")).removeprefix(str(tmp_path))

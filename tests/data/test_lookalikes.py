"""Inputs that resemble a simpler kind, and would give a wrong result if they were read as that."""

import json
import shlex

import h5py
import numpy as np
import pytest
import torch
from data.samples import features, names_of, read, refusal, write, write_npy

from abg_fast.data import ReadOptions, align, read_domain, read_domains
from abg_fast.data.classes.class_file import read_class_file
from abg_fast.errors import InputError

X = features(4, 6, 3)


@pytest.fixture
def listed(tmp_path):
    """Writes a list beside a.npy to d.npy."""
    for name, video in zip("abcd", X, strict=True):
        write_npy(tmp_path / f"{name}.npy", video)
    return lambda text, name="list.csv": write(tmp_path / name, text)


def write_frames(folder, frames, name="frame_{:04}.npy"):
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames, 1):
        path = folder / name.format(number)
        write_npy(path, frame) if path.suffix == ".npy" else torch.save(torch.tensor(frame), path)


@pytest.mark.parametrize("name", ["frame_{:04}.npy", "{}.npy", "img_{:05}.pt"])
@pytest.mark.parametrize("inner", ["", "run/"])
def test_numbered_vectors_are_frames_when_the_user_or_the_model_says_so(tmp_path, name, inner):
    for video, frames in zip("ab", X, strict=False):
        write_frames(tmp_path / f"{inner}{video}", frames, name)
    assert "add --rows frames" in refusal(tmp_path)
    for options in (ReadOptions(rows="frames"), ReadOptions().for_model(5)):
        domain = read_domain(tmp_path, options)
        assert list(domain.ids) == [f"{inner}a", f"{inner}b"]
        np.testing.assert_array_equal(domain.video(1), X[1])
    listed = read(write(tmp_path / "list.txt", f"{inner}b 4 0"))
    np.testing.assert_array_equal(listed.frames, X[1, :4])


def test_numbered_files_may_still_be_videos(tmp_path):
    write_frames(tmp_path / "vectors/run", X[0])
    assert names_of(read(tmp_path / "vectors", rows="videos")) == ["run"] * 6
    write_frames(tmp_path / "matrices/run", X)
    assert names_of(read(tmp_path / "matrices", rows="frames")) == ["run"] * 4


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["train", "test"], "test, train look like whole splits"),
        (["X", "y"], "y.npy looks like labels"),
        (["a_rgb", "a_flow"], "a_rgb.npy and a_flow.npy look like two streams"),
        (["training_set/a", "test_set/b"], "holds the splits test, train"),
    ],
)
def test_arrays_that_are_not_one_video_each(tmp_path, names, cause):
    for name in names:
        write_npy(tmp_path / f"{name}.npy", X[0])
    assert cause in refusal(tmp_path)


def test_whole_splits_within_a_file_are_not_two_videos(tmp_path):
    torch.save({"train": torch.ones(9, 4), "test": torch.ones(5, 4)}, tmp_path / "a.pt")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["train/features"], file["test/features"] = X[:2]
    for name in ("a.pt", "a.h5"):
        assert "look like whole splits" in refusal(tmp_path / name)


@pytest.mark.parametrize("dataset", ["", "/features"])
def test_an_hdf5_video_may_name_its_split(tmp_path, dataset):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, split in (("a", "train"), ("b", "test")):
            file[name + dataset] = X[0]
            file[name].attrs["split"] = split
    assert "choose with --split" in refusal(tmp_path / "a.h5")
    assert list(read(tmp_path / "a.h5", split="test").ids) == ["b"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_root_does_not_lead_one_list_to_the_videos_of_another(tmp_path, order):
    for domain, video in zip(("ucf", "hmdb"), X, strict=False):
        write_npy(tmp_path / domain / "run/1.npy", video)
    source = write(tmp_path / "ucf.txt", "run/1.npy 0")
    target = write(tmp_path / "hmdb.txt", f"{tmp_path}/hmdb/run/1.npy 0")
    options = ReadOptions(root=tmp_path / "ucf")
    with pytest.raises(InputError, match=r"hmdb/run/1\.npy exists.*pack each with its own"):
        read_domains([source, target][::order], options)
    np.testing.assert_array_equal(read_domain(target, options).frames, X[0])  # alone, it may be a copy
    overlapping = write(tmp_path / "all.txt", "/home/author/run/1.npy 0")
    assert len(read_domains([source, overlapping], options)) == 2


@pytest.mark.parametrize(
    ("text", "split", "options"),
    [
        ("path,label,is_valid\na,x,0\nb,x,1", "1", {}),
        ("path,label,Usage\na,x,Training\nb,x,PublicTest", "PublicTest", {}),
        ("path,label,mode\na,x,train\nb,x,holdout\nc,x,test", "holdout", {}),
        ("a,train,x\nb,test,x", "test", {"id_column": "1", "label_column": "3"}),
        ('{"train": ["a", "c"], "test": ["b"]}', "test", {}),
        ('{"a": "train", "b": "test"}', "test", {}),
        ('[{"id": "a", "meta": {"split": "1"}}, {"id": "b", "meta": {"split": "2"}}]', "2", {}),
    ],
)
def test_splits_under_other_names_are_not_merged(listed, text, split, options):
    assert "choose with --split" in refusal(listed(text), **options)
    assert list(read(listed(text), split=split, **options).ids) == ["b"]


def test_a_folder_around_a_target_is_named_as_the_cause(tmp_path):
    write_npy(tmp_path / "clips/a.npy", X[0])
    with pytest.raises(InputError, match="If clips is only a folder"):
        align(read(tmp_path), ("run", "walk"), 3, None)


def test_a_column_may_be_declared_no_split(listed):
    assert len(read(listed("path,label,fold\na,x,0\nb,x,1"), split_column="none")) == 2


def test_a_target_without_the_split_of_the_source_is_told_its_own_flag(listed):
    paths = [listed(f"path,label,split\na,x,{split}", f"{split}.csv") for split in ("train", "val")]
    with pytest.raises(InputError, match="--target-split"):
        read_domains(paths, ReadOptions(split="train"))


@pytest.mark.parametrize("bounds", ["from,to", "frame_in,frame_out", "t0,t1", "starting frame,ending frame"])
def test_bounds_under_other_names_are_asked_about_with_advice_that_can_be_pasted(listed, bounds):
    path = listed(f"path,{bounds},label\na,1,3,run")
    *_, flag, columns = shlex.split(refusal(path))
    assert flag == "--ignore-columns"
    assert read(path, ignore_columns=columns).longest == 6


def test_bounds_within_a_json_entry_are_not_passed_over(listed):
    path = listed(json.dumps([{"id": "a", "label": "run", "clip": {"start_frame": 1, "end_frame": 3}}]))
    np.testing.assert_array_equal(read(path).frames, X[0, 1:3])


@pytest.mark.parametrize(
    "text",
    [
        "path,label,timestamp\na,run,2020-01-31 10:00\nb,ride bike,2020-02-01 11:00",
        "path,label,start_date,to_review\na,run,31/01/2020,1\nb,ride bike,01/02/2020,0",
        "path,frames,label\na,,run\nb,6,ride bike",
        '"file" "class"\n"a.npy" "run"\n"b.npy" "ride bike"',
        '"a.npy" "run"\n"b.npy" "ride bike"',
        '[["a", "run"], ["b", "ride bike"]]',
        '{"path": {"0": "a", "1": "b"}, "label": {"0": "run", "1": "ride bike"}}',
    ],
)
def test_lists_that_leave_no_doubt_are_read(listed, text):
    domain = read(listed(text))
    assert names_of(domain) == ["run", "ride bike"]
    np.testing.assert_array_equal(domain.frames, X[:2].reshape(-1, 3))


def test_a_column_given_by_number_is_never_a_cell_of_that_number(listed):
    path = listed("1 a.npy 0\n2 b.npy 1\n3 c.npy 1\n4 d.npy 2")
    assert read(path, id_column="2", label_column="3").labels.tolist() == [0, 1, 1, 2]


def test_one_column_is_not_both_id_and_label(listed):
    assert "path names the videos" in refusal(listed("path,label\na,run"), label_column="path")


def test_row_numbers_are_not_taken_for_labels(listed):
    path = listed("0 a.npy\n1 b.npy\n2 c.npy\n3 d.npy")
    assert "counts the rows" in refusal(path)
    assert read(path, id_column="2", label_column="none").labels is None
    assert read(path, id_column="2", label_column="1").labels.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "text",
    [
        "2) walk\n1) run",
        "2=walk\n1=run",
        "id,gesture\n2,walk\n1,run",
        "index,mid,display_name\n2,/m/a,walk\n1,/m/b,run",
    ],
)
def test_ids_in_a_class_file_are_not_taken_into_the_names(tmp_path, text):
    classes = read_class_file(write(tmp_path / "classes.txt", text))
    assert (classes.ids, classes.names) == ((1, 2), ("run", "walk"))


@pytest.mark.parametrize(
    ("text", "cause"), [("walk=1\nrun=0", "put the id first"), ("['run',\n'walk']", "not valid JSON")]
)
def test_class_files_that_would_give_wrong_names(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_class_file(write(tmp_path / "classes.txt", text))

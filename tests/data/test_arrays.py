import json
import pickle

import numpy as np
import pytest
import torch
from data.samples import features, names_of, read, refusal, write, write_npy, write_t7
from safetensors.torch import save_file

from abg_fast.data import Backbone, read_domains
from abg_fast.data.stored import arrays
from abg_fast.errors import InputError


class Touch:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.longdouble, ">f4", np.int32])
def test_npz_of_any_number_type(tmp_path, dtype):
    x = (10 * features(2, 3, 4)).astype(dtype)
    np.savez(tmp_path / "a.npz", features=x, labels=[1, 0], class_names=["run", "walk"], ids=[b"a", b"b"])
    domain = read(tmp_path / "a.npz")
    assert (list(domain.ids), names_of(domain)) == (["a", "b"], ["walk", "run"])
    np.testing.assert_array_equal(domain.centres([0, 1], 3), x.astype(np.float32))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_safetensors_keeps_text_in_its_metadata(tmp_path, dtype):
    x = torch.tensor(features(2, 4)).to(dtype)
    metadata = {"class_names": '["run", "walk"]', "ids": '["a", "b"]', "backbone": "i3d"}
    save_file({"features": x, "labels": torch.tensor([1, -1])}, tmp_path / "a.safetensors", metadata)
    domain = read(tmp_path / "a.safetensors")
    assert (list(domain.ids), names_of(domain), domain.backbone) == (
        ["a", "b"],
        ["walk", None],
        Backbone("i3d"),
    )
    assert torch.equal(domain.centres([0, 1], 1)[:, 0], x.float())


def test_a_bare_npy_is_unlabelled_videos(tmp_path):
    domain = read(write_npy(tmp_path / "a.npy", features(4, 2, 3)))
    assert (len(domain), domain.longest, domain.labels) == (4, 2, None)


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.safetensors"])
@pytest.mark.parametrize("content", ["", "PK not an array"])
def test_damaged_files_are_named(tmp_path, name, content):
    assert f"{name} is damaged" in refusal(write(tmp_path / name, content))


def test_an_archive_without_features_lists_what_it_has(tmp_path):
    np.savez(tmp_path / "a.npz", x=features(2, 3), y=[0, 1])
    assert "no array is called `features`; it holds x, y" in refusal(tmp_path / "a.npz")


def test_an_archive_too_large_for_memory_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_NPZ_BYTES", 100)
    np.savez(tmp_path / "a.npz", features=features(20, 30))
    assert "save it as .safetensors" in refusal(tmp_path / "a.npz")


def test_pickles_are_never_run(tmp_path):
    payload = Touch(tmp_path / "ran")
    np.savez(tmp_path / "a.npz", features=np.array([payload]))
    np.save(tmp_path / "a.npy", np.array([payload]))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(payload))
    for name in ("a.npz", "a.npy", "a.pkl"):
        assert "pickle" in refusal(tmp_path / name).removeprefix(str(tmp_path))
    for zipped in (False, True):
        frame = write_t7(tmp_path / "video", features(1, 3)) / "img_00001.t7"
        torch.save(payload, frame, _use_new_zipfile_serialization=zipped)
        assert "holds more than a tensor" in refusal(frame.parent)
    assert not payload.path.exists()


def test_equal_widths_from_different_backbones_are_refused(tmp_path):
    for name, record in (("a", "i3d"), ("b", json.dumps(Backbone("resnet").to_dict())), ("c", "")):
        np.savez(tmp_path / f"{name}.npz", features=features(2, 8), backbone=record)
    with pytest.raises(InputError, match=r"b.npz has features from resnet, but .*a.npz from i3d"):
        read_domains([tmp_path / "c.npz", tmp_path / "a.npz", tmp_path / "b.npz"])
    assert len(read_domains([tmp_path / "a.npz", tmp_path / "c.npz"])) == 2


def test_the_problems_of_all_inputs_come_at_once(tmp_path):
    np.savez(tmp_path / "nan.npz", features=np.array([[0], [np.nan]]), ids=["good", "bad"])
    paths = [write_npy(tmp_path / f"{width}.npy", features(2, width)) for width in (3, 4)]
    with pytest.raises(InputError) as caught:
        read_domains([*paths, tmp_path / "nan.npz", tmp_path / "absent"])
    for cause in ("4.npy has features of width 4", "nan.npz: video bad holds NaN", "absent: no such file"):
        assert cause in str(caught.value)


def test_labels_from_1_beside_labels_from_0_are_refused(tmp_path):
    for start in (0, 1):
        np.savez(tmp_path / f"{start}.npz", features=features(3, 2), labels=np.arange(3) + start)
    with pytest.raises(InputError, match=r"has labels 1 to 3 but .* has 0 to 2"):
        read_domains([tmp_path / "1.npz", tmp_path / "0.npz"])

"""The format of `torch.save` before zip, which we read ourselves."""

import io
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from abg_fast import pickles
from abg_fast.data.stored.torch_files import load_tensors
from abg_fast.errors import InputError

TYPES = [getattr(torch, name) for name in ("half", "bfloat16", "float", "double", "bool", "uint8", "int8")]
TYPES += [torch.int16, torch.int32, torch.int64]


def old_bytes(value, protocol=2):
    torch.save(value, buffer := io.BytesIO(), pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("pickles") / "a.t7"

    def from_bytes(data):
        path.write_bytes(data)
        return load_tensors(path)

    return from_bytes


@given(st.sampled_from(TYPES), st.lists(st.integers(0, 4), max_size=3), st.integers(2, 5))
def test_tensors_and_their_views_come_back(load, dtype, shape, protocol):
    x = (9 * torch.rand(3, *shape)).to(dtype)
    saved = [x, x[1], x.transpose(0, -1), x[::2], x[2].clone(), x[:1].expand(5, *shape)]
    torch.testing.assert_close(load(old_bytes(saved, protocol)), saved, rtol=0, atol=0)


def test_a_checkpoint_comes_back(load):
    network = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    saved = {"state": network.state_dict(), "parameter": network[0].weight, "best": np.float64(70.5)}
    saved |= {"epoch": np.int64(3), "shape": torch.Size([2, 3])}
    found = load(
        old_bytes(saved | {"names": ["é", None]}).replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:1")
    )
    assert found.pop("names") == ["é", None] and type(found["state"]) is OrderedDict
    torch.testing.assert_close(found, saved | {"best": 70.5, "epoch": 3}, rtol=0, atol=0)


def test_every_cut_is_refused(load):
    data = old_bytes([torch.ones(3), torch.zeros(2, dtype=torch.long)])
    for length in range(len(data)):
        with pytest.raises(InputError, match=r"a\.t7 "):
            load(data[:length])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"K\x07N", b"\x8a\x07\x00\x00\x00\x00\x00\x00\x01N", "shorter than its tensors"),
        (b"K\x07\x85", b"K\x08\x85", "out of bounds"),
        (b"\x80\x02]q\x00", b"\x80\x02]q\x00.", "damaged"),
        (b"_rebuild_tensor_v2", b"_rebuild_nested_tensor", "never run"),
    ],
    ids=["a storage past the file", "a view past its storage", "a storage never filled", "another function"],
)
def test_what_the_file_does_not_hold_is_refused(load, old, new, cause):
    data = old_bytes(torch.ones(7))
    assert data.count(old) == 1
    with pytest.raises(InputError, match=cause):
        load(data.replace(old, new))


def test_a_file_cannot_set_attributes(load):
    header = b"".join(pickle.dumps(value, 2) for value in (pickles._MAGIC, pickles._VERSION, {}))
    setting = b"ctorch._utils\n_rebuild_tensor\n(Vmark\nI1\ndb."
    assert not vars(load(header + setting + pickle.dumps([], 2)))

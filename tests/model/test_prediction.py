import json

import pytest
import safetensors.torch
import torch
from support import ROOT, assert_exact, sharpened

import abg_fast
from abg_fast import ABG, InputError
from abg_fast.model import storage
from abg_fast.tensor_files import Format


@pytest.fixture
def batches():
    return torch.randn(6, 3, 5), torch.randn(4, 3, 5) + 1


def build(**options):
    model = sharpened(ABG(5, 3, frames=3, width=8, class_names="xyz", **options))
    torch.nn.init.normal_(model.classifier.weight)
    return model


@pytest.mark.parametrize("normalize", ["columns-first", "rows-first"])
@pytest.mark.parametrize("method", ["abg", "habg", "adabn", "ta3n"])
def test_the_context_reproduces_its_own_batch(batches, normalize, method):
    model = build(method=method, normalize=normalize, graph_layers=2).double()
    out = model.set_context(*batches, exact=True)
    assert_exact(model.predict(batches[1], batch_size=1), out.target_logits.softmax(1))
    assert_exact(model.predict(batches[0], "source", batch_size=1), out.source_logits.softmax(1))
    assert model.training


@pytest.mark.parametrize("method", ["abg", "abg-no-graph"])
def test_a_shared_norm_sees_both_domains(batches, method):
    model = build(method=method, shared_norm=True)
    model(*batches)
    assert list(model.input_norms) == ["both"]
    assert_exact(model.input_norms["both"].running_mean, 0.1 * torch.cat(batches).mean((0, 1)), 1e-6)


def test_streaming_and_temperature(batches):
    model = build(method="dann").double()
    model.temperature = 3.0
    parts = list(model.stream(batches[0], batch_size=4))
    assert [len(part.probabilities) for part in parts] == [4, 2] and model.training
    want = (model.eval()(batches[0].double()).source_logits / 3).softmax(1)
    assert_exact(torch.cat([part.probabilities for part in parts]), want)


def test_a_huge_neighbour_does_not_move_a_prediction(batches):
    model = build(precision="float16")
    model.set_context(*batches)
    together = model.predict(torch.cat([batches[1], 1e12 * batches[1]]))
    assert_exact(together[:4], model.predict(batches[1]), 1e-5)


def test_saving_and_loading(batches, tmp_path):
    model = build(hierarchical=True, aggregator="gru")
    model.set_context(*batches)
    model.temperature = 2.5
    model.save(tmp_path / "run")
    loaded = abg_fast.load(tmp_path / "run", "cpu")
    videos = [torch.randn(length, 5) for length in (1, 3, 20)]
    assert_exact(loaded.predict(videos), model.predict(videos), 0)
    assert (loaded.class_names, loaded.config, loaded.training) == (("x", "y", "z"), model.config, False)
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["model.safetensors"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_of_each_format_opens(version):
    folder = ROOT / "tests/formats"
    recorded = json.loads((folder / f"model-{version}.json").read_text())
    model = abg_fast.load(folder / f"model-{version}.safetensors", "cpu")
    assert model.context_is_exact == (version == 1)
    assert_exact(
        model.predict(torch.tensor(recorded["features"])), torch.tensor(recorded["probabilities"]), 1e-5
    )


def test_files_that_are_not_whole_models(batches, tmp_path):
    model, path = build(), tmp_path / "model.safetensors"
    model.set_context(*batches)
    model.save(path)
    whole, (tensors, header) = path.read_bytes(), storage.FORMAT.read(path)
    writers = {
        "truncated": lambda: path.write_bytes(whole[:-9]),
        "not an abg_fast model": lambda: safetensors.torch.save_file({"x": torch.ones(1)}, path),
        "upgrade abg_fast": lambda: Format("model", 3).write(path, tensors, {}),
        "it lacks": lambda: storage.FORMAT.write(path, {}, header),
        "does not exist": path.unlink,
    }
    for message, write in writers.items():
        write()
        with pytest.raises(InputError, match=message):
            abg_fast.load(tmp_path)


@pytest.mark.parametrize(
    "edit",
    [
        {"in_features": "5"},
        {"in_features": 7},
        {"class_names": None},
        {"class_names": ["x", "y"]},
        {"class_names": "xyz"},
        {"architecture": None},
        {"architecture": {"width": 8192, "frames": 64, "aggregator": "trn"}},
        {"architecture": {"width": 8, "frames": 3, "colour": "red"}},
        {"architecture": {"width": 8, "frames": 4}},
        {"architecture": {"width": 8, "frames": 3, "aggregator": "gru"}},
        {"architecture": {"width": 8, "frames": 3, "dropout": "none"}},
        {"architecture": {"width": 8, "frames": 3, "method": ["abg"]}},
        {"outline": {"graphs": 2, "separate_norms": True, "attends": False}},
        {"outline": []},
        {"backbone": "resnet"},
        {"temperature": 0},
        {"temperature": "hot"},
    ],
    ids=str,
)
def test_an_edited_header_names_the_file_and_the_remedy(batches, tmp_path, edit):
    model, path = build(), tmp_path / "model.safetensors"
    model.set_context(*batches)
    model.save(path)
    tensors, header = storage.FORMAT.read(path)
    storage.FORMAT.write(path, tensors, header | edit)
    with pytest.raises(InputError, match=r"model\.safetensors is damaged.*copy it again"):
        abg_fast.load(path)


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("/home/secret/nets/small", "./small"),
        ("C:\\Users\\secret\\small", "./small"),
        ("microsoft/resnet-101", "microsoft/resnet-101"),
    ],
)
def test_a_model_holds_no_local_path(tmp_path, name, saved):
    model = build(method="dann")
    model.backbone = {"name": name, "digest": "abc"}
    model.save(tmp_path)
    assert b"secret" not in (tmp_path / "model.safetensors").read_bytes()
    assert abg_fast.load(tmp_path).backbone["name"] == saved


def test_bad_input(batches):
    model = build()
    model.set_context(*batches)
    calls = {
        "width 4, but the model takes 5": lambda: model.predict(torch.ones(2, 3, 4)),
        "NaN": lambda: model.predict(torch.full((2, 3, 5), torch.nan)),
        "built with frames=3": lambda: model(torch.ones(2, 4, 5), batches[1]),
        "needs a target": lambda: model(batches[0]),
        "num_classes is 1": lambda: ABG(5, 1),
        "cannot be used": lambda: abg_fast.devices.choose_device("gpu"),
    }
    for message, call in calls.items():
        with pytest.raises(InputError, match=message):
            call()

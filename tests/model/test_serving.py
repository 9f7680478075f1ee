"""Exported models, run by a Python that cannot import this package."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import ROOT, assert_exact, sharpened

from abg_fast import ABG, InputError
from abg_fast.cli.main import main
from abg_fast.model import serving
from abg_fast.model.registry import METHODS

pytest.importorskip("onnxruntime")

NAMES = ["walk", "café", 'say "hi"']
SHAPES = [(1, 1), (2, 3), (37, 8)]  # videos, frames
# A method of each outline, which is all that prediction depends on, and each aggregator.
CASES = [
    ("abg", "lstm"),
    ("habg", "trn"),
    ("adabn", "avgpool"),
    ("dann", "gru"),
    ("ta3n", "trn"),
    ("ta3n", "avgpool"),
]
RUNNER = """
import json, pathlib, sys
sys.modules["abg_fast"] = None
import numpy as np, onnxruntime
folder, results = pathlib.Path(sys.argv[1]), {}
inputs = list(np.load(folder / "inputs.npz").values())
for path in folder.glob("*.onnx"):
    session = onnxruntime.InferenceSession(path)
    outputs = [session.run(["probabilities"], {"features": x})[0].tolist() for x in inputs]
    results[path.name] = session.get_modelmeta().custom_metadata_map["class_names"], outputs
for path in folder.glob("*.pt2"):
    import torch
    extra = {"class_names": ""}
    module = torch.export.load(path, extra_files=extra).module()
    results[path.name] = extra["class_names"], [module(torch.tensor(x)).tolist() for x in inputs]
print(json.dumps(results))
"""


def build(method, aggregator, **options):
    model = sharpened(
        ABG(6, 3, method=method, aggregator=aggregator, frames=3, width=8, class_names=NAMES, **options)
    )
    for parameter in (*model.classifier.parameters(), *model.alignment.parameters()):
        torch.nn.init.normal_(parameter, std=0.5)
    batches = torch.randn(9, 3, 6), 2 * torch.randn(8, 3, 6) + 1
    model(*batches)
    model.set_context(*batches)
    model.temperature = 0.7
    return model


def test_exported_models_match_predict(tmp_path, monkeypatch):
    assert {METHODS[name].outline() for name, _ in CASES} == {kind.outline() for kind in METHODS.values()}
    monkeypatch.setattr(serving, "_SLICE_ELEMENTS", 100)
    inputs, wanted = [torch.randn(*shape, 6) for shape in SHAPES], {}
    np.savez(tmp_path / "inputs.npz", *inputs)
    jobs = {
        f"{method}-{aggregator}.onnx": (build(method, aggregator), "target") for method, aggregator in CASES
    }
    deep = build("habg", "gru", graph_layers=2, normalize="rows-first", input_norm="affine").double()
    jobs |= {"deep.onnx": (deep, "source"), "deep.pt2": (deep, "target")}
    for name, (model, side) in jobs.items():
        model.save(tmp_path / "run")
        assert main(["export", str(tmp_path / "run"), "--out", str(tmp_path / name), "--side", side]) == 0
        wanted[name] = [model.predict(x, side).float() for x in inputs]
        assert str(ROOT).encode() not in (tmp_path / name).read_bytes(), name

    printed = subprocess.run([sys.executable, "-c", RUNNER, tmp_path], capture_output=True, check=True).stdout
    results = json.loads(printed)
    assert_exact({name: list(map(torch.tensor, found)) for name, (_, found) in results.items()}, wanted, 1e-5)
    assert all(json.loads(names) == NAMES for names, _ in results.values())


def test_exporting_leaves_the_model_alone_and_needs_its_context():
    model, features = build("abg", "avgpool"), torch.randn(5, 4, 6)
    assert_exact(serving.export(model).module()(features), model.predict(features), 1e-6)
    assert model.training and model.frame_graph.layers[0].edge.backend == "auto"
    with pytest.raises(InputError, match="set_context"):
        serving.export(sharpened(model))


def test_the_command_loses_no_file(tmp_path, capsys):
    build("dann", "avgpool").save(tmp_path)
    (tmp_path / "mine.onnx").write_text("mine")
    (tmp_path / "link.onnx").symlink_to(tmp_path / "model.safetensors")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name, flags, message in (
        ("mine.onnx", [], "add --overwrite"),
        ("link.onnx", ["--overwrite"], "which this command reads"),
        ("model.bin", [], "must end in .onnx"),
    ):
        assert main(["export", str(tmp_path), "--out", str(tmp_path / name), *flags]) == 1
        assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

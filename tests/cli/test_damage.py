"""A damaged file is refused with a remedy, or rebuilt. It never gives another result."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
import safetensors.torch
import torch
from cli.words import contents, tiny_flags
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, assert_exact, assert_same_weights, make_domain, save_domain

import abg_fast
from abg_fast.cli.main import main
from abg_fast.errors import InputError
from abg_fast.training import checkpoints

FORMATS = ROOT / "tests/formats"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A pack, and a run that was trained on it."""
    folder = tmp_path_factory.mktemp("whole")
    pack = folder / "a.pack"
    assert main(["pack", save_domain(folder / "a.npz", make_domain()), "--out", str(pack)]) == 0
    assert (
        main(
            ["train", *tiny_flags(source=pack, target=pack, out=folder / "run", method="abg"), "--no-report"]
        )
        == 0
    )
    return folder


def model_result(file, whole):
    model = abg_fast.load(file, "cpu")
    return model.class_names, model.backbone, model.predict(make_domain()).tolist()


def checkpoint_result(file, whole):
    model = abg_fast.load(whole / "run", "cpu")
    step, *kept = checkpoints.restore(file.parent, model)
    return step, [{name: x.tolist() for name, x in named.items()} for named in (model.state_dict(), *kept)]


def pack_result(file, whole):
    domain = abg_fast.read_domain(file)
    videos = [domain.video(video).tolist() for video in range(len(domain))]
    return videos, list(domain.ids), domain.labels.tolist(), domain.class_names, domain.backbone


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("run/model.safetensors", model_result),
        ("run/checkpoints/step-0000000004.safetensors", checkpoint_result),
        ("a.pack", pack_result),
    ],
)
def test_flipped_bytes_are_refused_or_change_nothing(whole, tmp_path, name, result):
    original, copy = (whole / name).read_bytes(), tmp_path / (whole / name).name
    expected = result(whole / name, whole)
    places = st.randoms(use_true_random=True).map(lambda random: random.randrange(len(original)))
    masks = st.sampled_from([1, 2, 4, 8, 16, 32, 64, 128, 255])

    @settings(max_examples=300)
    @given(st.dictionaries(places | st.integers(0, 400), masks, min_size=1, max_size=2))
    def check(flips):
        data = bytearray(original)
        for place, mask in flips.items():
            data[place] ^= mask
        copy.unlink(missing_ok=True)  # an earlier pack may still be mapped
        copy.write_bytes(data)
        with suppress(InputError):
            assert result(copy, whole) == expected

    check()


def zero_some(file):
    data = bytearray(file.read_bytes())
    data[-600:-88] = bytes(512)
    file.write_bytes(data)


def edit(file, old, new):
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new, 1))


def test_a_loaded_model_no_longer_needs_its_file(whole, tmp_path):
    file = shutil.copy(whole / "run/model.safetensors", tmp_path / "model.safetensors")
    model = abg_fast.load(file, "cpu")
    expected = model.predict(make_domain())
    with file.open("r+b") as changed:
        changed.write(bytes(file.stat().st_size))
        changed.flush()
        assert_exact(model.predict(make_domain()), expected, 0)
        changed.truncate(0)
    assert_exact(model.predict(make_domain()), expected, 0)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model.safetensors", zero_some),
        ("model.safetensors", lambda file: edit(file, b"in_features", b"in_feetures")),
        ("model.safetensors", lambda file: file.write_bytes(b"")),
        ("model.safetensors", lambda file: file.unlink()),
        ("predictions.csv", lambda file: file.unlink()),
        ("analysis.safetensors", zero_some),
        ("summary.json", lambda file: file.write_text("{}")),
        ("summary.json", lambda file: file.write_text("[")),
    ],
)
def test_resume_rebuilds_results_from_the_checkpoint(run, flags, out, target, name, damage):
    run("train", *flags(), "--no-report")
    before = contents(out)
    damage(out / name)
    if name == "model.safetensors" and (out / name).exists():
        for command in (["predict", out, target], ["info", out]):
            assert "--resume" in run(*command, status=1).err
    run("train", *flags(), "--resume", "--no-report")
    assert contents(out) == before


@pytest.mark.parametrize("text", ["{}", "[]", "", '{"options": 1, "data": {}, "inputs": null}'])
def test_damaged_settings_name_the_remedy(run, flags, out, text):
    run("train", *flags(), "--no-report")
    (out / "run.json").write_text(text)
    for command in (["train", *flags(), "--resume"], ["report", out]):
        message = run(*command, status=1).err
        assert "run.json is damaged" in message and "--overwrite" in message
    run("train", *flags(), "--overwrite", "--no-report")


def test_info_finds_damage_and_nan_in_a_pack(run, whole, tmp_path):
    for original in (whole / "a.pack", FORMATS / "pack-1.pack"):
        assert "problems  none" in run("info", original).out
        data = bytearray(original.read_bytes())
        data[4096 + 64 : 4096 + 68] = b"\xff" * 4  # NaN as float16 and as float32
        (tmp_path / "nan.pack").write_bytes(data)
        assert "problems  none" not in run("info", tmp_path / "nan.pack", status=1).out


def old_flags(out, **changes):
    pack = FORMATS / "pack-1.pack"
    return tiny_flags(source=pack, target=pack, out=out, **changes)


@pytest.mark.parametrize("name", [b"weights/classifier.weight", b"momenta/classifier.weight"])
def test_a_renamed_tensor_is_found_in_a_checkpoint_without_a_checksum(run, out, name):
    shutil.copytree(FORMATS / "run-1", out)
    edit(out / "checkpoints/step-0000000003.safetensors", name, name.replace(b"class", b"glass"))
    message = run("train", *old_flags(out, dropout=0), "--resume", status=1).err
    assert name.decode() in message and "--overwrite" in message


def test_a_finished_run_of_release_0_1_1_predicts_reports_and_resumes_as_before(run, out):
    shutil.copytree(FORMATS / "finished-1", out)
    model, summary = (out / "model.safetensors").read_bytes(), json.loads((out / "summary.json").read_text())

    def assert_as_before(text):
        then = np.loadtxt(FORMATS / "finished-1/predictions.csv", str, delimiter=",", skiprows=1)
        now = np.loadtxt(text.splitlines(), str, delimiter=",", skiprows=1)
        assert (now[:, :2] == then[:, :2]).all()
        assert now[:, 2].astype(float) == pytest.approx(then[:, 2].astype(float), abs=2e-6)

    assert_as_before(run("predict", out, FORMATS / "pack-1.pack", "--device", "cpu").out)
    run("report", out)
    (out / "predictions.csv").unlink()
    assert "after step 4" in run("train", *old_flags(out), "--resume", "--no-report").err
    assert_as_before((out / "predictions.csv").read_text())
    assert (out / "model.safetensors").read_bytes() == model
    assert json.loads((out / "summary.json").read_text())["target"] == summary["target"]
    run("train", *old_flags(out), "--resume", "--no-report")  # now by the digests of all the data


def test_a_file_cannot_lose_its_checksum_or_come_from_the_future(tmp_path):
    file, kind = tmp_path / "file", checkpoints.FORMAT
    header = json.dumps({"format": kind.name, "version": kind.version})
    safetensors.torch.save_file({"x": torch.ones(1)}, file, {"abg_fast": header})
    with pytest.raises(InputError, match="damaged"):
        kind.read(file)
    kind._replace(version=kind.version + 1).write(file, {"x": torch.ones(1)}, {})
    with pytest.raises(InputError, match="upgrade"):
        kind.read(file)


def test_a_comparison_of_release_0_1_1_goes_on_with_its_methods(run, out):
    shutil.copytree(FORMATS / "finished-1", out / "abg/seed-0")
    printed = run("compare", *old_flags(out, seeds=0))
    assert "| abg | 100.0 |" in printed.out and "auto" not in printed.out and "after step 4" in printed.err


def test_a_checkpoint_of_format_2_resumes(run, out, tmp_path, monkeypatch):
    monkeypatch.setattr("abg_fast.training.step.has_bfloat16", lambda: False)  # as where it was written
    shutil.copytree(FORMATS / "run-2", out)
    same = {
        "source": FORMATS / "pack-2.pack",
        "target": FORMATS / "pack-2.pack",
        "method": "abg",
        "dropout": 0,
    }
    assert "after step 3" in run("train", *tiny_flags(out=out, **same), "--resume", "--no-report").err
    run("train", *tiny_flags(out=tmp_path / "whole", **same), "--no-report")
    assert_same_weights(abg_fast.load(out), abg_fast.load(tmp_path / "whole"), 1e-4)

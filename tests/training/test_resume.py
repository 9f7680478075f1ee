import errno
import pathlib
import shutil
import signal
import subprocess
import sys
import time

import pytest
from cli.words import tiny_flags
from support import ROOT, TINY, assert_same_weights, make_domain, save_domain

import abg_fast
from abg_fast import InputError
from abg_fast.errors import TrainingError
from abg_fast.training.metrics import read_metrics

SOURCE, TARGET = make_domain(), make_domain(20, shift=3, seed=1)


def train(out, target=TARGET, **options):
    return abg_fast.train(SOURCE, target, out, progress=False, **TINY | options)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_ends_as_an_unbroken_one(tmp_path, stop):
    out, steps = tmp_path / "run", 300
    data = [
        "--source",
        save_domain(tmp_path / "s.npz", SOURCE),
        "--target",
        save_domain(tmp_path / "t.npz", TARGET),
    ]
    flags = tiny_flags(steps=steps, checkpoint_seconds=0.05 if stop == signal.SIGKILL else 999)
    command = [sys.executable, "-m", "abg_fast", "train", *data, "--out", out, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and len(read_metrics(out / "metrics.jsonl")) < 4:
            time.sleep(0.005)
        process.send_signal(stop)
        message = process.communicate()[1]
    assert any((out / "checkpoints").glob("step-*")) and not (out / "model.safetensors").exists()
    if stop == signal.SIGINT:
        assert process.returncode == 130 and "--resume" in message

    assert_same_weights(
        train(out, steps=steps, resume=True).model, train(tmp_path / "whole", steps=steps).model
    )
    logged = [row["step"] for row in read_metrics(out / "metrics.jsonl")]
    assert logged == sorted(set(logged)) and logged[-1] == steps


@pytest.fixture
def disk_fills(tmp_path, monkeypatch):
    """A run whose fourth checkpoint met a full disk, half written."""
    write = pathlib.Path.write_bytes

    def fill(path, data):
        if "step-0000000004" not in path.name:
            return write(path, data)
        write(path, data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match=r"No space left.*intact"):
        patch.setattr(pathlib.Path, "write_bytes", fill)
        train(tmp_path / "run", steps=6, checkpoint_seconds=0)
    return sorted((tmp_path / "run/checkpoints").iterdir())


def test_a_full_disk_and_a_truncated_checkpoint_lose_no_earlier_one(tmp_path, disk_fills, caplog):
    assert [path.name for path in disk_fills] == [
        "step-0000000002.safetensors",
        "step-0000000003.safetensors",
    ]
    disk_fills[1].write_bytes(disk_fills[1].read_bytes()[:-50])
    resumed = train(tmp_path / "run", steps=6, resume=True)
    assert "step-0000000003.safetensors is truncated" in caplog.text
    assert_same_weights(resumed.model, train(tmp_path / "whole", steps=6).model)


def test_with_every_checkpoint_damaged_nothing_is_guessed(tmp_path, disk_fills):
    for path in disk_fills:
        path.write_bytes(b"")
    with pytest.raises(InputError, match="every checkpoint"):
        train(tmp_path / "run", steps=6, resume=True)


def test_resuming_needs_the_same_options_and_data(tmp_path):
    first = train(tmp_path)
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        train(tmp_path, resume=True, seed=1)
    with pytest.raises(InputError, match="target data differs"):
        train(tmp_path, make_domain(20, seed=7), resume=True)
    with pytest.raises(InputError, match="width was 8 and is now 64"):
        train(tmp_path, resume=True, width=None)
    again = train(tmp_path, resume=True, memory_budget="1GiB", test=make_domain(9))
    assert_same_weights(again.model, first.model)
    assert again.summary["test"]["videos"] == 9


def test_a_checkpoint_of_format_1_still_resumes(tmp_path):
    folder = ROOT / "tests/formats"
    shutil.copytree(folder / "run-1", tmp_path / "run")
    data = abg_fast.read_domain(folder / "pack-1.pack")
    options = {"resume": True, "progress": False, "dropout": 0.0, **TINY}
    resumed = abg_fast.train(data, data, tmp_path / "run", **options).model
    whole = abg_fast.train(data, data, tmp_path / "whole", method="abg", precision="float32", **options).model
    assert read_metrics(tmp_path / "run/metrics.jsonl")[0]["step"] == 4
    assert_same_weights(resumed, whole, 1e-4)

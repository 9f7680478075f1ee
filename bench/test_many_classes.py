"""Peak memory of whole commands with many classes. `pytest bench/test_many_classes.py -s` shows it."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from measure import GIB

import abg_fast
from abg_fast.data.conversion import pack_input

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

FRAMES = 5
# Not getrusage: a child's maximum there starts from what its parent held.
_MEASURED = """
import sys
from abg_fast.cli.main import main
from measure import resident_bytes
status = main(sys.argv[1:])
print(resident_bytes("VmHWM"))
sys.exit(status)
"""


@pytest.fixture
def peak_gib(benchmark, request):
    """The most resident memory of a command's process, torch and mapped files included."""

    def measure(*words):
        code = f"import sys; sys.path.append({str(request.path.parent)!r}){_MEASURED}"
        command = [sys.executable, "-c", code, *map(str, words)]
        done = benchmark.pedantic(subprocess.run, (command,), {"stdout": subprocess.PIPE, "check": True})
        benchmark.extra_info["peak_GiB"] = peak = int(done.stdout.split()[-1]) / GIB
        print(f"\n{request.node.name}: {peak:.2f} GiB")
        return peak

    return measure


def write_features(path, videos, width, classes):
    frames = np.random.default_rng(videos).standard_normal((videos, FRAMES, width), np.float32)
    np.savez(path, features=frames.astype(np.float16), labels=np.arange(videos) % classes)
    return path


@pytest.mark.parametrize(("width", "embeddings"), [(32, False), (32, True), (512, False)])
def test_200_000_videos_of_1_000_classes_are_predicted_in_1_gib(peak_gib, tmp_path, width, embeddings):
    model = abg_fast.ABG(width, 1000, width=32)
    model.set_context(*torch.randn(2, 4, FRAMES, width))
    model.save(tmp_path)
    arrays, pack = write_features(tmp_path / "a.npz", 200_000, width, 1000), tmp_path / "a.pack"
    pack_input(arrays, pack, abg_fast.ReadOptions())
    more = ["--embeddings", tmp_path / "e.npz"] if embeddings else []
    peak = peak_gib("predict", tmp_path, pack, "--out", tmp_path / "p.csv", "--device", "cpu", *more)
    assert len((tmp_path / "p.csv").read_text().splitlines()) == 1 + 200_000
    for large in (arrays, pack, tmp_path / "e.npz"):
        large.unlink(missing_ok=True)
    assert peak < 1


def test_a_run_of_10_000_classes_is_trained_and_reported_in_2_gib(peak_gib, tmp_path):
    source, target = (write_features(tmp_path / f"{n}.npz", n, 32, 10_000) for n in (20_000, 30_000))
    sizes = "--width", 32, "--batch-size", 16, "--steps", 20, "--device", "cpu"
    peak = peak_gib("train", "--source", source, "--target", target, "--out", tmp_path / "run", *sizes)
    assert "Confusion matrix" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert peak < 2

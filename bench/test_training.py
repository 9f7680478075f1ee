"""Whole steps as `abg-fast train` runs them, large batches, start-up and prediction."""

import os
import subprocess
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from measure import GIB, REHEARSAL, on_hopper, place, size
from workloads import random_domain, training_step

import abg_fast
from abg_fast.edges.backends.processor import has_bfloat16

gpu, scale = pytest.mark.gpu, pytest.mark.scale
hopper = pytest.mark.skipif(not (on_hopper() or REHEARSAL), reason="sized for an H100")
each_method = pytest.mark.parametrize("method", ["abg", "habg"])


@each_method
def test_cpu_step(race, method):
    step = partial(training_step, "cpu", 32, method=method)
    race(
        f"{method.upper()} step, 32 videos",
        "cpu",
        {"ours": step(), "eager": step(plain=True)},
        {"eager": 1.6 if has_bfloat16() else 1.4},
        rounds=3,
    )


@gpu
@each_method
@pytest.mark.parametrize(("videos", "bar"), [(128, 1.7), (32, 2.0)])
def test_gpu_step(race, gpu_mode, compiled, method, videos, bar):
    step = partial(training_step, "cuda", videos, method=method)
    # We replay this step as a CUDA graph, so the peer gets a mode that does too.
    mode = "reduce-overhead" if gpu_mode == "default" else gpu_mode
    peer = step(partial(compiled, mode=mode), plain=True)
    race(
        f"{method.upper()} step, {videos} videos",
        "cuda",
        {"ours": step(), "compiled": peer},
        {"compiled": bar},
        mode=mode,
    )


@gpu
@scale
@hopper
@each_method
@pytest.mark.parametrize(("videos", "limit"), [(512, 1.15), (1024, 2.6), (2048, 2.6)])
def test_time_per_pair_at_large_batches(race, method, videos, limit):
    steps = {
        name: training_step("cuda", count, method=method)
        for name, count in (("ours", videos), ("ours, 128 videos", 128))
    }
    times, _ = race(f"{method.upper()} step, {videos} videos", "cuda", steps, rounds=1)
    assert REHEARSAL or times["ours"] / videos**2 <= limit * times["ours, 128 videos"] / 128**2


@pytest.mark.parametrize(
    ("device", "videos", "budget", "gib"),
    [
        ("cpu", 32, "64MiB", 0.25),
        pytest.param("cuda", 128, "640MiB", 1, marks=[gpu, scale, hopper]),
        pytest.param("cuda", 512, "5GiB", 6, marks=[gpu, scale, hopper]),
    ],
)
def test_a_small_budget_costs_at_most_2_6_times_the_time(race, device, videos, budget, gib):
    before = torch.cuda.memory_allocated()
    ours = training_step(device, videos, memory_budget=budget, cuda_graphs=False)
    held = torch.cuda.memory_allocated() - before  # weights, momenta and data count too
    steps = {"ours": ours, "ours, default budget": training_step(device, videos)}
    times, _ = race(
        f"ABG step, {videos} videos, {budget}", device, steps, at_most_gib=gib - held / GIB, rounds=3
    )
    assert REHEARSAL or times["ours"] <= 2.6 * times["ours, default budget"]


@gpu
def test_the_first_step_with_a_cold_and_a_warm_kernel_cache(tmp_path):
    backend = "auto" if REHEARSAL else "cuda"  # named, so that the check on first use is not timed
    step = f"workloads.training_step('cuda', 128, backend={backend!r})"
    code = f"import measure, workloads; print(measure.seconds({step}, {place('cuda')!r}))"
    settings = {"cwd": Path(__file__).parent, "env": os.environ | {"TRITON_CACHE_DIR": str(tmp_path)}}
    cold, warm = (float(subprocess.check_output([sys.executable, "-c", code], **settings)) for _ in range(2))
    print(f"\nfirst step: cold {cold:.1f} s, warm {warm:.1f} s")
    assert REHEARSAL or (cold < 15 and warm < 2)


@pytest.mark.parametrize(
    ("device", "features", "width", "context"),
    [("cpu", 40, 64, 32), pytest.param("cuda", 2048, 512, 128, marks=gpu)],
)
@pytest.mark.parametrize("videos", [1, 10_000])
def test_predict(race, tmp_path, device, features, width, context, videos):
    device, features, width = place(device), size(features, 16), size(width, 16)
    context, videos = size(context, 16), size(videos, 4)
    model = abg_fast.ABG(features, 12, width=width)
    model.to(device).set_context(*(random_domain(context, features, seed=seed) for seed in range(2)))
    model.save(tmp_path)
    domain = random_domain(videos, features, frames=5)
    np.save(tmp_path / "videos.npy", domain.frames.reshape(videos, 5, features))
    ours, reference = (abg_fast.load(tmp_path, device, backend=backend) for backend in ("auto", "reference"))
    command = [
        sys.executable,
        "-m",
        "abg_fast",
        "predict",
        tmp_path,
        tmp_path / "videos.npy",
        "--device",
        device,
    ]
    calls = {
        "ours": lambda: ours.predict(domain),
        "eager": lambda: reference.predict(domain),
    }
    with suppress(ImportError):  # a bare GPU machine may lack the command line's library
        import_module("tyro")
        calls["ours, as a command"] = lambda: subprocess.run(command, capture_output=True, check=True)
    bars = {"eager": 1.2} if videos > 1 else {}
    work = f"predict, {videos:,} at once, D {features}, width {width}"
    _, peaks = race(work, device, calls, bars, 0.5, rounds=2, repeats=1)
    peaks["ours, as a command"] = None  # it is another process

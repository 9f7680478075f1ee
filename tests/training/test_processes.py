"""Several processes under torchrun, over gloo."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from cli.words import tiny_flags
from support import assert_exact, assert_same_weights, save_domain
from training import worker
from training.launching import finish, torchrun

import abg_fast
from abg_fast.cli.shared import on_device
from abg_fast.data import ReadOptions
from abg_fast.errors import TrainingError
from abg_fast.training.loop import batches
from abg_fast.training.metrics import read_metrics
from abg_fast.training.task import Task
from abg_fast.training.trainer import build_model
from abg_fast.training.world import World, joined


@pytest.fixture(scope="module", params=[2, 3])
def job(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("job")
    process = torchrun(request.param, worker.__file__, root)
    log = finish(process)
    assert process.returncode == 0, log
    return request.param, root


@pytest.mark.parametrize("case", ["abg", "semi-habg", "the-rest"])
def test_a_global_graph_with_uneven_shares_matches_one_process(job, tmp_path, case):
    several, one = abg_fast.load(job[1] / case, "cpu"), worker.train(tmp_path, **worker.CASES[case]).model
    assert_same_weights(several, one, 1e-9)
    assert_exact(several.predict(worker.TARGET), one.predict(worker.TARGET), 1e-9)


def test_separate_graphs_step_by_the_mean_of_their_gradients(job):
    (size, root), cpu = job, torch.device("cpu")
    config = abg_fast.TrainConfig(**worker.BASE)
    task = Task.prepare(worker.SOURCE, worker.TARGET, None, config)
    model = build_model(task, config, World(cpu))
    for rank in range(size):
        source, labels, target, *_ = next(batches(task, config, World(cpu, rank, size), True, 0))
        (model.loss(model(source.double(), target.double()), labels) / size).backward()
    torch.optim.SGD(model.parameters(), 0.04, 0.9, weight_decay=1e-4, nesterov=True).step()
    assert_exact(list(abg_fast.load(root / "separate", "cpu").parameters()), list(model.parameters()), 1e-9)


def test_a_resumed_job_ends_as_a_whole_one(job):
    resumed, whole = (abg_fast.load(job[1] / name, "cpu") for name in ("dropout", "whole.safetensors"))
    # DDP regroups gradients after its first step, which reorders a sum of three or more.
    assert_same_weights(resumed, whole, 0 if job[0] == 2 else 1e-15)
    assert [row["step"] for row in read_metrics(job[1] / "dropout/metrics.jsonl")] == [1, 2, 3, 4, 5]


def command(tmp_path, *flags, **options):
    data = [save_domain(tmp_path / f"{k}.npz", side) for k, side in enumerate((worker.SOURCE, worker.TARGET))]
    return [
        "-m",
        "abg_fast",
        "train",
        "--source",
        data[0],
        "--target",
        data[1],
        "--out",
        tmp_path / "run",
        *tiny_flags(**options),
        *flags,
    ]


def children_of(parent):
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):  # any process may end meanwhile
            if f"PPid:\t{parent}\n" in status.read_text():
                yield int(status.parent.name)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
@pytest.mark.parametrize(
    ("stop", "message"), [(signal.SIGKILL, "SIGKILL"), (signal.SIGINT, "with a checkpoint")]
)
def test_one_process_stopping_stops_the_job(tmp_path, stop, message):
    process = torchrun(2, *command(tmp_path, "--global-graph", steps=1_000_000))
    while process.poll() is None and not read_metrics(tmp_path / "run/metrics.jsonl"):
        time.sleep(0.05)
    os.kill(max(children_of(process.pid)), stop)
    assert message in finish(process, 90) and process.returncode != 0
    assert any((tmp_path / "run").glob("checkpoints/step-*")) == (stop == signal.SIGINT)


def test_each_process_extracts_on_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    chosen = [on_device(ReadOptions(), device).backbone_device for device in (None, "cuda", "cuda:0", "cpu")]
    assert chosen == ["cuda:1", "cuda:1", "cuda:0", "cpu"]
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(abg_fast.InputError, match="more processes than the 2 GPUs"):
        on_device(ReadOptions(), None)


@pytest.mark.parametrize(
    ("text", "died"),
    [
        ("NCCL error: invalid usage\nLast error:\nDuplicate GPU detected : rank 0 and rank 1", False),
        ("NCCL error: remote process exited or there was a network error", True),
        ("[gloo/transport/tcp/pair.cc:547] Connection closed by peer", True),
    ],
)
def test_a_failed_exchange_keeps_its_text(text, died):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with pytest.raises(TrainingError) as raised, joined("cpu"):
            raise dist.DistBackendError(text)
    finally:
        dist.destroy_process_group()
    assert text in str(raised.value) and ("probably died" in str(raised.value)) == died

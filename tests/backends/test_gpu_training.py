"""Training as only a real GPU shows it: CUDA graphs, the first-use check and NCCL.

As a script, it is one process of the NCCL test.
"""

import os
import sys
import warnings

import pytest
import torch
from backends.on_gpu import DEVICE, REHEARSAL, needs_cuda
from support import assert_same_weights, make_domain
from training.launching import finish, torchrun

import abg_fast
from abg_fast.edges.backends.choice import choose_backend
from abg_fast.training.replay import WARM_UP, Recorder, Replayed

pytestmark = pytest.mark.gpu
SMALL = {"method": "habg", "width": 32, "batch_size": 8, "steps": 12, "frames": 3, "backend": DEVICE}


def train(out, **options):
    target = make_domain(shift=1, seed=1)
    return abg_fast.train(make_domain(), target, out, device=DEVICE, progress=False, **SMALL | options)


@needs_cuda
@pytest.mark.parametrize("method", ["abg", "habg"])
def test_the_step_never_waits_for_the_device(method):
    model = abg_fast.ABG(64, 3, method=method, width=32, backend=DEVICE).cuda()
    source, target, labels = *torch.randn(2, 8, 5, 64, device="cuda"), torch.randint(3, (8,), device="cuda")
    for mode in ("default", "error"):  # the first round loads the kernels
        torch.cuda.set_sync_debug_mode(mode)
        try:
            model.loss(model(source, target), labels, labels - 1).backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("aggregator", ["avgpool", "lstm", "trn"])
def test_a_replayed_step_redraws_dropout_and_follows_the_rate(tmp_path, caplog, aggregator):
    replayed, eager = (
        train(tmp_path / str(on), cuda_graphs=on, aggregator=aggregator).model for on in (True, False)
    )
    assert "without a CUDA graph" not in caplog.text
    assert_same_weights(replayed, eager, 1e-3)
    videos = make_domain(seed=5).centres(slice(None), 3)
    alone = replayed.predict(videos, batch_size=1)
    torch.testing.assert_close(alone, replayed.predict(videos), rtol=0, atol=1e-3)


@needs_cuda
def test_training_outlives_a_capture_that_breaks_off(caplog):
    total = torch.zeros((), device="cuda")

    def work(x):
        total.add_(1)
        return torch.dropout(x, 0.5, True).sum() * total.item()  # no capture may read a value

    run = Replayed(Recorder(total.device), [total])
    for _ in range(WARM_UP + 3):
        run(work, torch.ones(9, device="cuda"))
    torch.cuda.empty_cache()
    assert total == WARM_UP + 3 and "capturing it failed" in caplog.text


def test_auto_takes_the_kernels_and_learns(tmp_path, caplog):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "abg_fast is using")
        result = train(tmp_path, method="auto", backend="auto", steps=60)
    device = result.model.classifier.weight.device
    assert choose_backend("auto", device, torch.bfloat16).startswith(DEVICE)
    assert result.accuracy > 90 and "without a CUDA graph" not in caplog.text


def test_nccl_with_a_process_on_each_gpu(tmp_path):
    process = torchrun(1 if REHEARSAL else min(torch.cuda.device_count(), 4), __file__, tmp_path)
    log = finish(process)
    assert process.returncode == 0, log
    for mode in ("True", "False"):
        assert abg_fast.load(tmp_path / mode, "cpu", backend="torch").predict(make_domain()).isfinite().all()


if __name__ == "__main__":
    if not REHEARSAL:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("gloo" if REHEARSAL else "nccl")
    for global_graph in (True, False):
        train(f"{sys.argv[1]}/{global_graph}", global_graph=global_graph)
    torch.distributed.destroy_process_group()

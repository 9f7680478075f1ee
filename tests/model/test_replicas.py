"""The copies that `nn.DataParallel` runs on several GPUs, as the authors' script does."""

import pytest
import torch
from support import assert_exact

from abg_fast import ABG


@pytest.fixture
def replicate(monkeypatch):
    """PyTorch's own, with copies on the CPU in place of its broadcast to GPUs."""
    scope = torch.nn.parallel.replicate.__globals__
    monkeypatch.setitem(scope, "_get_device_index", lambda *_: 0)
    monkeypatch.setitem(scope, "_broadcast_coalesced_reshape", lambda xs, *_, **__: [[x.clone() for x in xs]])
    return lambda module: torch.nn.parallel.replicate(module, [0])[0]


@pytest.mark.parametrize("method", ["habg", "abg-no-graph"])
def test_a_replica_gives_the_originals_loss_and_gradients(replicate, method):
    model = ABG(6, 3, method=method, frames=3, width=8).double()
    source, target, labels = torch.randn(4, 3, 6).double(), torch.randn(5, 3, 6).double(), torch.arange(4) % 3
    replica, results = replicate(model), []
    assert not list(replica.parameters())
    for runner in (replica, model):
        torch.manual_seed(0)
        loss = runner.loss(runner(source, target), labels)
        results.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    assert_exact(*results)

"""The replayed step's fall-back, with a stand-in for CUDA's capture."""

from contextlib import nullcontext

import pytest
import torch

from abg_fast.training.replay import WARM_UP, Replayed


class Recorder:
    """Its graph runs the work again, through `fault`."""

    aside, generator = nullcontext, torch.default_generator

    def __init__(self, fault):
        self.fault, self.replays = fault, 0

    def record(self, work):
        def replay():
            self.replays += 1
            return self.fault(work)

        return replay


class Refusing(Recorder):
    def record(self, work):
        work()  # the worst case: it got far enough to change the state
        raise RuntimeError("operation not permitted when stream is capturing\nand advice")


def train(recorder, steps=WARM_UP + 4):
    weight, count = torch.ones(50), torch.zeros((), dtype=torch.long)

    def work(batch):
        weight.sub_(1e-3 * torch.dropout(batch, 0.2, True))
        count.add_(1)
        return weight.sum()

    run = Replayed(recorder, [weight, count]) if recorder else lambda work, batch: work(batch)
    results = []
    for step in range(steps):
        torch.manual_seed(step)
        results.append(run(work, torch.randn(50)).item())
    return results, weight.tolist(), count.item()


def other_dropout(work):
    torch.manual_seed(99)
    return work()


def test_a_faithful_graph_takes_over_and_no_step_counts_twice(caplog):
    recorder = Recorder(lambda work: work())
    assert train(recorder) == train(None)
    assert recorder.replays == 4 and not caplog.messages


@pytest.mark.parametrize(
    ("recorder", "cause"),
    [
        (Refusing(None), "RuntimeError: operation not permitted when stream is capturing)"),
        (Recorder(other_dropout), "differs from an eager step"),
        (Recorder(lambda work: 2 * work()), "differs from an eager step"),
        (Recorder(lambda work: torch.tensor(50.0)), "differs from an eager step"),
    ],
    ids=["capture", "dropout", "result", "no-update"],
)
def test_training_goes_on_eagerly(caplog, recorder, cause):
    assert train(recorder) == train(None)
    assert recorder.replays <= 1
    assert len(caplog.messages) == 1 and cause in caplog.messages[0]

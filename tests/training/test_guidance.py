"""The parts of auto, each against its formula or a slow way to the same answer."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_exact

from abg_fast import TrainConfig
from abg_fast.training import kernel_model, neighbours
from abg_fast.training.assessment import temperature_for
from abg_fast.training.guidance import Guidance
from abg_fast.training.world import World


def unit_rows(count, width=6, seed=0):
    return F.normalize(torch.randn(count, width, generator=torch.Generator().manual_seed(seed)), dim=1)


def test_the_two_losses_follow_their_formulas():
    near, votes = torch.tensor([[1, 2], [0, 3], [0, 1], [1, 2]]), torch.tensor([[0.9, 0.1], [0.2, 0.8]])
    guidance = Guidance.start(near, torch.tensor([0, 3]), votes)
    config, world = TrainConfig(neighbour_weight=2.0, pilot_weight=3.0), World(torch.device("cpu"))
    probabilities = torch.tensor([[0.7, 0.3], [0.4, 0.6], [0.9, 0.1]])
    videos, seen = torch.tensor([0, 1, 2]), torch.tensor([-1, -1, 1])
    terms = guidance.terms(probabilities.log(), videos, seen, torch.tensor(0.125), config, world, 3)
    # Video 2 has a label, so no loss; video 3 has not been predicted yet; only video 0 has a vote.
    agreements = (0.3 * 0.6 + 0.3 * 1) / 2, (0.4 * 0.7 + 0) / 2
    assert float(terms["neighbour"]) == pytest.approx(2 * 0.25 * (2 - sum(agreements)) / 3)
    assert float(terms["pilot"]) == pytest.approx(3 * 0.75 * -float(votes[0] @ probabilities[0].log()) / 3)


def test_the_last_prediction_of_a_repeated_video_is_kept():
    guidance = Guidance.start(torch.tensor([[1], [0]]), torch.zeros(0, dtype=torch.long), torch.zeros(0, 2))
    logits, videos = torch.tensor([[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]]).log(), torch.tensor([1, 0, 1])
    world = World(torch.device("cpu"))
    guidance.terms(logits, videos, torch.full((3,), -1), torch.tensor(1.0), TrainConfig(), world, 3)
    assert guidance.latest_class.tolist() == [0, 1]
    assert guidance.latest_confidence.tolist() == pytest.approx([0.6, 0.8])


def test_a_split_search_finds_most_of_the_nearest(monkeypatch):
    rows = unit_rows(1000, 4)
    exact = torch.cdist(rows, rows).argsort(1)[:, 1:4]
    assert torch.equal(neighbours.nearest(rows, 3).sort(1).values, exact.sort(1).values)
    monkeypatch.setattr(neighbours, "_EXACT", 150)
    found = neighbours.nearest(rows, 3)
    assert 0.75 < (found[:, :, None] == exact[:, None]).any(2).float().mean() < 1
    assert (found != torch.arange(1000)[:, None]).all()


def test_the_left_out_error_is_that_of_refitting():
    rows, labels = unit_rows(12), torch.arange(12) % 3
    wanted, gram, errors = F.one_hot(labels) - 1 / 3, (rows @ rows.T - 1).exp(), []
    for row in range(12):
        rest = torch.arange(12) != row
        weights = torch.linalg.solve(gram[rest][:, rest] + 0.1 * torch.eye(11), wanted[rest])
        errors.append((gram[row, rest] @ weights - wanted[row]).square().sum())
    assert kernel_model.left_out_error(rows, labels) == pytest.approx(float(sum(errors) / 12), rel=1e-4)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.floats(0.25, 0.95), st.floats(3, 100))
def test_a_temperature_gives_the_confidence_asked_for(seed, confidence, scale):
    logits = scale * unit_rows(50, 5, seed).sign().cumsum(1) + scale * unit_rows(50, 5, seed + 1) * 3
    probabilities = (logits / temperature_for(logits, confidence)).softmax(1)
    assert_exact(probabilities.amax(1).mean(), torch.tensor(confidence), 1e-3)

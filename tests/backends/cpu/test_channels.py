"""The per-channel work between the passes, against its PyTorch twin."""

import copy

import pytest
import torch
from backends.cpu.twin import TWIN, assert_close
from torch import nn

from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.edges.backends.cpu_stage import CpuStage
from abg_fast.edges.backends.operands import Weight
from abg_fast.edges.stage import MEAN, OFFSET, ROWS, Stage
from abg_fast.row_layers import Found

OURS = backend_named("cpu-fused")
each_width = pytest.mark.parametrize("channels", [16, 80])


def some_of(count):
    return torch.randperm(count)[: count * 4 // 5]


def both_stages(draw, channels, pairs):
    """With the table as a call prepares it: zeros below the parameters and any running statistics."""
    table, filled = torch.zeros(ROWS, channels), MEAN if pairs else OFFSET
    table[:filled] = torch.randn(filled, channels)
    table[MEAN + 1].abs_()
    weight, centre = draw(channels, 16), draw(channels)
    return [kind(weight, table.clone(), pairs, centre) for kind in (CpuStage, Stage)]


@each_width
@pytest.mark.parametrize("pairs", [50, None], ids=["batch", "running"])
@pytest.mark.parametrize("scored", [True, False])
def test_a_stage_forward_and_backward(draw, channels, pairs, scored):
    z, sums, results = torch.randn(50, channels) + 0.3, torch.randn(2, channels), []
    moments = torch.stack([z.sum(0), z.square().sum(0)])
    moments[:, 3] = torch.tensor([50.0, 49.0])  # rounding can leave a variance below zero
    for stage in both_stages(draw, channels, pairs):
        if pairs:
            stage.settle_on_batch(moments, pairs, 1e-2, None, "")
        else:
            stage.settle_on_running(1e-2, None)
        terms, unit = stage.backward(own := sums.clone(), "", None, scored=scored)
        assert unit is None
        results.append([stage.centre, *stage.table, *own, *terms])
    assert_close(*results, torch.float32)


@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize(
    "settings", [{}, {"momentum": None}, {"dtype": torch.float64}, {"track_running_stats": False}], ids=str
)
def test_running_statistics(kept, settings):
    norm, channels = nn.BatchNorm1d(37, **{"momentum": 0.3} | settings), some_of(37) if kept else None
    twin = copy.deepcopy(norm)
    for training in (True, True, False):
        mean, var = torch.rand(2, len(channels) if kept else 37)
        OURS.track([Found(norm.train(training), mean, var, channels)], 6)
        TWIN.track([Found(twin.train(training), mean, var, channels)], 6)
    torch.testing.assert_close(norm.state_dict(), twin.state_dict(), rtol=1e-6, atol=0)


@pytest.mark.parametrize(("height", "width"), [(1, 5), (7, 32), (9, 45), (300, 410)])
@pytest.mark.parametrize("dropped", ["neither", "rows", "columns", "both"])
def test_taking_the_kept_channels_and_putting_them_back(dtype, height, width, dropped):
    x = torch.randn(height, width)
    rows = some_of(height) if dropped in ("rows", "both") else None
    columns = some_of(width) if dropped in ("columns", "both") else None
    padded = height + 3, width + -width % 16
    taken = OURS.take(x, rows, columns, padded, dtype)
    assert taken.dtype == dtype and torch.equal(taken, TWIN.take(x, rows, columns, padded, dtype))
    back = torch.randn(padded), rows, columns, x.shape
    assert torch.equal(OURS.put_back(*back), TWIN.put_back(*back))


@pytest.mark.parametrize("kept", [[0, 16], [-1], [*range(16), 0]], ids=["beyond", "before", "too many"])
def test_a_channel_that_is_not_there_is_refused(kept):
    with pytest.raises(ValueError, match="widths of the edge network's layers do not match"):
        OURS.take(torch.randn(4, 16), None, torch.tensor(kept), (4, 16), torch.float32)


def test_statistics_wider_than_their_norm_are_refused():
    with pytest.raises(ValueError, match="widths of the edge network's layers do not match"):
        OURS.track([Found(nn.BatchNorm1d(8), *torch.rand(2, 9))], 6)


@each_width
def test_centres(draw, dtype, channels):
    """Against the twin in float64, since each form rounds at its own places."""
    source, target, affine = draw(16, 48)[::2], draw(5, 48), torch.randn(2, channels)
    w1, w2 = draw(channels, 48), draw(32, channels)
    centre, sample = OURS.first_centre(source, target, Weight(w1))
    exact_centre, exact_sample = TWIN.first_centre(source.double(), target.double(), Weight(w1.double()))
    assert_close([centre, sample.double() + centre], [exact_centre, exact_sample + exact_centre], dtype)
    exact = TWIN.second_centre(sample.double(), affine.double(), Weight(w2.double()))
    assert_close([OURS.second_centre(sample, affine, Weight(w2))], [exact], dtype)

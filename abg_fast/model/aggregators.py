"""From a video's K frames to the parts whose sum represents it (Eq. 3 to 5).

Each takes (videos, K, width) and gives (videos, parts, width).
"""

from math import comb

import torch
from torch import Tensor, nn

_TUPLES_PER_SCALE = 3


class AveragePool(nn.Module):
    """Eq. 3."""

    def forward(self, frames: Tensor) -> Tensor:
        return frames.mean(1, keepdim=True)


class Recurrent(nn.Module):
    """Eq. 4: the last state of an LSTM or a GRU."""

    def __init__(self, cell: type[nn.LSTM] | type[nn.GRU], width: int) -> None:
        super().__init__()
        self.rnn = cell(width, width, batch_first=True)
        for name, weight in self.rnn.named_parameters():
            if name.startswith("weight"):
                nn.init.kaiming_normal_(weight)

    def forward(self, frames: Tensor) -> Tensor:
        # Autocast would run cuDNN's cells in float16, unscaled, whichever type was asked for.
        with torch.autocast(frames.device.type, enabled=False):
            return self.rnn(frames.to(self.rnn.weight_ih_l0.dtype))[0][:, -1:]  # type: ignore[arg-type]


class TemporalRelations(nn.Module):
    """Eq. 5: one part for each scale from K frames down to 2, summed over a few ordered tuples."""

    tuples: Tensor

    def __init__(self, frames: int, width: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(nn.Linear(k * width, width) for k in range(frames, 1, -1))
        chosen = [spread_tuples(frames, k) for k in range(frames, 1, -1)]
        self.sizes = [len(tuples) * len(tuples[0]) for tuples in chosen]
        flat = [frame for tuples in chosen for members in tuples for frame in members]
        self.register_buffer("tuples", torch.tensor(flat), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        frames = frames.relu()
        parts = [
            scale(frames[:, members].unflatten(1, (-1, k)).flatten(2)).relu().sum(1)
            for k, scale, members in zip(
                range(frames.shape[1], 1, -1), self.scales, self.tuples.split(self.sizes), strict=True
            )
        ]
        return torch.stack(parts, 1)


def spread_tuples(frames: int, k: int) -> list[list[int]]:
    """Up to three k-tuples of frames, evenly spaced in lexicographic order, without listing them all."""
    total = comb(frames, k)
    count = min(_TUPLES_PER_SCALE, total)
    return [_tuple_at((i * total + count - 1) // count, frames, k) for i in range(count)]


def _tuple_at(rank: int, frames: int, k: int) -> list[int]:
    members: list[int] = []
    for frame in range(frames):
        if len(members) == k:
            break
        with_frame = comb(frames - frame - 1, k - len(members) - 1)
        if rank < with_frame:
            members.append(frame)
        else:
            rank -= with_frame
    return members


def make_aggregator(name: str, frames: int, width: int) -> nn.Module:
    if name == "trn":
        return TemporalRelations(frames, width)
    return AveragePool() if name == "avgpool" else Recurrent(nn.LSTM if name == "lstm" else nn.GRU, width)

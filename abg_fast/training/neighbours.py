"""Each video's nearest others, by cosine, in time that grows little faster than their number."""

import torch
from torch import Tensor

_EXACT = 4096  # rows that are searched together


def nearest(rows: Tensor, count: int) -> Tensor:
    """(rows, count) positions, nearest first; fewer columns if there are too few rows.

    A large set is halved along its widest direction until the parts can be searched exactly, so a
    row near a cut gets the nearest of its own side.
    """
    if len(rows) <= _EXACT:
        return (rows @ rows.T).fill_diagonal_(-torch.inf).topk(min(count, len(rows) - 1)).indices
    order = (rows @ main_directions(rows[:: len(rows) // _EXACT], 1)[:, 0]).argsort(stable=True)
    found = torch.empty(len(rows), count, dtype=torch.long)
    for half in order.chunk(2):
        found[half] = half[nearest(rows[half], count)]
    return found


def main_directions(rows: Tensor, count: int) -> Tensor:
    """(D, count): where the rows vary most."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return torch.pca_lowrank(rows, min(count + 8, *rows.shape))[2][:, :count]

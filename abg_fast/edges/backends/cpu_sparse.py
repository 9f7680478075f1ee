"""The first layer's sparse products on a CPU: see csrc/cpu/sparse."""

import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.edges.backends import processor
from abg_fast.edges.backends.operands import Least
from abg_fast.edges.backends.portable import floats, pair_fields

MOST_ROWS = 1024  # a side at a time in inference, where their products are outside the budget
_LEAST = Least(features=128, side=16, pairs=2048)
_TRIED = 64  # pairs, which decide the order of the sides for the weight's gradient


def pays(sources: int, targets: int, features: int, channels: int, operand: torch.dtype) -> bool:
    """Where they were measured to beat the dense ones. A list serves all the channels, a row's own product
    all its pairs, and a second layout of the weight all the pairs."""
    return (
        _LEAST.reached_by(sources, targets, features)
        and channels >= 96
        and operand == torch.float32
        and processor.instruction_set() == "avx2"
    )


def weight_grad(dz: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """dzᵀ |s - t|. Each feature is negated where that lists fewer pairs, and centred against cancellation."""
    n, m, channels = len(source), len(target), dz.shape[1]
    tried = torch.arange(_TRIED, device=dz.device)
    gaps = source[tried * n // _TRIED] - target[tried * 37 % _TRIED * m // _TRIED]
    order, centre = torch.where(gaps.sign_().sum(0) > 0, -1, 1), source.mean(0)
    a, b = (source - centre).mul_(order), (target - centre).mul_(order)

    by_pair, dw = dz.view(n, m, channels), floats(dz, a.shape[1], channels)
    torch.mm(b.T, by_pair.sum(0), out=dw).addmm_(a.T, by_pair.sum(1), alpha=-1)  # autocast leaves these alone
    fields = pair_fields(a, b) | {"target": F.pad(b.T, (0, -m % 16), value=torch.inf).contiguous()}
    processor.run("weight_grad_sparse", dz, **fields, dz=dz, rows=channels, dw=dw)
    return dw.T

"""The edge network as a module: parameters, dropout and running statistics around the op."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from abg_fast.checks import check_choice, check_count, check_dropout, check_side
from abg_fast.collectives import Share, all_sum
from abg_fast.edges.backends import Backend, choose_backend
from abg_fast.edges.budget import Plan, Shape, plan_within
from abg_fast.edges.logits_op import edge_logits
from abg_fast.edges.normalize_op import Order, normalize_edges
from abg_fast.edges.reference import reference_logits
from abg_fast.edges.schedule import Inputs
from abg_fast.errors import InputError
from abg_fast.precision import Precision, operand_type, sum_type
from abg_fast.row_layers import Pointwise, track, uses_batch_statistics


class Scores(NamedTuple):
    logits: Tensor  # (N, M), before the sigmoid
    backend: str  # the one that computed them


class EdgeNetwork(nn.Module):
    """A learned affinity between two sets, sigmoid(MLP(|source_i - target_j|)), normalised as in Eq. 1.

    Args:
        in_features: The width D of both sets.
        node_features: The hidden layers have twice this many channels, then this many.
        dropout: The share of hidden channels left out of each training step, for all pairs alike.
        normalize: "columns-first" as in the authors' code, or "rows-first" as in Eq. 1.
        backend: "auto" takes the kernels where they can run and "torch" elsewhere.
        precision: The type of the products' operands; "auto" follows PyTorch's settings.
        memory_budget: Bytes for the slabs. What does not fit is recomputed.
    """

    def __init__(
        self,
        in_features: int,
        node_features: int = 512,
        dropout: float = 0.2,
        normalize: Order = "columns-first",
        backend: Backend = "auto",
        precision: Precision = "auto",
        memory_budget: int | None = None,
    ) -> None:
        super().__init__()
        check_count("in_features", in_features)
        check_count("node_features", node_features)
        check_dropout(dropout)
        check_choice("normalize", normalize, Order)
        check_choice("backend", backend, Backend)
        check_choice("precision", precision, Precision)
        if memory_budget is not None:
            check_count("memory_budget, in bytes,", memory_budget, most=1 << 50)
        self.in_features, self.dropout, self.normalize = in_features, dropout, normalize
        self.backend, self.precision, self.memory_budget = backend, precision, memory_budget
        self.budget_share = 1.0  # lowered by an owner that has several of these alive at once
        self.linear1 = Pointwise(in_features, 2 * node_features)
        self.norm1 = nn.BatchNorm1d(2 * node_features)
        self.linear2 = Pointwise(2 * node_features, node_features)
        self.norm2 = nn.BatchNorm1d(node_features)
        self.score = Pointwise(node_features, 1, bias=True)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """The edge map (N, M) of source (N, D) and target (M, D), in float32 or wider."""
        logits, backend = self.scores(source, target)
        return normalize_edges(logits, self.normalize, backend).edges

    def logits(self, source: Tensor, target: Tensor) -> Tensor:
        """Each pair's score (N, M) before the sigmoid and the normalisation."""
        return self.scores(source, target).logits

    def scores(
        self, source: Tensor, target: Tensor, share: Share | None = None, independent: bool = False
    ) -> Scores:
        """Score this process's `share` of the source rows against all target rows.

        With `independent`, no target row affects another even by rounding: float16, whose scale
        follows the largest row, gives way to bfloat16.
        """
        check_side("source", source, (2,), self.in_features, self.linear1.weight)
        check_side("target", target, (2,), self.in_features, self.linear1.weight)
        share = share or Share.whole(source)
        norms, pairs = (self.norm1, self.norm2), share.total * target.shape[0]
        batch = [uses_batch_statistics(norm) for norm in norms]
        if pairs == 1 and any(batch):
            raise InputError("BatchNorm cannot train on one pair: give more rows, or call .eval()")
        operand = operand_type(
            self.precision, torch.promote_types(source.dtype, target.dtype), source.device.type
        )
        operand = torch.bfloat16 if independent and operand == torch.float16 else operand
        backend = choose_backend(self.backend, source.device, operand)
        if backend == "reference" and share.group:
            raise InputError('backend "reference" runs in one process only')

        kept = [self._draw_channels(norm.num_features, share.group) for norm in norms]
        inputs = Inputs(*(x.to(sum_type(operand)) for x in (source, target, *self._weights(*kept))))
        running = [_running(norm, channels, inputs.w1) for norm, channels in zip(norms, kept, strict=True)]
        eps = [norm.eps for norm in norms]
        if backend == "reference":
            logits, statistics = reference_logits(inputs, running, eps, operand)
        else:
            reread = any(batch) or (torch.is_grad_enabled() and any(x.requires_grad for x in inputs))
            budget = self.memory_budget, self.budget_share, reread
            logits, *statistics, _, _ = edge_logits(
                *inputs, *running, backend, operand, *budget, eps, pairs, share.group
            )
        for norm, found, channels in zip(norms, statistics, kept, strict=True):
            width = self._kept(norm.num_features)
            track(norm, found[0, :width], found[1, :width], pairs, channels)
        assert self.score.bias is not None
        return Scores(logits + self.score.bias.to(logits.dtype), backend)

    def plan(
        self, sources: int, targets: int, device: torch.device, operand: torch.dtype, backward: bool
    ) -> Plan:
        """How a call of this size would spend the budget, in the module's present mode."""
        widths = self._kept(self.norm1.num_features), self._kept(self.norm2.num_features)
        shape = Shape(sources, targets, self.in_features, *widths)
        backend = choose_backend(self.backend, device, operand)
        return plan_within(self.memory_budget, self.budget_share, shape, operand, backend, device, backward)

    def _kept(self, channels: int) -> int:
        return max(1, round((1 - self.dropout) * channels)) if self.training else channels

    def _draw_channels(self, channels: int, group: str) -> Tensor | None:
        """The channels that dropout keeps, or None for all. Their count is fixed, so shapes are too."""
        if self._kept(channels) == channels:
            return None
        keys = all_sum(torch.rand(channels, device=self.linear1.weight.device), group)
        return keys.argsort()[: self._kept(channels)]

    def _weights(self, kept1: Tensor | None, kept2: Tensor | None) -> list[Tensor]:
        """The weights of the kept channels. Dropout's rescaling goes into the layer that follows."""
        w2 = _take(_take(self.linear2.weight.flatten(1), 0, kept2), 1, kept1)
        w = self.score.weight.flatten()
        w = w if kept2 is None else w * (self.norm2.num_features / len(kept2))
        return [
            _take(self.linear1.weight.flatten(1), 0, kept1),
            w2 if kept1 is None else w2 * (self.norm1.num_features / len(kept1)),
            _take(torch.stack([self.norm1.weight, self.norm1.bias]), 1, kept1),
            _take(torch.stack([self.norm2.weight, self.norm2.bias, w]), 1, kept2),
        ]


def _running(norm: nn.BatchNorm1d, channels: Tensor | None, like: Tensor) -> Tensor | None:
    """The (2, H) running mean and variance, if the norm is using them."""
    if uses_batch_statistics(norm):
        return None
    assert norm.running_mean is not None and norm.running_var is not None
    return _take(torch.stack([norm.running_mean, norm.running_var]), 1, channels).to(like)


def _take(x: Tensor, dim: int, channels: Tensor | None) -> Tensor:
    return x if channels is None else x.index_select(dim, channels)

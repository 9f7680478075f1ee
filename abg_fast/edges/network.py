"""The edge network as a module: parameters, dropout and running statistics around the op."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from abg_fast.checks import check_choice, check_count, check_dropout, check_side
from abg_fast.collectives import Share, all_sum
from abg_fast.edges import children
from abg_fast.edges.arguments import Inputs, State
from abg_fast.edges.backends.catalogue import Backend, backend_named
from abg_fast.edges.backends.choice import choose_backend
from abg_fast.edges.backends.operands import Shape
from abg_fast.edges.budget import Plan, plan_within
from abg_fast.edges.custom_ops import USE_REFERENCE
from abg_fast.edges.logits_op import Settings, slabbed_logits
from abg_fast.edges.normalize_op import Order, extend_edges, normalize_edges
from abg_fast.edges.reference import called_logits, reference_logits
from abg_fast.errors import InputError
from abg_fast.padding import real_rows, restore
from abg_fast.precision import Precision, operand_type
from abg_fast.replicas import first_weight
from abg_fast.row_layers import Found, Pointwise, uses_batch_statistics
from abg_fast.sizes import parse_bytes

_LAYERS = ("linear1", "norm1", "linear2", "norm2", "score")


class Scores(NamedTuple):
    logits: Tensor  # (N, M), before the sigmoid
    backend: str  # the one that computed them


class EdgeDetails(NamedTuple):
    edges: Tensor  # (N, M)
    logits: Tensor
    rows: Tensor  # (N), the source rows' log normalisers
    columns: Tensor  # (M)


class Stored(NamedTuple):
    """One side of an earlier batch, which stands in for it when rows of the other side are scored alone."""

    nodes: Tensor
    normalizers: Tensor
    are_sources: bool


class EdgeNetwork(nn.Module):
    """A learned affinity between two sets, sigmoid(MLP(|source_i - target_j|)), normalised as in Eq. 1.

    Args:
        in_features: The width D of both sets.
        node_features: The hidden layers have twice this many channels, then this many.
        dropout: The share of hidden channels left out of each training step, for all pairs alike.
        normalize: "columns-first" as in the authors' code, or "rows-first" as in Eq. 1.
        backend: "auto" takes the kernels where they can run and "torch" elsewhere.
        precision: The type of the products' operands; "auto" follows PyTorch's settings.
        memory_budget: For the slabs, in bytes or as text such as "4GiB". What does not fit is recomputed.
    """

    def __init__(
        self,
        in_features: int,
        node_features: int = 512,
        dropout: float = 0.2,
        normalize: Order = "columns-first",
        backend: Backend = "auto",
        precision: Precision = "auto",
        memory_budget: int | str | None = None,
    ) -> None:
        super().__init__()
        check_count("in_features", in_features)
        check_count("node_features", node_features)
        check_dropout(dropout)
        check_choice("normalize", normalize, Order)
        check_choice("backend", backend, Backend)
        check_choice("precision", precision, Precision)
        if isinstance(memory_budget, str):
            memory_budget = parse_bytes(memory_budget)
        if memory_budget is not None:
            check_count("memory_budget, in bytes,", memory_budget, most=1 << 50)
        self.in_features, self.node_features = in_features, node_features
        self.dropout, self.normalize = dropout, normalize
        self.backend, self.precision, self.memory_budget = backend, precision, memory_budget
        self.budget_share = 1.0  # lowered by an owner that has several of these alive at once
        self.linear1 = Pointwise(in_features, 2 * node_features)
        self.norm1 = nn.BatchNorm1d(2 * node_features)
        self.linear2 = Pointwise(2 * node_features, node_features)
        self.norm2 = nn.BatchNorm1d(node_features)
        self.score = Pointwise(node_features, 1, bias=True)

    def forward(
        self,
        source: Tensor,
        target: Tensor,
        source_mask: Tensor | None = None,
        target_mask: Tensor | None = None,
        *,
        share: Share | None = None,
        stored: Stored | None = None,
        detailed: bool = False,
    ) -> Any:
        """The edge map (N, M) of source (N, D) and target (M, D), in float32 or wider.

        A mask is True for real rows. The others play no part, and their edges are 0.
        The keywords serve the graph layer: this process's `share` of the source rows; the `stored` side
        that `source` is, against which each target row is scored alone; and `detailed` for `EdgeDetails`.
        """
        if source_mask is not None or target_mask is not None:
            self._check(source, target)
            rows, columns = real_rows("source", source, source_mask), real_rows("target", target, target_mask)
            edges = self.forward(source[rows], target[columns])
            return restore(restore(edges, 0, rows, len(source)), 1, columns, len(target))
        logits, backend = self.scores(source, target, share, independent=stored is not None)
        if stored is not None:
            new_first = stored.are_sources == (self.normalize == "columns-first")
            return extend_edges(logits, stored.normalizers, new_first)
        found = normalize_edges(logits, self.normalize, backend, share.group if share else "", detailed)
        return EdgeDetails(found.edges, logits, found.rows, found.columns) if detailed else found.edges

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
        self._check(source, target)
        share = share or Share.whole(source)
        dtype = torch.promote_types(source.dtype, target.dtype)
        operand = operand_type(self.precision, dtype, source.device.type)
        operand = torch.bfloat16 if independent and operand == torch.float16 else operand
        backend = choose_backend(self.backend, source.device, operand)
        slabbed = backend_named(backend).slabbed
        if not slabbed and share.group:
            raise InputError(f'backend "{backend}" runs in one process only')

        layers: list[Any] = [self._modules[name] for name in _LAYERS]
        linear1, norm1, linear2, norm2, score = layers
        for name, layer in zip(_LAYERS, layers, strict=True):
            if obstacle := children.obstacle(name, layer, bool(share.group)):
                if slabbed:
                    raise InputError(
                        f"the edge kernels read their layers' weights without calling them, but {obstacle}. "
                        f"Change the weight with torch.nn.utils.parametrize, or {USE_REFERENCE}"
                    )
                mask1, mask2 = self._masks(self._draw_channels(source.device, ""))
                hidden = (linear1, norm1, mask1), (linear2, norm2, mask2)
                return Scores(called_logits(source, target, hidden, score), backend)

        norms, pairs = (norm1, norm2), share.total * target.shape[0]
        batch = [uses_batch_statistics(norm) for norm in norms]
        if pairs == 1 and any(batch):
            raise InputError("BatchNorm cannot train on one pair: give more rows, or call .eval()")
        children.refresh_weights(layers)
        kept, w2, w = self._draw_channels(source.device, share.group), linear2.weight, score.weight
        if self.training and any(norm.momentum is None for norm in norms):
            # A plain average over batches, as `update_bn` takes, needs every channel in every batch.
            (mask1, mask2), kept = self._masks(kept), [None, None]
            w2 = w2 if mask1 is None else w2 * mask1[:, None, None].to(w2.dtype)
            w = w if mask2 is None else w * mask2[:, None, None].to(w.dtype)
        x = Inputs(
            source,
            target,
            linear1.weight,
            norm1.weight,
            norm1.bias,
            w2,
            norm2.weight,
            norm2.bias,
            w,
            score.bias,
        )
        state, eps = State(kept[0], *_running(norm1), kept[1], *_running(norm2)), [norm1.eps, norm2.eps]

        if slabbed:
            reread = any(batch) or (torch.is_grad_enabled() and any(value.requires_grad for value in x))
            settings = Settings(
                backend, operand, self.memory_budget, self.budget_share, reread, pairs, share.group
            )
            logits, statistics = slabbed_logits(x, state, eps, settings)
        else:
            logits, statistics = reference_logits(x, state, eps, operand)
        if any(batch):
            found = []
            for norm, moments, channels in zip(norms, statistics, kept, strict=True):
                width = norm.num_features if channels is None else channels.shape[0]
                mean, var = moments[:, :width].unbind()
                found.append(Found(norm, mean, var, channels))
            backend_named(backend).track(found, pairs)
        return Scores(logits, backend)

    def plan(
        self, sources: int, targets: int, device: torch.device, operand: torch.dtype, backward: bool
    ) -> Plan:
        """How a call of this size would spend the budget, in the module's present mode."""
        shape = Shape(sources, targets, self.in_features, *map(self._kept, self._widths()))
        backend = backend_named(choose_backend(self.backend, device, operand))
        return plan_within(self.memory_budget, self.budget_share, shape, operand, backend, device, backward)

    def _check(self, source: Tensor, target: Tensor) -> None:
        weight = first_weight(self)
        check_side("source", source, (2,), self.in_features, weight)
        check_side("target", target, (2,), self.in_features, weight)

    def _widths(self) -> list[int]:
        return [2 * self.node_features, self.node_features]

    def _kept(self, channels: int) -> int:
        return max(1, round((1 - self.dropout) * channels)) if self.training else channels

    def _draw_channels(self, device: torch.device, group: str) -> list[Any]:
        """Each layer's channels that dropout keeps, or None for all. Their count is fixed, so shapes are."""
        widths = self._widths()
        if self._kept(widths[0]) == widths[0]:
            return [None, None]
        keys = all_sum(torch.rand(sum(widths), device=device), group).split_with_sizes(widths)
        return [
            None if self._kept(width) == width else _lowest(layer_keys, self._kept(width))
            for width, layer_keys in zip(widths, keys, strict=True)
        ]

    def _masks(self, kept: list[Tensor | None]) -> list[Tensor | None]:
        """Dropout as a factor on each channel."""
        masks: list[Tensor | None] = [None, None]
        for index, (width, channels) in enumerate(zip(self._widths(), kept, strict=True)):
            if channels is not None:
                zeros = torch.zeros(width, dtype=first_weight(self).dtype, device=channels.device)
                masks[index] = zeros.index_fill(0, channels, width / channels.shape[0])
        return masks


def _lowest(keys: Tensor, count: int) -> Tensor:
    """Their places. A CPU saves by not sorting them; a GPU would then give them in an order that varies."""
    return keys.topk(count, largest=False, sorted=False).indices if keys.is_cpu else keys.argsort()[:count]


def _running(norm: nn.BatchNorm1d) -> tuple[Tensor | None, Tensor | None]:
    """The running mean and variance, if the norm is using them."""
    return (None, None) if uses_batch_statistics(norm) else (norm.running_mean, norm.running_var)

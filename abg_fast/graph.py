"""The bipartite graph layers: Eq. 1 and 2 over frames, Eq. 6 and 7 over videos."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from abg_fast.checks import check_count, check_side
from abg_fast.collectives import Share
from abg_fast.edges.backends.catalogue import Backend
from abg_fast.edges.backends.operands import SLOPE
from abg_fast.edges.network import EdgeDetails, EdgeNetwork, Stored
from abg_fast.edges.normalize_op import Normalized, Order
from abg_fast.errors import InputError
from abg_fast.padding import real_rows, restore
from abg_fast.precision import Precision
from abg_fast.replicas import first_weight
from abg_fast.row_layers import Pointwise, batch_norm

_AUTHORS_KEY = re.compile(
    r"(node2edge|edge2node)_net(\d+)\.(?:sim_)?network\.(conv0|norm0|conv1|norm1|conv_out)\."
)
_OUR_NAMES = {"conv0": "linear1", "norm0": "norm1", "conv1": "linear2", "norm1": "norm2", "conv_out": "score"}


class GraphOutput(NamedTuple):
    """Three lists with one entry a layer."""

    edges: list[Tensor]
    sources: list[Tensor]
    targets: list[Tensor]


class Update(NamedTuple):
    """All that one layer computes."""

    inputs: tuple[Tensor, Tensor]
    logits: Tensor
    normalized: Normalized
    source: Tensor
    target: Tensor


class GraphDetails(NamedTuple):
    """`GraphOutput`, and the rest of what each layer computed."""

    edges: list[Tensor]
    sources: list[Tensor]
    targets: list[Tensor]
    updates: list[Update]


class NodeNetwork(nn.Module):
    """The node update of Eq. 2: two Linear-BatchNorm-LeakyReLU layers, then dropout."""

    def __init__(self, in_features: int, out_features: int, dropout: float) -> None:
        super().__init__()
        self.linear1 = Pointwise(in_features, 2 * out_features)
        self.norm1 = nn.BatchNorm1d(2 * out_features)
        self.linear2 = Pointwise(2 * out_features, out_features)
        self.norm2 = nn.BatchNorm1d(out_features)
        self.dropout = nn.Dropout(dropout)

    def forward(self, rows: Tensor, share: Share | None = None) -> Tensor:
        if not torch.is_autocast_enabled(rows.device.type):
            rows = rows.to(first_weight(self).dtype)
        rows = F.leaky_relu(batch_norm(self.norm1, self.linear1(rows), share), SLOPE)
        return self.dropout(F.leaky_relu(batch_norm(self.norm2, self.linear2(rows), share), SLOPE))


class GraphLayer(nn.Module):
    def __init__(self, edge: EdgeNetwork, node: NodeNetwork) -> None:
        super().__init__()
        self.edge, self.node = edge, node
        self.shared_norms = False  # whether the node network takes one set of statistics for both domains

    def forward(
        self, source: Tensor, target: Tensor, sources: Share, targets: Share, detailed: bool
    ) -> Update:
        """Unless `detailed`, the logits and normalisers are left out."""
        all_targets = targets.gather(target)
        found = self.edge(source, all_targets, share=sources, detailed=detailed)  # Eq. 1
        if not detailed:
            found = EdgeDetails(found, None, None, None)  # type: ignore[arg-type]
        edges = found.edges.to(source.dtype)
        to_source = edges @ all_targets.to(edges.dtype)  # Eq. 2
        to_target = targets.scatter_sum(edges.T @ source)
        rows = _joined(source, to_source), _joined(target, to_target)
        if self.shared_norms:
            both = replace(sources, total=sources.total + targets.total)
            nodes = self.node(torch.cat([rows[0], rows[1].to(rows[0].dtype)]), both)
            new_source, new_target = nodes.split([source.shape[0], target.shape[0]])
        else:
            new_source, new_target = self.node(rows[0], sources), self.node(rows[1], targets)
        normalized = Normalized(found.edges, found.rows, found.columns)
        return Update((source, target), found.logits, normalized, new_source, new_target)

    def extend(self, rows: Tensor, stored: Stored) -> tuple[Tensor, Tensor]:
        """The edges (stored, rows) and the update of `rows`, each on its own, from stored nodes."""
        # |s - t| is symmetric, so the stored nodes can always stand as the source.
        edges = self.edge(stored.nodes, rows, stored=stored)
        return edges, self.node(_joined(rows, edges.to(stored.nodes.dtype).T @ stored.nodes))


def _joined(rows: Tensor, messages: Tensor) -> Tensor:
    if torch.is_autocast_enabled(rows.device.type):  # whose `cat` refuses the other half type
        rows = rows.to(messages.dtype)
    return torch.cat([rows, messages.to(rows.dtype)], 1)


class FrameBipartiteGraph(nn.Module):
    """Mixes every source frame with the target frames that resemble it, and the reverse.

    A drop-in for `GraphNetwork` in the authors' code: the same arguments, results and parameter
    order, and `load_state_dict` takes their keys.

    Args:
        in_features: The width of the inputs.
        node_features: The edge network's hidden layers have twice this many channels, then this many.
        edge_features: The width of the outputs. (The two names are the authors'.)
        num_layers: How many times edges and nodes are updated.
        dropout: For the edge network's channels and the nodes' outputs.
        normalize, backend, precision: See `EdgeNetwork`.
        memory_budget: For the edge networks' slabs, shared among the layers: bytes, or text such as "4GiB".
        process_group: Makes one graph of the rows of all its processes. Each passes its own rows and
            gets them back updated, with the edges from its source rows to everyone's target rows.
    """

    def __init__(
        self,
        in_features: int = 2048,
        node_features: int = 512,
        edge_features: int = 512,
        num_layers: int = 1,
        dropout: float = 0.2,
        normalize: Order = "columns-first",
        backend: Backend = "auto",
        precision: Precision = "auto",
        memory_budget: int | str | None = None,
        process_group: "dist.ProcessGroup | None" = None,
    ) -> None:
        super().__init__()
        check_count("edge_features", edge_features)
        check_count("num_layers", num_layers, most=64)
        self.in_features, self.process_group = in_features, process_group
        self.layers: list[GraphLayer] = nn.ModuleList(  # type: ignore[assignment]
            GraphLayer(
                EdgeNetwork(width, node_features, dropout, normalize, backend, precision, memory_budget),
                NodeNetwork(2 * width, edge_features, dropout),
            )
            for width in [in_features] + [edge_features] * (num_layers - 1)
        )
        self.limit_budget(1.0)

    def limit_budget(self, share: float) -> None:
        """Let the layers together use `share` of the memory budget."""
        for layer in self.layers:
            layer.edge.budget_share = share / len(self.layers)

    def forward(
        self,
        source: Tensor | None,
        target: Tensor | None,
        source_mask: Tensor | None = None,
        target_mask: Tensor | None = None,
        *,
        shares: tuple[Share, Share] | None = None,
        stored: Sequence[Stored] | None = None,
        detailed: bool = False,
    ) -> Any:
        """Take (rows, D) or (videos, K, D). Nodes come back shaped alike; edges are (N, M) over rows.

        A mask is True for each real row or video. The others play no part in edges or statistics, and
        come back as zeros.

        The keywords serve `ABG`: this process's `shares` of the rows, if they are known; each layer's
        `stored` nodes in place of the side that is None; and `detailed` for `GraphDetails`.
        """
        if stored is not None:
            return self._extend(source if target is None else target, stored)
        weight = first_weight(self)
        for name, side in (("source", source), ("target", target)):
            check_side(name, side, (2, 3), self.in_features, weight)
        assert source is not None and target is not None
        if source_mask is not None or target_mask is not None:
            return self._without_padding(source, target, source_mask, target_mask)
        rows = source.flatten(0, -2), target.flatten(0, -2)
        updates = self._propagate(*rows, *(shares or Share.exchange(*rows, self.process_group)), detailed)
        out = GraphOutput(
            [update.normalized.edges for update in updates],
            [update.source.unflatten(0, source.shape[:-1]) for update in updates],
            [update.target.unflatten(0, target.shape[:-1]) for update in updates],
        )
        return GraphDetails(*out, updates) if detailed else out

    def _without_padding(
        self, source: Tensor, target: Tensor, source_mask: Tensor | None, target_mask: Tensor | None
    ) -> GraphOutput:
        rows, columns = real_rows("source", source, source_mask), real_rows("target", target, target_mask)
        flat_source, flat_target = source.flatten(0, -2), target.flatten(0, -2)
        out = self.forward(flat_source[rows], flat_target[columns])
        # Edges reach every process's target rows, so they need every process's mask.
        n, m = len(flat_source), len(flat_target)
        _, targets = Share.exchange(flat_source, flat_target, self.process_group)
        all_columns = targets.gather(restore(torch.ones_like(columns)[:, None], 0, columns, m)).nonzero()[
            :, 0
        ]
        return GraphOutput(
            [restore(restore(edges, 0, rows, n), 1, all_columns, targets.total) for edges in out.edges],
            [restore(nodes, 0, rows, n).unflatten(0, source.shape[:-1]) for nodes in out.sources],
            [restore(nodes, 0, columns, m).unflatten(0, target.shape[:-1]) for nodes in out.targets],
        )

    def _extend(self, rows: Any, stored: Sequence[Stored]) -> GraphOutput:
        """The stored side comes back as it went in."""
        out = GraphOutput([], [], [])
        for layer, other in zip(self.layers, stored, strict=True):
            edges, rows = layer.extend(rows, other)
            out.edges.append(edges if other.are_sources else edges.T)
            out.sources.append(other.nodes if other.are_sources else rows)
            out.targets.append(rows if other.are_sources else other.nodes)
        return out

    def _propagate(
        self, source: Tensor, target: Tensor, sources: Share, targets: Share, detailed: bool
    ) -> list[Update]:
        """Run the layers on this process's share of the (rows, D) of each side."""
        if self.training and min(sources.total, targets.total) < 2:
            raise InputError(
                f"BatchNorm needs two rows a side to train; source has {sources.total} and target "
                f"{targets.total}. Give more rows, or call .eval()"
            )
        updates = []
        for layer in self.layers:
            updates.append(layer(source, target, sources, targets, detailed))
            source, target = updates[-1].source, updates[-1].target
        return updates

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for key in [key for key in state_dict if key.startswith(prefix)]:
            if match := _AUTHORS_KEY.match(key, len(prefix)):
                network = "edge" if match[1] == "node2edge" else "node"
                ours = f"{prefix}layers.{match[2]}.{network}.{_OUR_NAMES[match[3]]}.{key[match.end() :]}"
                state_dict[ours] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class VideoBipartiteGraph(FrameBipartiteGraph):
    """The same layer over whole videos (Eq. 6 and 7), whose inputs are 512 wide in the paper."""

    def __init__(self, in_features: int = 512, *args: Any, **kwargs: Any) -> None:
        super().__init__(in_features, *args, **kwargs)

"""The model of the paper's Figure 2: input norm, frame graph, aggregator, video graph, classifier."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor, nn

from abg_fast.checks import check_count, check_side
from abg_fast.collectives import Share
from abg_fast.devices import choose_device
from abg_fast.edges.backends import Backend
from abg_fast.errors import InputError
from abg_fast.graph import FrameBipartiteGraph, NodeNetwork, VideoBipartiteGraph
from abg_fast.model import authors, prediction, storage
from abg_fast.model.aggregators import make_aggregator
from abg_fast.model.alignment import ALIGNMENTS, Alignment, head
from abg_fast.model.losses import loss_terms
from abg_fast.model.methods import RECIPES
from abg_fast.model.outputs import Encoded, Output
from abg_fast.model.settings import Architecture
from abg_fast.precision import Precision, sum_type
from abg_fast.row_layers import batch_norm

Side = Literal["source", "target"]


class ABG(nn.Module):
    """Adversarial Bipartite Graph learning, and with `method` its ablations and baselines.

    Args:
        in_features: The width of the frame features.
        num_classes: At least two.
        hierarchical: Add the video graph, which makes HABG.
        class_names: Saved with the model; the class numbers by default.
        backend, precision, memory_budget, process_group: See `FrameBipartiteGraph`.
        **architecture: The fields of `Architecture`, such as aggregator, frames and width.
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        hierarchical: bool = False,
        class_names: Sequence[str] | None = None,
        backend: Backend = "auto",
        precision: Precision = "auto",
        memory_budget: int | None = None,
        process_group: "dist.ProcessGroup | None" = None,
        **architecture: Any,
    ) -> None:
        super().__init__()
        check_count("in_features", in_features)
        check_count("num_classes", num_classes, least=2)
        if hierarchical and architecture.setdefault("method", "habg") != "habg":
            raise InputError(f'hierarchical=True is method "habg", not "{architecture["method"]}"')
        self.config = config = Architecture(**architecture)
        self.recipe = recipe = RECIPES[config.method]
        self.in_features, self.process_group = in_features, process_group
        self.class_names = tuple(map(str, range(num_classes) if class_names is None else class_names))
        if len(self.class_names) != num_classes:
            raise InputError(f"{len(self.class_names)} class names for {num_classes} classes")
        if process_group is not None and not recipe.graphs:
            raise InputError(f"{config.method} has no graph to spread over processes")
        if config.method == "adabn" and config.input_norm == "none":
            raise InputError('adabn is a per-domain input norm, so it cannot have input_norm "none"')
        self.backbone: dict[str, Any] | None = None  # how the features were extracted, if known
        self.context: list[prediction.LayerContext] | None = None

        # AdaBN has no loss on the target, which would leave a scale and shift there untrained.
        affine = config.input_norm == "affine" and config.method != "adabn"
        sides = (
            ()
            if config.input_norm == "none"
            else ("source", "target")
            if recipe.separate_norms
            else ("both",)
        )
        self.input_norms = nn.ModuleDict({side: nn.BatchNorm1d(in_features, affine=affine) for side in sides})
        width = config.width
        graph = (
            width,
            width,
            config.graph_layers,
            config.dropout,
            config.normalize,
            backend,
            precision,
            memory_budget,
        )
        self.frame_graph = FrameBipartiteGraph(in_features, *graph) if recipe.graphs else None
        self.frame_network = None if recipe.graphs else NodeNetwork(in_features, width, config.dropout)
        self.aggregator = make_aggregator(config.aggregator, config.frames, width)
        self.dropout = nn.Dropout(config.dropout)
        self.video_graph = VideoBipartiteGraph(width, *graph) if recipe.graphs == 2 else None
        self.classifier = head(width, num_classes)
        self.alignment: Alignment = ALIGNMENTS[recipe.alignment](config, num_classes)  # type: ignore[operator]
        if self.frame_graph is not None and self.video_graph is not None:
            video_share = 1 / (1 + config.frames**2)  # of all pairs
            self.frame_graph.limit_budget(1 - video_share)
            self.video_graph.limit_budget(video_share)
        self.register_load_state_dict_post_hook(_forget_context)

    def forward(self, source: Tensor, target: Tensor | None = None) -> Output:
        """Classify a batch of each domain, (videos, K, D). Without a graph, the target is optional."""
        if self.training:
            self.context = None  # it belongs to the weights it was made with
        return self.run(source, target, self.process_group)

    def run(self, source: Tensor, target: Tensor | None, group: "dist.ProcessGroup | None") -> Output:
        self._check("source", source)
        if target is None:
            if self.frame_graph is not None:
                raise InputError(f"{self.config.method} needs a target batch; use predict() for one domain")
            return Output(self.encode(source, "source"), None, [], [], None)
        self._check("target", target)
        shares = Share.exchange(source, target, group)
        sources, targets = (share.times(self.config.frames) for share in shares)
        s, t = source.flatten(0, 1), target.flatten(0, 1)
        if self.recipe.separate_norms:
            s, t = self._normalize(s, "source", sources), self._normalize(t, "target", targets)

        frame_graph, video_graph = [], []
        if self.frame_graph is not None:
            frame_graph = self.frame_graph.propagate(s, t, sources, targets)  # Eq. 1 and 2
            s, t = frame_graph[-1].source, frame_graph[-1].target
        elif self.frame_network is not None and self.recipe.separate_norms:
            s, t = self.frame_network(s), self.frame_network(t)
        elif self.frame_network is not None:
            s, t = self.frame_network(self._normalize(torch.cat([s, t]), "both")).split(
                [s.shape[0], t.shape[0]]
            )

        (*source_levels, s), (*target_levels, t) = self._pool(s), self._pool(t)  # Eq. 3 to 5
        if self.video_graph is not None:
            video_graph = self.video_graph.propagate(s, t, *shares)  # Eq. 6 and 7
            s, t = video_graph[-1].source, video_graph[-1].target
        encoded = self._classify(source_levels, s), self._classify(target_levels, t)
        return Output(*encoded, frame_graph, video_graph, None if group is None else shares)

    def encode(self, videos: Tensor, side: Side) -> Encoded:
        """Classify (videos, K, D) of one domain. The stored context stands in for the other."""
        contexts = iter(self.context or ())
        extend = partial(prediction.extend, contexts=contexts, are_targets=side == "target")
        rows = self._normalize(videos.flatten(0, 1), side if self.recipe.separate_norms else "both")
        rows = extend(self.frame_graph, rows) if self.frame_network is None else self.frame_network(rows)
        *levels, pooled = self._pool(rows)
        return self._classify(levels, extend(self.video_graph, pooled))

    loss_terms = loss_terms
    set_context = prediction.set_context
    predict = prediction.predict
    embed = prediction.embed

    def loss(self, *args: Any, **kwargs: Any) -> Tensor:
        """The sum of `loss_terms`, with the same arguments."""
        return torch.stack(list(self.loss_terms(*args, **kwargs).values())).sum()

    def save(self, path: str | PathLike[str]) -> None:
        """Write one self-contained file, `model.safetensors` if `path` is a folder."""
        storage.save(self, path)

    @classmethod
    def from_authors(cls, state_dict: Mapping[str, Any], **options: Any) -> "ABG":
        """Rebuild a model of the authors' code from its checkpoint or state dict.

        What the weights do not show is assumed to be as in their scripts, unless `options` say otherwise.
        """
        found = authors.read(state_dict)
        model = cls(**found.settings(options))
        authors.fill(model, found)
        return model

    def _check(self, name: str, videos: Tensor) -> None:
        check_side(name, videos, (3,), self.in_features, self.classifier.weight)
        if videos.shape[1] != self.config.frames:
            raise InputError(
                f"{name} has {videos.shape[1]} frames a video, "
                f"but the model was built with frames={self.config.frames}"
            )

    def _normalize(self, rows: Tensor, side: str, share: Share | None = None) -> Tensor:
        return batch_norm(self.input_norms[side], rows, share) if self.input_norms else rows  # type: ignore[arg-type]

    def _pool(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        frames = rows.unflatten(0, (-1, self.config.frames))
        parts, videos = self.alignment.attend(frames, self.aggregator)
        return frames, parts, self.dropout(videos)

    def _classify(self, levels: list[Tensor], videos: Tensor) -> Encoded:
        logits = self.classifier(videos)
        return Encoded(levels[0], levels[1], videos, logits.to(sum_type(logits.dtype)))


def _forget_context(model: ABG, _: Any) -> None:
    model.context = None


def load(path: str | PathLike[str], device: str | torch.device | None = None, **execution: Any) -> ABG:
    """Open a saved model, ready to predict, on `device` or else on a GPU if there is one.

    `execution` may set backend, precision and memory_budget.
    """
    return storage.load(path, partial(ABG, **execution)).to(choose_device(device)).eval()

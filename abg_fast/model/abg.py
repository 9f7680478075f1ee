"""The model of the paper's Figure 2: input norm, frame graph, aggregator, video graph, classifier."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor, nn

from abg_fast.checks import check_choice, check_count, check_side
from abg_fast.collectives import Share
from abg_fast.devices import choose_device
from abg_fast.domains.domain import Domain
from abg_fast.edges.backends.catalogue import Backend
from abg_fast.errors import InputError
from abg_fast.graph import FrameBipartiteGraph, GraphLayer, NodeNetwork, VideoBipartiteGraph
from abg_fast.model import authors, losses, storage
from abg_fast.model.aggregators import make_aggregator
from abg_fast.model.alignment import head
from abg_fast.model.context import LayerContext, extend, first_change, stand_ins
from abg_fast.model.methods import find_method
from abg_fast.model.outputs import Embedded, Encoded, Output
from abg_fast.model.prediction import as_domain, evaluating, in_batches
from abg_fast.model.registry import Method, method_of_saved
from abg_fast.model.settings import Architecture, LossWeights
from abg_fast.precision import Precision, sum_type
from abg_fast.replicas import first_weight
from abg_fast.row_layers import batch_norm

Side = Literal["source", "target"]
_SET_CONTEXT = "call set_context(source, target) with a training-sized batch of each domain"


class ABG(nn.Module):
    """Adversarial Bipartite Graph learning, and with `method` its ablations and baselines.

    Args:
        in_features: The width of the frame features.
        num_classes: At least two.
        hierarchical: Add the video graph, which makes HABG.
        class_names: Saved with the model; the class numbers by default.
        backend, precision, memory_budget, process_group: See `FrameBipartiteGraph`.
        **architecture: The fields of `Architecture`, such as method, aggregator, frames and width.

    Attributes:
        config: Its `Architecture`.
        temperature: Predictions are softmax(logits / temperature). It is saved with the model.
        context_is_exact: The context holds the features of real videos.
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
        memory_budget: int | str | None = None,
        process_group: "dist.ProcessGroup | None" = None,
        **architecture: Any,
    ) -> None:
        super().__init__()
        check_count("in_features", in_features)
        check_count("num_classes", num_classes, least=2)
        method = architecture.pop("method", "habg" if hierarchical else Architecture.method)
        recipe: type[Method] = method if isinstance(method, type) else find_method(method)
        if hierarchical and recipe.graphs != 2:
            raise InputError(f'hierarchical=True is method "habg", not "{recipe.name}"')
        self.config = config = Architecture(method=recipe.name, **architecture)
        self.recipe, self.in_features, self.process_group = recipe, int(in_features), process_group
        self.class_names = tuple(map(str, range(num_classes) if class_names is None else class_names))
        if len(self.class_names) != num_classes:
            raise InputError(f"{len(self.class_names)} class names for {num_classes} classes")
        if process_group is not None and not recipe.graphs:
            raise InputError(f"{config.method} has no graph to spread over processes")
        self.separate_norms = recipe.separate_norms and not config.shared_norm
        self.temperature = 1.0
        self.backbone: dict[str, Any] | None = None  # how the features were extracted, if known
        self.context: list[LayerContext] | None = None
        self.context_is_exact = False
        self._context_made_with: dict[str, Tensor] = {}

        # AdaBN has no loss on the target, which would leave a scale and shift there untrained.
        affine = config.input_norm == "affine" and config.method != "adabn"
        sides = ("source", "target") if self.separate_norms else ("both",)
        self.input_norms = nn.ModuleDict()
        if config.input_norm != "none":
            self.input_norms.update({side: nn.BatchNorm1d(in_features, affine=affine) for side in sides})
        width = config.width
        graph: dict[str, Any] = {
            "node_features": width,
            "edge_features": width,
            "num_layers": config.graph_layers,
            "dropout": config.dropout,
            "normalize": config.normalize,
            "backend": backend,
            "precision": precision,
            "memory_budget": memory_budget,
        }
        self.frame_graph = FrameBipartiteGraph(in_features, **graph) if recipe.graphs else None
        self.frame_network = None if recipe.graphs else NodeNetwork(in_features, width, config.dropout)
        self.aggregator = make_aggregator(config.aggregator, config.frames, width)
        self.dropout = nn.Dropout(config.dropout)
        self.video_graph = VideoBipartiteGraph(width, **graph) if recipe.graphs == 2 else None
        self.classifier = head(width, num_classes)
        self.alignment: Method = recipe(config, num_classes)
        if self.frame_graph is not None and self.video_graph is not None:
            video_share = 1 / (1 + config.frames**2)  # of all pairs
            self.frame_graph.limit_budget(1 - video_share)
            self.video_graph.limit_budget(video_share)
        for module in self.modules():
            if isinstance(module, GraphLayer):
                module.shared_norms = not self.separate_norms
        self._layout = storage.layout(self.state_dict())

    def forward(self, source: Tensor | Sequence[Tensor], target: Tensor | None = None) -> Output:
        """Classify a batch of each domain, (videos, K, D). Without a graph, the target is optional.

        The two may come as one pair, for callers that pass a single input, such as `update_bn`.
        """
        if target is None and isinstance(source, tuple | list) and len(source) == 2:
            source, target = source
        return self._run(source, target, self.process_group)  # type: ignore[arg-type]

    def _run(self, source: Tensor, target: Tensor | None, group: "dist.ProcessGroup | None") -> Output:
        source = self._checked("source", source)
        if target is None:
            if self.frame_graph is not None:
                raise InputError(
                    f"{self.config.method} needs a target batch. Use predict() for one domain; "
                    "for update_bn, let the loader give ((source, target), labels)"
                )
            return Output(self.encode(source, "source"), None, [], [], None)
        target = self._checked("target", target)
        shares = Share.exchange(source, target, group)
        sources, targets = (share.times(self.config.frames) for share in shares)
        s, t = source.flatten(0, 1), target.flatten(0, 1)
        if self.separate_norms:
            s, t = self._normalize(s, "source", sources), self._normalize(t, "target", targets)
        else:
            both = replace(sources, total=sources.total + targets.total)
            s, t = self._normalize(torch.cat([s, t]), "both", both).split([s.shape[0], t.shape[0]])

        frame_graph, video_graph = [], []
        if self.frame_graph is not None:
            found = self.frame_graph(s, t, shares=(sources, targets), detailed=True)  # Eq. 1 and 2
            s, t, frame_graph = found.sources[-1], found.targets[-1], found.updates
        elif self.frame_network is not None and self.separate_norms:
            s, t = self.frame_network(s), self.frame_network(t)
        elif self.frame_network is not None:
            s, t = self.frame_network(torch.cat([s, t])).split([s.shape[0], t.shape[0]])

        (*source_levels, s), (*target_levels, t) = self._pool(s), self._pool(t)  # Eq. 3 to 5
        if self.video_graph is not None:
            found = self.video_graph(s, t, shares=shares, detailed=True)  # Eq. 6 and 7
            s, t, video_graph = found.sources[-1], found.targets[-1], found.updates
        encoded = self._classify(source_levels, s), self._classify(target_levels, t)
        return Output(*encoded, frame_graph, video_graph, None if group is None else shares)

    def encode(self, videos: Tensor, side: Side) -> Encoded:
        """Classify (videos, K, D) of one domain. The context stands in for the other.

        Unlike `predict`, it keeps gradients and the module's mode, and does not call `check_ready`.
        """
        context, layers = self._existing_context(), self.config.graph_layers
        rows = self._normalize(videos.flatten(0, 1), side)
        if self.frame_graph is not None:
            rows = extend(self.frame_graph, rows, context[:layers], side == "target")
        elif self.frame_network is not None:
            rows = self.frame_network(rows)
        *levels, pooled = self._pool(rows)
        if self.video_graph is not None:
            pooled = extend(self.video_graph, pooled, context[layers:], side == "target")
        return self._classify(levels, pooled)

    def loss_terms(
        self,
        out: Output,
        source_labels: Tensor,
        target_labels: Tensor | None = None,
        weights: LossWeights | None = None,
        class_weights: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """The weighted terms of the model's method, by name. Their sum is the loss.

        Args:
            out: What the model returned for this batch.
            source_labels: (source videos), from 0.
            target_labels: (target videos), -1 where unknown. None trains without supervision.
            class_weights: (classes), for the source's cross-entropy.
        """
        weights = weights or LossWeights()
        return losses.loss_terms(self.alignment, out, source_labels, target_labels, weights, class_weights)

    def loss(
        self,
        out: Output,
        source_labels: Tensor,
        target_labels: Tensor | None = None,
        weights: LossWeights | None = None,
        class_weights: Tensor | None = None,
    ) -> Tensor:
        """The sum of `loss_terms`."""
        terms = self.loss_terms(out, source_labels, target_labels, weights, class_weights)
        return torch.stack(list(terms.values())).sum()

    def set_context(self, source: Any, target: Any, *, exact: bool = False) -> Output:
        """Make the context that `predict` scores against. Call it once the weights are final.

        Args:
            source, target: A training-sized batch of each domain, in any form that `predict` takes.
            exact: Keep these videos' own features, so that `predict` reproduces this batch. By default
                noise with each domain's mean and deviation stands in, and no video can be read back.

        Returns:
            The batch's own output.
        """
        source = self._frames(as_domain(source, "source", self.in_features))
        target = self._frames(as_domain(target, "target", self.in_features))
        with evaluating(self):
            out = kept = self._run(source, target, None)
            if self.recipe.graphs and not exact:
                generator = torch.Generator().manual_seed(0)
                source = stand_ins(source, self._input_norm("source"), generator)
                target = stand_ins(target, self._input_norm("target"), generator)
                kept = self._run(source, target, None)
        layers = [
            LayerContext(*update.inputs, update.normalized.rows, update.normalized.columns)
            for update in kept.frame_graph + kept.video_graph
        ]
        self._keep_context(layers, exact)
        return out

    def predict(self, features: Any, side: Side = "target", batch_size: int = 256) -> Tensor:
        """Class probabilities (videos, classes), on the CPU.

        Args:
            features: (videos, T, D), a list of (T, D), or a `Domain`. The centre frames of K equal
                segments are used.
            side: The domain that the videos come from.
            batch_size: Videos scored at once. It does not change the result.
        """
        return torch.cat([batch.probabilities for batch in self.stream(features, side, batch_size)])

    def embed(
        self, features: Any, side: Side = "target", batch_size: int = 256, progress: bool = False
    ) -> Embedded:
        """The probabilities of `predict`, and the embeddings that the classifier took."""
        probabilities, embeddings = zip(*self.stream(features, side, batch_size, progress), strict=True)
        return Embedded(torch.cat(probabilities), torch.cat(embeddings))

    def stream(
        self, features: Any, side: Side = "target", batch_size: int = 256, progress: bool = False
    ) -> Iterator[Embedded]:
        """The results of `embed` a batch at a time, in input order, so that they need not fit in memory."""
        check_choice("side", side, Side)
        check_count("batch_size", batch_size)
        domain = as_domain(features, "features", self.in_features)
        self.check_ready(side)

        def embed(videos: slice) -> Embedded:
            with evaluating(self):
                out = self.encode(self._frames(domain, videos), side)
            probabilities = (out.logits / self.temperature).softmax(1)
            return Embedded(probabilities.cpu(), out.videos.to("cpu", probabilities.dtype))

        yield from in_batches(domain, embed, batch_size, progress)

    def check_ready(self, side: Side = "target") -> None:
        """Raise unless the context and the statistics of `side` belong to the present weights."""
        if self._existing_context():
            changed = first_change(self._context_made_with, self._context_depends_on())
            if changed:
                raise InputError(f"{changed} has changed since the context was made: {_SET_CONTEXT}")
        if _has_seen_data(self._input_norm("source")) and not _has_seen_data(self._input_norm(side)):
            raise InputError(
                "the target's input norm has no statistics: run target batches through the model in "
                "training mode. For update_bn, let the loader give ((source, target), labels)"
            )

    def save(self, path: str | PathLike[str]) -> None:
        """Write one self-contained file, `model.safetensors` if `path` is a folder."""
        weights = self.state_dict()
        storage.check_layout(weights, self._layout)
        self.check_ready("source")
        saved = storage.Saved(
            weights=weights,
            context=self._existing_context(),
            context_is_exact=self.context_is_exact,
            in_features=self.in_features,
            class_names=self.class_names,
            architecture=self.config,
            outline=self.recipe.outline(),
            backbone=self.backbone,
            temperature=float(self.temperature),
        )
        storage.write(storage.model_path(path), saved)

    @classmethod
    def from_authors(
        cls, state_dict: Mapping[str, Any], use_attn: authors.Attention | None = None, **options: Any
    ) -> "ABG":
        """Rebuild a model of the authors' code from its checkpoint or state dict.

        What the weights do not show is assumed to be as in their scripts, unless `options` say otherwise.
        `use_attn` is their option of that name, "none" or "TransAttn", which is asked for if in doubt.
        """
        found = authors.read(state_dict, use_attn)
        model = cls(**found.settings(options))
        authors.fill(model, found)
        return model

    @property
    def _weight(self) -> Tensor:
        """One that has the model's type and device."""
        return first_weight(self.classifier)

    def _checked(self, name: str, videos: Tensor) -> Tensor:
        check_side(name, videos, (3,), self.in_features, self._weight)
        if videos.shape[1] != self.config.frames:
            raise InputError(
                f"{name} has {videos.shape[1]} frames a video, "
                f"but the model was built with frames={self.config.frames}"
            )
        # Autocast cannot mix the two half types.
        return videos.to(self._weight.dtype) if torch.is_autocast_enabled(videos.device.type) else videos

    def _frames(self, domain: Domain, videos: slice = slice(None)) -> Tensor:
        return domain.centres(videos, self.config.frames).to(self._weight)

    def _existing_context(self) -> list[LayerContext]:
        if self.context is None and self.recipe.graphs:
            raise InputError(f"the model has no context: {_SET_CONTEXT}")
        return self.context or []

    def _context_depends_on(self) -> dict[str, Tensor]:
        parts = ["input_norms", "frame_graph"]
        if self.video_graph is not None:
            parts += ["aggregator", "alignment", "video_graph"]
        return {name: value for name, value in self.state_dict().items() if name.split(".")[0] in parts}

    def _keep_context(self, layers: list[LayerContext], exact: bool) -> None:
        self.context, self.context_is_exact = layers, exact and bool(layers)
        # Copies, since version counters miss edits through `.data`.
        self._context_made_with = {name: value.clone() for name, value in self._context_depends_on().items()}

    def _input_norm(self, side: str) -> nn.Module | None:
        return self.input_norms[side if self.separate_norms else "both"] if self.input_norms else None

    def _normalize(self, rows: Tensor, side: str, share: Share | None = None) -> Tensor:
        norm = self._input_norm(side)
        return rows if norm is None else batch_norm(norm, rows, share)  # type: ignore[arg-type]

    def _pool(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The frames by video, the aggregator's parts, and one vector a video."""
        frames = rows.unflatten(0, (-1, self.config.frames))
        parts, videos = self.alignment.attend(frames, self.aggregator)
        return frames, parts, self.dropout(videos)

    def _classify(self, levels: list[Tensor], videos: Tensor) -> Encoded:
        logits = self.classifier(videos)
        return Encoded(levels[0], levels[1], videos, logits.to(sum_type(logits.dtype)))


def _has_seen_data(norm: nn.Module | None) -> bool:
    mean = getattr(norm, "running_mean", None)
    return mean is not None and bool(mean.any() or norm.num_batches_tracked)  # type: ignore[union-attr]


def load(path: str | PathLike[str], device: str | torch.device | None = None, **execution: Any) -> ABG:
    """Open a saved model, ready to predict, on `device` or else on a GPU if there is one.

    `execution` may set backend, precision and memory_budget. No code is run or imported from the file.
    """
    file = storage.model_path(path)
    saved = storage.read(file)
    options = asdict(saved.architecture) | execution
    name = saved.architecture.method
    options["method"] = authors.IMPORTED_METHODS.get(name) or method_of_saved(name, saved.outline)
    with torch.random.fork_rng(devices=[]):
        model = ABG(saved.in_features, len(saved.class_names), class_names=saved.class_names, **options)
    device = choose_device(device)
    model.to(device, saved.weights["classifier.weight"].dtype)
    storage.fill(model, saved, file, own_method=bool(model.recipe.code_digest()))
    layers = [LayerContext(*(x.to(device) for x in layer)) for layer in saved.context]
    model._keep_context(layers, saved.context_is_exact)
    model.backbone, model.temperature = saved.backbone, saved.temperature
    return model.eval()

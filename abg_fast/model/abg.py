"""The model of the paper's Figure 2: input norm, frame graph, aggregator, video graph, classifier."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor, nn
from tqdm import tqdm

from abg_fast.checks import check_choice, check_count, check_side
from abg_fast.collectives import Share
from abg_fast.devices import choose_device
from abg_fast.domains.domain import Domain
from abg_fast.edges.backends import Backend
from abg_fast.errors import InputError
from abg_fast.graph import FrameBipartiteGraph, GraphLayer, NodeNetwork, VideoBipartiteGraph
from abg_fast.model import authors, losses, storage
from abg_fast.model.aggregators import make_aggregator
from abg_fast.model.alignment import head
from abg_fast.model.methods import find_method
from abg_fast.model.outputs import Encoded, Output
from abg_fast.model.prediction import Embedded, LayerContext, evaluating, extend
from abg_fast.model.settings import Architecture, LossWeights
from abg_fast.precision import Precision, sum_type
from abg_fast.row_layers import batch_norm
from abg_fast.tensor_files import under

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
        memory_budget: int | str | None = None,
        process_group: "dist.ProcessGroup | None" = None,
        **architecture: Any,
    ) -> None:
        super().__init__()
        check_count("in_features", in_features)
        check_count("num_classes", num_classes, least=2)
        if hierarchical and architecture.setdefault("method", "habg") != "habg":
            raise InputError(f'hierarchical=True is method "habg", not "{architecture["method"]}"')
        self.config = config = Architecture(**architecture)
        self.recipe = recipe = find_method(config.method)
        self.in_features, self.process_group = in_features, process_group
        self.class_names = tuple(map(str, range(num_classes) if class_names is None else class_names))
        if len(self.class_names) != num_classes:
            raise InputError(f"{len(self.class_names)} class names for {num_classes} classes")
        if process_group is not None and not recipe.graphs:
            raise InputError(f"{config.method} has no graph to spread over processes")
        if config.method == "adabn" and (config.input_norm == "none" or config.shared_norm):
            raise InputError('adabn is a per-domain input norm: leave out input_norm "none" and shared_norm')
        self.separate_norms = recipe.separate_norms and not config.shared_norm
        self.temperature = 1.0  # predictions are softmax(logits / temperature)
        self.backbone: dict[str, Any] | None = None  # how the features were extracted, if known
        self.context: list[LayerContext] | None = None

        # AdaBN has no loss on the target, which would leave a scale and shift there untrained.
        affine = config.input_norm == "affine" and config.method != "adabn"
        sides = ("source", "target") if self.separate_norms else ("both",)
        self.input_norms = nn.ModuleDict()
        if config.input_norm != "none":
            self.input_norms.update({side: nn.BatchNorm1d(in_features, affine=affine) for side in sides})
        width = config.width
        graph: tuple[Any, ...] = (width, width, config.graph_layers, config.dropout, config.normalize)
        graph += (backend, precision, memory_budget)
        self.frame_graph = FrameBipartiteGraph(in_features, *graph) if recipe.graphs else None
        self.frame_network = None if recipe.graphs else NodeNetwork(in_features, width, config.dropout)
        self.aggregator = make_aggregator(config.aggregator, config.frames, width)
        self.dropout = nn.Dropout(config.dropout)
        self.video_graph = VideoBipartiteGraph(width, *graph) if recipe.graphs == 2 else None
        self.classifier = head(width, num_classes)
        self.alignment = recipe(config, num_classes)
        if self.frame_graph is not None and self.video_graph is not None:
            video_share = 1 / (1 + config.frames**2)  # of all pairs
            self.frame_graph.limit_budget(1 - video_share)
            self.video_graph.limit_budget(video_share)
        for module in self.modules():
            if isinstance(module, GraphLayer):
                module.shared_norms = not self.separate_norms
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
        if self.separate_norms:
            s, t = self._normalize(s, "source", sources), self._normalize(t, "target", targets)
        else:
            both = replace(sources, total=sources.total + targets.total)
            s, t = self._normalize(torch.cat([s, t]), "both", both).split([s.shape[0], t.shape[0]])

        frame_graph, video_graph = [], []
        if self.frame_graph is not None:
            frame_graph = self.frame_graph.propagate(s, t, sources, targets)  # Eq. 1 and 2
            s, t = frame_graph[-1].source, frame_graph[-1].target
        elif self.frame_network is not None and self.separate_norms:
            s, t = self.frame_network(s), self.frame_network(t)
        elif self.frame_network is not None:
            s, t = self.frame_network(torch.cat([s, t])).split([s.shape[0], t.shape[0]])

        (*source_levels, s), (*target_levels, t) = self._pool(s), self._pool(t)  # Eq. 3 to 5
        if self.video_graph is not None:
            video_graph = self.video_graph.propagate(s, t, *shares)  # Eq. 6 and 7
            s, t = video_graph[-1].source, video_graph[-1].target
        encoded = self._classify(source_levels, s), self._classify(target_levels, t)
        return Output(*encoded, frame_graph, video_graph, None if group is None else shares)

    def encode(self, videos: Tensor, side: Side) -> Encoded:
        """Classify (videos, K, D) of one domain. The stored context stands in for the other."""
        context, layers = self.context or [], self.config.graph_layers
        rows = self._normalize(videos.flatten(0, 1), side if self.separate_norms else "both")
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

    def set_context(self, source: Any, target: Any) -> Output:
        """Keep a training-sized batch of each domain, (videos, T, D), for `predict` to score against.

        Call it after training. Returns the batch's own output.
        """
        source = self._frames(self._domain(source, "source"), slice(None))
        target = self._frames(self._domain(target, "target"), slice(None))
        with evaluating(self):
            out = self.run(source, target, None)
        self.context = [
            LayerContext(*update.inputs, update.normalized.rows, update.normalized.columns)
            for update in out.frame_graph + out.video_graph
        ]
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
        domain, weight = self._domain(features, "features"), self.classifier.weight
        self.context = [LayerContext(*(x.to(weight) for x in layer)) for layer in self._require_context()]
        hidden = None if progress else True
        with tqdm(total=len(domain), desc="predict", unit="video", delay=2, disable=hidden) as bar:
            for first in range(0, len(domain), batch_size):
                with evaluating(self):
                    out = self.encode(self._frames(domain, slice(first, first + batch_size)), side)
                probabilities = (out.logits / self.temperature).softmax(1).cpu()
                if bad := (~probabilities.isfinite().all(1)).nonzero().flatten().tolist():
                    raise InputError(
                        f"{domain.origin}: video {domain.ids[first + bad[0]]} has no finite prediction; "
                        "its features are far outside the range that the model was trained on"
                    )
                bar.update(len(probabilities))
                yield Embedded(probabilities, out.videos.cpu())

    def save(self, path: str | PathLike[str]) -> None:
        """Write one self-contained file, `model.safetensors` if `path` is a folder."""
        header = {
            "in_features": self.in_features,
            "class_names": self.class_names,
            "architecture": asdict(self.config),
            "backbone": self.backbone,
            "temperature": float(self.temperature),
        }
        storage.write(storage.model_path(path), self.state_dict(), self._require_context(), header)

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

    def _domain(self, features: Any, name: str) -> Domain:
        domain = features if isinstance(features, Domain) else Domain.from_arrays(features, origin=name)
        if domain.width != self.in_features:
            raise InputError(
                f"{domain.origin} has width {domain.width}, but the model takes {self.in_features}"
            )
        return domain

    def _frames(self, domain: Domain, videos: slice) -> Tensor:
        return domain.centres(videos, self.config.frames).to(self.classifier.weight)

    def _require_context(self) -> list[LayerContext]:
        if self.context is None and self.recipe.graphs:
            raise InputError(
                "the model has no context for its present weights: call set_context(source, target) "
                "with a training-sized batch of each domain"
            )
        return self.context or []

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
    file = storage.model_path(path)
    tensors, header = storage.read(file)
    names, weights = header["class_names"], under("weights", tensors)
    with torch.random.fork_rng(devices=[]):
        model = ABG(
            header["in_features"], len(names), class_names=names, **header["architecture"], **execution
        )
    try:
        model.to(weights["classifier.weight"].dtype).load_state_dict(weights)
        model.context = [
            LayerContext(*(tensors[f"context/{index}/{name}"] for name in LayerContext._fields))
            for index in range(model.recipe.graphs * model.config.graph_layers)
        ]
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{file} does not hold the tensors that its header describes: {error}") from error
    model.backbone, model.temperature = header["backbone"], header.get("temperature", 1.0)
    return model.to(choose_device(device)).eval()

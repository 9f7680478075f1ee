"""Prediction in which a video's result does not depend on its batch.

In a graph, videos of one domain meet only through the normalisers of the other domain's nodes. So a
model keeps one batch of nodes and normalisers for each layer, and scores new videos against those.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from abg_fast.checks import check_count
from abg_fast.domains.domain import Domain
from abg_fast.errors import InputError
from abg_fast.graph import FrameBipartiteGraph
from abg_fast.model.outputs import Output

if TYPE_CHECKING:
    from abg_fast.model.abg import ABG, Side


class LayerContext(NamedTuple):
    source: Tensor  # the layer's inputs
    target: Tensor
    rows: Tensor  # their log normalisers
    columns: Tensor


class Embedded(NamedTuple):
    probabilities: Tensor  # (videos, classes)
    embeddings: Tensor  # (videos, width), the classifier's input


@contextmanager
def _evaluating(model: "ABG") -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad(), torch.autocast(model.classifier.weight.device.type, enabled=False):
            yield
    finally:
        for module, training in modes:
            module.training = training


def _as_domain(model: "ABG", features: Any, name: str) -> Domain:
    domain = features if isinstance(features, Domain) else Domain.from_arrays(features, origin=name)
    if domain.width != model.in_features:
        raise InputError(f"{domain.origin} has width {domain.width}, but the model takes {model.in_features}")
    return domain


def _frames(model: "ABG", domain: Domain, videos: slice) -> Tensor:
    return domain.centres(videos, model.config.frames).to(model.classifier.weight)


def set_context(model: "ABG", source: Any, target: Any) -> Output:
    """Keep a training-sized batch of each domain, (videos, T, D), for `predict` to score against.

    Call it after training. Returns the batch's own output.
    """
    batches = [
        _frames(model, _as_domain(model, *side), slice(None))
        for side in ((source, "source"), (target, "target"))
    ]
    with _evaluating(model):
        out = model.run(batches[0], batches[1], None)
    model.context = [
        LayerContext(*update.inputs, update.normalized.rows, update.normalized.columns)
        for update in out.frame_graph + out.video_graph
    ]
    return out


def require_context(model: "ABG") -> list[LayerContext]:
    if model.context is None and model.recipe.graphs:
        raise InputError(
            "the model has no context for its present weights: call set_context(source, target) "
            "with a training-sized batch of each domain"
        )
    return model.context or []


def extend(
    graph: FrameBipartiteGraph | None, rows: Tensor, contexts: Iterator[LayerContext], are_targets: bool
) -> Tensor:
    for layer in () if graph is None else graph.layers:
        context = next(contexts)
        others = (context.source, context.rows) if are_targets else (context.target, context.columns)
        rows = layer.extend(rows, *others, are_targets)
    return rows


def embed(
    model: "ABG", features: Any, side: "Side" = "target", batch_size: int = 256, progress: bool = False
) -> Embedded:
    """Probabilities and embeddings, on the CPU, of videos from the domain `side`.

    `features` is (videos, T, D), a list of (T, D), or a `Domain`. The centre frames of K equal
    segments are used.
    """
    if side not in ("source", "target"):
        raise InputError(f"side is {side!r}; choose from source, target")
    check_count("batch_size", batch_size)
    domain, weight = _as_domain(model, features, "features"), model.classifier.weight
    model.context = [LayerContext(*(x.to(weight) for x in layer)) for layer in require_context(model)]
    results = []
    with (
        _evaluating(model),
        tqdm(
            total=len(domain), desc="predict", unit="video", delay=2, disable=None if progress else True
        ) as bar,
    ):
        for first in range(0, len(domain), batch_size):
            out = model.encode(_frames(model, domain, slice(first, first + batch_size)), side)
            results.append((out.logits.softmax(1), out.videos))
            bar.update(len(out.logits))
    probabilities, embeddings = (torch.cat(parts).cpu() for parts in zip(*results, strict=True))
    if bad := (~probabilities.isfinite().all(1)).nonzero().flatten().tolist():
        raise InputError(
            f"{domain.origin}: video {domain.ids[bad[0]]} has no finite prediction ({len(bad)} in all); "
            "its features are far outside the range that the model was trained on"
        )
    return Embedded(probabilities, embeddings)


def predict(model: "ABG", features: Any, side: "Side" = "target", batch_size: int = 256) -> Tensor:
    """Class probabilities (videos, classes). The arguments are those of `embed`."""
    return embed(model, features, side, batch_size).probabilities

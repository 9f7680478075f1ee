"""The training objective, Eq. 8 to 13. No term waits for the device, whatever the labels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.collectives import Share, all_sum
from abg_fast.errors import InputError
from abg_fast.graph import Update
from abg_fast.model.alignment import entropy
from abg_fast.model.outputs import Output
from abg_fast.model.registry import Method
from abg_fast.model.settings import LossWeights

_CONFUSION_TEMPERATURE = 2.5


def loss_terms(
    method: Method,
    out: Output,
    source_labels: Tensor,
    target_labels: Tensor | None,
    weights: LossWeights,
    class_weights: Tensor | None,
) -> dict[str, Tensor]:
    source, target, own_labels = out.source, out.target, source_labels
    sources = Share.whole(source_labels)
    if out.shares is not None and target is not None:
        # Videos are few and narrow, so every process computes their losses on the whole batch.
        sources, targets = out.shares
        source, target = (
            side._replace(videos=share.gather(side.videos), logits=share.gather(side.logits))
            for side, share in ((source, sources), (target, targets))
        )
        source_labels = sources.gather(source_labels[:, None])[:, 0]
        target_labels = None if target_labels is None else targets.gather(target_labels[:, None])[:, 0]
    class_weights = None if class_weights is None else class_weights.to(source.logits)
    terms = {"source": F.cross_entropy(source.logits, source_labels, class_weights)}  # Eq. 8
    if target is None or not method.sees_target:
        return terms

    unlabelled = (
        torch.ones_like(target.logits[:, 0])
        if target_labels is None
        else (target_labels < 0).to(target.logits)
    )
    if weights.target_loss == "confusion":
        terms["confusion"] = weights.confusion_weight * class_confusion(target.logits, unlabelled)
    elif method.entropy:
        terms["entropy"] = weights.entropy_weight * _mean_where(entropy(target.logits), unlabelled)  # Eq. 9
    if (between := method(source, target, source_labels, weights)) is not None:
        weight = method.default_weight if weights.domain_weight is None else weights.domain_weight
        terms["domain"] = weight * between  # Eq. 10
    graphs = {"frame": out.frame_graph, "video": out.video_graph}
    last_layers = {level: updates[-1] for level, updates in graphs.items() if updates}
    if target_labels is not None:
        each = F.cross_entropy(target.logits, target_labels, ignore_index=-1, reduction="none")
        terms["target"] = _mean_where(each, 1 - unlabelled)  # Eq. 11
        same = own_labels[:, None] == target_labels
        for level, update in last_layers.items():
            weight = weights.edge_weight * (weights.frame_edge_weight if level == "frame" else 1)
            terms[f"{level}_edges"] = weight * _mean_over_pairs(
                edge_loss(update, same), 1 - unlabelled, sources
            )
    if weights.pseudo_edge_weight:
        guess = target.logits.detach().softmax(1).T[own_labels]
        for level, update in last_layers.items():
            loss = _mean_over_pairs(pseudo_edge_loss(update, guess), unlabelled, sources)
            terms[f"{level}_pseudo_edges"] = weights.pseudo_edge_weight * loss
    for name, term in method.extra_terms(source, target, source_labels, weights).items():
        if name in terms:
            raise InputError(f'the loss of {method.name} already has a term "{name}": choose another name')
        terms[name] = term
    if bad := [name for name, term in terms.items() if not isinstance(term, Tensor) or term.ndim]:
        raise InputError(
            f'the term "{bad[0]}" of {method.name} must be a tensor of one number, such as a mean'
        )
    return terms


def edge_loss(update: Update, same: Tensor) -> Tensor:
    """Eq. 12: the binary cross-entropy of the edges against "same class", for each pair of videos."""
    edges = by_video(update.normalized.edges, *same.shape)
    likelihood = torch.where(same[:, None, :, None], edges, 1 - edges)
    return -likelihood.clamp_min(1e-12).log().mean((1, 3))


def pseudo_edge_loss(update: Update, guess: Tensor) -> Tensor:
    """The same on the affinities before normalisation, against the chance `guess` of the same class."""
    logits = by_video(update.logits, *guess.shape)
    return -F.logsigmoid(logits).mean((1, 3)) + (1 - guess) * logits.mean((1, 3))


def class_confusion(logits: Tensor, included: Tensor) -> Tensor:
    """Minimum class confusion (Jin et al., 2020): how much classes share videos, sure ones counting more."""
    logits = logits / _CONFUSION_TEMPERATURE
    certainty = (1 + (-entropy(logits.detach())).exp()) * included
    with torch.autocast(logits.device.type, enabled=False):
        probabilities = logits.softmax(1)
        shared = (probabilities * certainty[:, None]).T @ probabilities
    totals = shared.sum(1)
    return ((totals - shared.diagonal()) / totals.clamp_min(1e-12)).mean()


def by_video(pairs: Tensor, sources: int, targets: int) -> Tensor:
    """(N, M) over frames as (source videos, K, target videos, K)."""
    return pairs.unflatten(1, (targets, -1)).unflatten(0, (sources, -1))


def _mean_where(values: Tensor, included: Tensor) -> Tensor:
    """Zero when nothing is included."""
    return (values * included).sum() / included.sum().clamp_min(1)


def _mean_over_pairs(values: Tensor, columns: Tensor, sources: Share) -> Tensor:
    return _mean_where(all_sum(values.sum(0), sources.group) / sources.total, columns)

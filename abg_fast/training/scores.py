"""From a stream of probabilities to one class a video, and from those to accuracies."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from abg_fast.model.outputs import Embedded

PREDICTION_COLUMNS = ("id", "label", "confidence")


class Decisions(NamedTuple):
    classes: np.ndarray  # (videos,)
    confidences: np.ndarray

    def rows(self, ids: Sequence[str], class_names: Sequence[str]) -> Iterator[Sequence[object]]:
        """The table of predictions, with its heading."""
        yield PREDICTION_COLUMNS
        for video, label, confidence in zip(ids, self.classes, self.confidences, strict=True):
            yield video, class_names[label], round(float(confidence), 6)


def decide(batches: Iterable[Embedded], videos: int) -> Decisions:
    """Keep each video's likeliest class, so that memory does not grow as videos x classes."""
    decisions, first = Decisions(np.empty(videos, np.int64), np.empty(videos)), 0
    for batch in batches:
        confidences, classes = batch.probabilities.max(1)
        rows = slice(first, first + len(classes))
        decisions.classes[rows], decisions.confidences[rows] = classes.numpy(), confidences.numpy()
        first = rows.stop
    return decisions


def score(
    predicted: np.ndarray, labels: np.ndarray | None, class_names: Sequence[str]
) -> dict[str, Any] | None:
    """Accuracies in percent over the videos that have labels; None if none has."""
    if labels is None or not (known := labels >= 0).any():
        return None
    labels = labels[known]
    right = predicted[known] == labels
    videos, hits = np.bincount(labels), np.bincount(labels, right)
    present = np.flatnonzero(videos).tolist()
    per_class = {class_names[label]: 100 * float(hits[label] / videos[label]) for label in present}
    return {
        "accuracy": 100 * float(right.mean()),
        "mean_class_accuracy": float(np.mean(list(per_class.values()))),
        "videos": len(labels),
        "per_class": per_class,
    }

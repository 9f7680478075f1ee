"""What a trained model leaves behind: its context, predictions, scores and the report's data."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from abg_fast.data import Domain
from abg_fast.files import write_csv
from abg_fast.model import storage
from abg_fast.model.abg import ABG
from abg_fast.model.losses import by_video
from abg_fast.tensor_files import DamagedFile, Format
from abg_fast.training.config import TrainConfig
from abg_fast.training.run_folder import REBUILD, RunFolder, read_json, write_json
from abg_fast.training.task import CONTEXT, Task, labels_of

log = logging.getLogger("abg_fast")

ANALYSIS = Format("analysis", 2, REBUILD)
PREDICTION_COLUMNS = ("id", "label", "confidence")
_PLOTTED_VIDEOS = 500  # of each domain
_MAPPED_VIDEOS = 256


def score(
    probabilities: Tensor, labels: np.ndarray | None, class_names: Sequence[str]
) -> dict[str, Any] | None:
    """Accuracies in percent over the videos that have labels; None if none has."""
    if labels is None or not (known := labels >= 0).any():
        return None
    labels = labels[known]
    right = probabilities.argmax(1).numpy()[known] == labels
    per_class = {
        class_names[label]: 100 * float(right[labels == label].mean()) for label in np.unique(labels)
    }
    return {
        "accuracy": 100 * float(right.mean()),
        "mean_class_accuracy": float(np.mean(list(per_class.values()))),
        "videos": len(labels),
        "per_class": per_class,
    }


def prediction_rows(
    ids: Sequence[str], probabilities: Tensor, class_names: Sequence[str]
) -> list[Sequence[object]]:
    confidences, labels = (x.tolist() for x in probabilities.max(1))
    rows = zip(ids, (class_names[label] for label in labels), (round(x, 6) for x in confidences), strict=True)
    return [PREDICTION_COLUMNS, *rows]


def draw_videos(domain: Domain, count: int, seed: int) -> np.ndarray:
    """A seeded draw that does not look at labels."""
    return np.random.default_rng([seed, CONTEXT]).permutation(len(domain))[:count]


def finish(
    model: ABG,
    task: Task,
    config: TrainConfig,
    context_size: int,
    folder: RunFolder,
    progress: bool,
    choices: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Write the results of the trained model, unless the folder has them all. Returns the summary.

    `choices` holds the `settings` that were chosen from the data, and the `reasons`.
    """
    measured_on = task.scoring_fingerprint()
    summary = _earlier_summary(folder)
    if summary.pop("measured_on", None) != measured_on:
        summary = _write_results(model, task, config, context_size, folder, progress)
        summary |= {"choices": choices} if choices else {}
        write_json(folder.summary, summary | {"measured_on": measured_on})
    return summary


def _earlier_summary(folder: RunFolder) -> dict[str, Any]:
    """Empty unless the run was finished, and what it wrote is still there and whole."""
    if not folder.summary.exists():
        return {}
    try:
        storage.FORMAT.read(folder.model)
        ANALYSIS.read(folder.analysis)
        folder.predictions.stat()
        return read_json(folder.summary)
    except (DamagedFile, FileNotFoundError) as error:
        log.warning("Rebuilding the results from the checkpoint, because of this: %s", error)
        return {}


def _write_results(
    model: ABG, task: Task, config: TrainConfig, context_size: int, folder: RunFolder, progress: bool
) -> dict[str, Any]:
    """Save the model first, so that nothing that follows can lose it. Returns the summary."""
    analysis: dict[str, Any] = {}
    if model.recipe.graphs:
        sources, targets = (
            draw_videos(side, context_size, config.seed) for side in (task.source, task.target)
        )
        batches = task.source.centres(sources, config.frames), task.target.centres(targets, config.frames)
        edges = model.set_context(*batches).frame_graph[-1].normalized.edges
        edges = by_video(edges, len(sources), len(targets)).mean((1, 3))
        analysis["edges"] = edges[:_MAPPED_VIDEOS, :_MAPPED_VIDEOS] * len(targets) * config.frames
        analysis["edge_rows"] = labels_of(task.source)[sources[:_MAPPED_VIDEOS]]
        analysis["edge_columns"] = targets[:_MAPPED_VIDEOS]
    model.save(folder.model)

    names = task.class_names
    target = model.embed(task.target, progress=progress)
    write_csv(folder.predictions, prediction_rows(task.target.ids, target.probabilities, names))
    summary = {
        "method": config.method,
        "steps": config.steps,
        "target": score(target.probabilities, task.hidden, names),
    }
    scored = target.probabilities, task.hidden
    if task.test is not None:
        tested = model.embed(task.test, progress=progress).probabilities, labels_of(task.test)
        summary["test"] = score(*tested, names)
        if summary["test"] is not None:
            scored = tested

    sources, targets = (
        draw_videos(side, _PLOTTED_VIDEOS, config.seed) for side in (task.source, task.target)
    )
    analysis |= {
        "scored_predictions": scored[0].argmax(1),
        "scored_labels": scored[1],
        "target_predictions": target.probabilities.argmax(1),
        "target_labels": labels_of(task.target),
        "source_points": model.embed(task.source.centres(sources, config.frames), "source").embeddings,
        "source_point_labels": labels_of(task.source)[sources],
        "target_points": target.embeddings[targets],
        "target_point_videos": targets,
    }
    ANALYSIS.write(
        folder.analysis, {key: torch.as_tensor(x) for key, x in analysis.items()}, {"class_names": names}
    )
    return summary

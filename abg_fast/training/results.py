"""What a trained model leaves behind: its context, predictions, scores and the report's data."""

import logging
from typing import Any

import torch

from abg_fast.errors import InputError
from abg_fast.files import write_csv
from abg_fast.model import storage
from abg_fast.model.abg import ABG, load
from abg_fast.model.losses import by_video
from abg_fast.tensor_files import DamagedFile, Format, checksum_of, under
from abg_fast.training.assessment import assess
from abg_fast.training.config import Settled
from abg_fast.training.run_folder import REBUILD, RunFolder, read_json, write_json
from abg_fast.training.scores import decide, score
from abg_fast.training.task import Task, labels_of

log = logging.getLogger("abg_fast")

ANALYSIS = Format("analysis", 2, REBUILD)
_PLOTTED_VIDEOS = 500  # of each domain
_MAPPED_VIDEOS = 256


def finish(
    model: ABG,
    task: Task,
    config: Settled,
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
    if summary.get("measured_on") != measured_on:
        summary = _write_results(model, task, config, context_size, folder, progress)
        summary |= {"choices": choices} if choices else {}
        folder.report.unlink(missing_ok=True)  # it shows the earlier results
        write_json(folder.summary, summary | {"measured_on": measured_on, "weights": _saved_weights(folder)})
    return {key: value for key, value in summary.items() if key not in ("measured_on", "weights")}


def _saved_weights(folder: RunFolder) -> str:
    """A digest of the folder's model, which a new context leaves the same."""
    tensors, _ = storage.FORMAT.read(folder.model)
    return checksum_of(under("weights", tensors), {})


def _earlier_summary(folder: RunFolder) -> dict[str, Any]:
    """Empty unless the run was finished, and what it wrote is still there and whole."""
    if not folder.summary.exists():
        return {}
    try:
        summary, weights = read_json(folder.summary), _saved_weights(folder)
        if summary.get("weights", weights) != weights:
            raise InputError(
                f"{folder.model} is not the model that this run trained: move it elsewhere and repeat the "
                "command, which rebuilds the run's own"
            )
        ANALYSIS.read(folder.analysis)
        folder.predictions.stat()
        return summary
    except (DamagedFile, FileNotFoundError) as error:
        log.warning("Rebuilding the results from the checkpoint, because of this: %s", error)
        return {}


def _write_results(
    model: ABG, task: Task, config: Settled, context_size: int, folder: RunFolder, progress: bool
) -> dict[str, Any]:
    """The model is saved as soon as it is whole, so that nothing that follows can lose it."""
    analysis = _set_context(model, task, config, context_size) if model.recipe.graphs else {}
    if saved := _finished_model(model, folder, config):
        model = saved
    judged = assess(model, task, calibrate=not saved)
    if not saved:
        model.save(folder.model)

    names = task.class_names
    target = decide(model.stream(task.target, progress=progress), len(task.target))
    write_csv(folder.predictions, target.rows(task.target.ids, names))
    scored = target.classes, task.hidden
    summary = {"method": config.method, "steps": config.steps, "target": score(*scored, names)} | judged
    if task.test is not None:
        test = decide(model.stream(task.test, progress=progress), len(task.test))
        summary["test"] = score(test.classes, task.test.labels, names)
        if summary["test"] is not None:
            scored = test.classes, labels_of(task.test)

    sources, targets = (task.draw(side, _PLOTTED_VIDEOS, config.seed) for side in ("source", "target"))
    analysis |= {
        "scored_predictions": scored[0],
        "scored_labels": scored[1],
        "target_predictions": target.classes,
        "target_labels": labels_of(task.target),
        "source_points": model.embed(task.source.centres(sources, config.frames), "source").embeddings,
        "source_point_labels": labels_of(task.source)[sources],
        "target_points": model.embed(task.target.centres(targets, config.frames)).embeddings,
        "target_point_videos": targets,
    }
    tensors = {key: torch.as_tensor(x) for key, x in analysis.items()}
    ANALYSIS.write(folder.analysis, tensors, {"class_names": names})
    return summary


def _set_context(model: ABG, task: Task, config: Settled, size: int) -> dict[str, Any]:
    """Returns the report's map of that batch's edges."""
    sources, targets = (task.draw(side, size, config.seed) for side in ("labelled", "target"))
    batches = task.source.centres(sources, config.frames), task.target.centres(targets, config.frames)
    edges = model.set_context(*batches).frame_graph[-1].normalized.edges
    edges = by_video(edges, len(sources), len(targets)).mean((1, 3))
    return {
        "edges": edges[:_MAPPED_VIDEOS, :_MAPPED_VIDEOS] * len(targets) * config.frames,
        "edge_rows": labels_of(task.source)[sources[:_MAPPED_VIDEOS]],
        "edge_columns": targets[:_MAPPED_VIDEOS],
    }


def _finished_model(trained: ABG, folder: RunFolder, config: Settled) -> ABG | None:
    """The folder's model, if it is whole and has these weights: measuring it again must not change it."""
    try:
        saved = load(folder.model, trained.classifier.weight.device, **config.model_options())
    except InputError:
        return None
    same = all(map(torch.equal, saved.parameters(), trained.parameters()))
    return saved if same else None

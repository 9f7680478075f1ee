"""A run from beginning to end: data, model, steps, results."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from abg_fast.data.inputs import Data, read_all
from abg_fast.errors import InputError, import_extra
from abg_fast.model.abg import ABG, load
from abg_fast.model.settings import Architecture
from abg_fast.training import checkpoints, memory
from abg_fast.training.config import TrainConfig
from abg_fast.training.loop import run_steps
from abg_fast.training.results import finish
from abg_fast.training.run_folder import RunFolder, read_json, write_json
from abg_fast.training.step import Step, uses_bfloat16
from abg_fast.training.task import Task
from abg_fast.training.world import World, joined

log = logging.getLogger("abg_fast")


class Result(NamedTuple):
    model: ABG
    summary: dict[str, Any]  # as in summary.json; empty in every process but the leader

    @property
    def accuracy(self) -> float | None:
        """On the test set, or else on the target videos whose labels stayed hidden."""
        scores = self.summary.get("test") or self.summary.get("target")
        return scores["accuracy"] if scores else None


def train(
    source: Data,
    target: Data,
    out: str | PathLike[str],
    config: TrainConfig | None = None,
    *,
    test: Data | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> Result:
    """Train on a labelled source and a target, and write the run to the folder `out`.

    `options` are fields of `TrainConfig`, and override `config`. Under torchrun, call it in every process.
    """
    config, folder = replace(config or TrainConfig(), **options), RunFolder(Path(out))
    if config.tensorboard:
        import_extra("tensorboard", "tensorboard")
    with joined(config.device) as world, ExitStack() as stack:
        cuda = world.device.type == "cuda"
        stack.enter_context(torch.random.fork_rng(devices=[world.device] if cuda else []))
        if cuda:
            stack.enter_context(torch.cuda.device(world.device))
        if world.leads:
            folder.check(resume, overwrite)
        source, target, test = read_all([source, target, test])
        task = Task.prepare(source, target, test, config)  # type: ignore[arg-type]
        for line in task.remarks(config):
            log.info(line)
        config = task.fit(config)
        model = build_model(task, config, world)
        _check_batch(model, task, config, world)

        start, momenta = 0, dict[str, Tensor]()
        if world.leads:
            processes = 1 if config.global_graph else world.size
            settings = {"options": config.identity() | {"processes": processes}, "data": task.fingerprint()}
            settings["inputs"] = {"source": task.source.origin, "target": task.target.origin}
            folder.begin(settings, resume, overwrite)
            start, momenta = checkpoints.restore(folder.checkpoints, model)
        weights = (
            torch.tensor(task.class_weights()).to(model.classifier.weight) if config.balance_classes else None
        )
        step = Step(model, config, world, weights)
        step.restore(momenta)
        if (start := world.largest(start)) != config.steps:
            run_steps(step, task, folder, start, progress and world.leads)
        del step  # with its CUDA graph's memory, before prediction needs some

    model.eval().zero_grad()
    if not world.leads:
        return Result(model, {})
    summary = read_json(folder.summary) if folder.summary.exists() and folder.model.exists() else {}
    measured_on = task.scoring_fingerprint()
    if summary.pop("measured_on", None) != measured_on:
        context_size = config.batch_size if config.global_graph else -(-config.batch_size // world.size)
        summary = finish(model, task, config, context_size, folder, progress)
        write_json(folder.summary, summary | {"measured_on": measured_on})
    return Result(load(folder.model, world.device, **config.model_options()), summary)


def build_model(task: Task, config: TrainConfig, world: World) -> ABG:
    torch.default_generator.manual_seed(config.seed)
    group = dist.group.WORLD if config.global_graph and world.control is not None else None
    options = config.part(Architecture) | config.model_options()
    model = ABG(
        task.source.width, len(task.class_names), class_names=task.class_names, process_group=group, **options
    )
    backbone = task.source.backbone or task.target.backbone
    model.backbone = backbone.to_dict() if backbone else None
    return model.to(world.device, torch.float64 if config.precision == "float64" else torch.float32)


def _check_batch(model: ABG, task: Task, config: TrainConfig, world: World) -> None:
    sides = (task.labelled, task.target) if model.recipe.sees_target else (task.labelled,)
    videos = [min(config.batch_size, len(side)) for side in sides]
    least = 1 if config.global_graph else 2
    if min(videos) < least * world.size:
        raise InputError(
            f"a batch of {min(videos)} videos cannot give each of {world.size} processes {least}"
        )
    sources, targets = (
        -(-videos[0] // world.size),
        -(-videos[-1] // (1 if config.global_graph else world.size)),
    )
    for line in memory.check_memory(
        model, memory.Batch(sources, targets), max(videos), uses_bfloat16(config, world.device)
    ):
        log.info(line)

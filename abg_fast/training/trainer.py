"""A run from beginning to end: data, model, steps, results."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from abg_fast.data import ReadOptions
from abg_fast.data.inputs import Data
from abg_fast.errors import InputError, import_extra
from abg_fast.model.abg import ABG, load
from abg_fast.model.settings import Architecture
from abg_fast.model.storage import model_path
from abg_fast.sizes import ceil_div
from abg_fast.training import checkpoints, memory, warm_start
from abg_fast.training.config import AUTO, Settled, TrainConfig
from abg_fast.training.guidance import Guidance
from abg_fast.training.loop import run_steps
from abg_fast.training.planning import Plan, make_plan, sizes
from abg_fast.training.preparation import input_files, predates_auto, prepare, read_as_begun
from abg_fast.training.results import finish
from abg_fast.training.run_folder import RunFolder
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
    source: Data | Sequence[Data] | None,
    target: Data,
    out: str | PathLike[str],
    config: TrainConfig | None = None,
    *,
    test: Data | None = None,
    init_from: str | PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> Result:
    """Train on a labelled source and a target, and write the run to the folder `out`.

    Several sources are pooled by class name. With `init_from`, a saved model or its run, training starts
    from those weights, and the source may be None. `options` are fields of `TrainConfig`, and override
    `config`. Under torchrun, call it in every process.
    """
    config, folder = replace(config or TrainConfig(), **options), RunFolder(Path(out))
    sources = [] if source is None else list(source) if isinstance(source, list | tuple) else [source]
    if config.tensorboard:
        import_extra("tensorboard", "tensorboard")
    with ExitStack() as held:  # the folder, until the results are in it
        with joined(config.device) as world, ExitStack() as stack:
            cuda = world.device.type == "cuda"
            stack.enter_context(torch.random.fork_rng(devices=[world.device] if cuda else []))
            if cuda:
                stack.enter_context(torch.cuda.device(world.device))
            if world.leads:
                inputs = input_files([*sources, target, test], ReadOptions(), init_from)
                folder = held.enter_context(folder.writing(resume, overwrite, inputs))
            earlier = _leaders(world, folder.recorded() if resume and world.leads else None)
            if earlier and config.method == AUTO and earlier["options"].get("method") == "abg":
                log.info("This run was begun with --method abg, and goes on with it.")
                config = replace(config, method="abg")
            task, config, saved = prepare(
                sources, target, test, config, init_from, read_as_begun(ReadOptions(), earlier)
            )
            for line in task.remarks(config):
                log.info(line)
            for line in task.warnings():
                log.warning(line)

            plan, guidance = _leaders(
                world, _plan(task, config, world, folder, earlier) if world.leads else None
            )
            for line in plan.reasons:
                log.info("auto: %s", line)
            task, settled = replace(task, mix=plan.mix), task.fit(config.settled(**plan.settings))
            record = _record(task, settled, world, plan, init_from) if world.leads else {}
            if predates_auto(earlier) and settled.precision == "auto" and not cuda:
                settled = replace(settled, precision="float32")
            if saved:  # whatever the length of these videos
                settled = replace(settled, frames=saved.config.frames)
            model = build_model(task, settled, world)
            if saved:
                warm_start.take_weights(model, saved)
                model.backbone = model.backbone or saved.backbone
            room = _check_batch(model, task, settled, world)
            if world.leads:
                folder.begin(record, resume, sampled=task.sampled_fingerprint)
            _optimise(model, task, settled, world, folder, guidance, progress and world.leads, room)

        model.eval().zero_grad()
        if not world.leads:
            return Result(model, {})
        context_size = (
            settled.batch_size if settled.global_graph else ceil_div(settled.batch_size, world.size)
        )
        choices = {"settings": plan.settings, "reasons": plan.reasons} if plan.reasons else None
        summary = finish(model, task, settled, context_size, folder, progress, choices)
        return Result(load(folder.model, world.device, **settled.model_options()), summary)


def _leaders(world: World, value: Any) -> Any:
    """The leader's value, in every process."""
    values = [value]
    if world.control is not None:
        dist.broadcast_object_list(values, 0, world.control)
    return values[0]


def _plan(
    task: Task, config: TrainConfig, world: World, folder: RunFolder, earlier: dict[str, Any] | None
) -> tuple[Plan, Guidance | None]:
    """A resumed run holds to its recorded plan, and has its guidance in its checkpoints."""
    if config.method != AUTO:
        return Plan(), None
    recorded = Plan.read(earlier.get("plan", {}), len(task.class_names), folder.settings) if earlier else None
    if recorded:
        recorded.settings = sizes(task, config, world.device, world.size) | recorded.settings
    if recorded and checkpoints.saved(folder.checkpoints):
        return recorded, None
    plan, guidance = make_plan(task, config, world.device, world.size)
    return recorded or plan, guidance


def _record(
    task: Task, config: Settled, world: World, plan: Plan, init_from: str | PathLike[str] | None
) -> dict[str, Any]:
    """What run.json holds."""
    options = config.identity() | {"processes": 1 if config.global_graph else world.size}
    if code := config.recipe.code_digest():
        options["method_code"] = code
    data, inputs = task.fingerprint(), {"source": task.source.origin, "target": task.target.origin}
    if init_from is not None:
        data["init_from"] = hashlib.sha256(model_path(init_from).read_bytes()).hexdigest()
        inputs["init_from"] = str(init_from)
    return {"options": options, "data": data, "inputs": inputs, "plan": asdict(plan)}


def _optimise(
    model: ABG,
    task: Task,
    config: Settled,
    world: World,
    folder: RunFolder,
    guidance: Guidance | None,
    progress: bool,
    room: int,
) -> None:
    """From the last checkpoint on. The step, and its CUDA graph's memory, are gone on return."""
    start, momenta, kept = checkpoints.restore(folder.checkpoints, model) if world.leads else (0, {}, {})
    start, kept = _leaders(world, (start, kept))
    guidance = Guidance(**kept) if kept else guidance
    weighted = config.balance_classes and task.mix is None
    weights = torch.tensor(task.class_weights()).to(model.classifier.weight) if weighted else None
    step = Step(model, config, world, weights, guidance, task.batch_videos("target", config))
    step.restore(momenta)
    if start != config.steps:
        run_steps(step, task, folder, start, progress, room)


def build_model(task: Task, config: Settled, world: World) -> ABG:
    config = config.settled()
    torch.default_generator.manual_seed(config.seed)
    group = dist.group.WORLD if config.global_graph and world.control is not None else None
    options: dict[str, Any] = config.part(Architecture) | config.model_options() | {"method": config.recipe}
    model = ABG(
        task.source.width, len(task.class_names), class_names=task.class_names, process_group=group, **options
    )
    backbone = task.source.backbone or task.target.backbone
    model.backbone = backbone.to_dict() if backbone else None
    return model.to(world.device, torch.float64 if config.precision == "float64" else torch.float32)


def _check_batch(model: ABG, task: Task, config: Settled, world: World) -> int:
    """Refuse a batch that cannot run. Returns the bytes that the data may take on the device."""
    videos = [task.batch_videos(side, config) for side in task.trained_on(model.recipe.sees_target)]
    least = 1 if config.global_graph else 2
    if min(videos) < least * world.size:
        raise InputError(
            f"a batch of {min(videos)} videos cannot give each of {world.size} processes {least}"
        )
    sharing_targets = 1 if config.global_graph else world.size
    batch = memory.Batch(ceil_div(videos[0], world.size), ceil_div(videos[-1], sharing_targets))
    bfloat16 = uses_bfloat16(config, world.device)
    for line in memory.check_memory(model, batch, max(videos), bfloat16):
        log.info(line)
    return memory.room_for_data(model, batch, bfloat16)

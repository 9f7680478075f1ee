"""The training loop."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from tqdm import tqdm

from ..data import Backbone, BatchStream, Domain, ReadOptions, read_domains
from ..errors import InputError, import_extra
from ..model.abg import ABG, load
from ..model.config import Architecture
from . import checkpoints, memory
from .config import TrainConfig
from .folder import RunFolder, read_json, write_json
from .metrics import Metrics
from .results import finish
from .step import Step, uses_bfloat16
from .task import SOURCE_BATCHES, TARGET_BATCHES, Task
from .world import World, joined

log = logging.getLogger("abg_fast")

Data = Domain | str | PathLike[str]


class Result(NamedTuple):
    model: ABG
    summary: dict[str, Any]  # as in summary.json; empty in every process but the leader

    @property
    def accuracy(self) -> float | None:
        """On the test set, or else on the target videos whose labels stayed hidden."""
        scores = self.summary.get("test") or self.summary.get("target")
        return scores["accuracy"] if scores else None


def read_all(
    inputs: list[Data | None], options: ReadOptions | None = None, like: Backbone | None = None
) -> list[Any]:
    """Domains for the paths among `inputs`, all checked before any is used."""
    paths = [Path(data) for data in inputs if data is not None and not isinstance(data, Domain)]
    found = iter(read_domains(paths, options or ReadOptions(), like) if paths else ())
    domains = [data if data is None or isinstance(data, Domain) else next(found) for data in inputs]
    for domain, data in zip(domains, inputs, strict=True):
        for line in domain.skipped if domain is not None and domain is not data else ():
            log.warning("Left out %s", line)
    return domains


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
            _loop(step, task, folder, start, progress and world.leads)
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


def batches(
    task: Task, config: TrainConfig, world: World, with_target: bool, start: int
) -> Iterator[list[Tensor]]:
    """This process's share of each step's batch, in the order that `Step` takes."""
    sides = [(task.labelled, SOURCE_BATCHES, [task.labelled.labels])]
    sides += [(task.target, TARGET_BATCHES, [task.seen, task.hidden])] if with_target else []
    with ExitStack() as stack:
        streams = []
        for domain, purpose, columns in sides:
            share = world.share(min(config.batch_size, len(domain)))
            stream = BatchStream(
                domain, config.batch_size, config.frames, (config.seed, purpose), world.device, start, share
            )
            labels = [torch.tensor(column, device=world.device) for column in columns]
            streams.append((stack.enter_context(closing(stream)), labels))
        while True:
            drawn = [(next(stream), labels) for stream, labels in streams]
            yield [x for batch, labels in drawn for x in (batch.features, *(y[batch.videos] for y in labels))]


def _loop(step: Step, task: Task, folder: RunFolder, start: int, progress: bool) -> None:
    config, world = step.config, step.world
    steps = config.steps or 0
    log_every = min(max(steps // 20, 1), 10)
    saved_at = time.monotonic()
    with (
        closing(batches(task, config, world, step.model.recipe.sees_target, start)) as stream,  # type: ignore[type-var]
        closing(Metrics(folder if world.leads else None, start, config.tensorboard)) as metrics,
        tqdm(total=steps, initial=start, desc=config.method, unit="step", disable=not progress) as bar,
        _stop_requests() as asked,
    ):
        for done, batch in zip(range(start + 1, steps + 1), stream, strict=False):
            rate = config.rate(done - 1, steps)
            with _restarting_statistics(step.model) if done == 1 else nullcontext():
                metrics.add(step(done, rate, *batch))
            bar.update()
            stop = world.largest(asked.is_set())
            due = stop or done == steps or time.monotonic() - saved_at >= config.checkpoint_seconds
            if due or done % log_every == 0:
                bar.set_postfix(loss=metrics.flush(done, step.names, rate)["loss"], refresh=False)
            if due:
                if world.leads:
                    checkpoints.save(folder.checkpoints, done, step.model, step.momenta)
                saved_at = time.monotonic()
            if stop:
                world.largest(0)  # nobody leaves before the checkpoint is whole
                raise KeyboardInterrupt(
                    f"Stopped after step {done}, with a checkpoint. Add --resume to go on."
                )


@contextmanager
def _restarting_statistics(model: nn.Module) -> Iterator[None]:
    """Let a batch replace BatchNorm's running statistics outright.

    They start at mean 0 and variance 1, and a short run would end with enough of that left to swamp
    the variance of small features.
    """
    momenta = {norm: norm.momentum for norm in model.modules() if isinstance(norm, nn.BatchNorm1d)}
    for norm in momenta:
        norm.momentum = 1.0
    yield
    for norm, momentum in momenta.items():
        norm.momentum = momentum


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a request, so that a step is never left half done."""
    asked = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: asked.set()) for number in signals}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

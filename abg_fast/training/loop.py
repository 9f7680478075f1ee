"""The training loop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from abg_fast.data import BatchStream
from abg_fast.training import checkpoints
from abg_fast.training.config import Settled
from abg_fast.training.metrics import Metrics
from abg_fast.training.run_folder import RunFolder
from abg_fast.training.step import Step
from abg_fast.training.task import SOURCE_BATCHES, TARGET_BATCHES, Task, labels_of
from abg_fast.training.world import World


def batches(
    task: Task, config: Settled, world: World, with_target: bool, start: int, room: int = 0
) -> Iterator[list[Tensor]]:
    """This process's share of each step's batch, in the order that `Step` takes.

    The domains stay on the device if they fit in `room` bytes.
    """
    sides = task.trained_on(with_target)
    purposes = {"labelled": SOURCE_BATCHES, "target": TARGET_BATCHES}
    columns = {
        "labelled": [labels_of(task.labelled)],
        "target": [task.seen, task.hidden, np.arange(len(task.target))],
    }
    with ExitStack() as stack:
        streams = []
        for side in sides:
            domain = getattr(task, side)
            stream = BatchStream(
                domain,
                config.batch_size,
                config.frames,
                (config.seed, purposes[side]),
                world.device,
                start,
                world.share(task.batch_videos(side, config)),
                resident=domain.frames.nbytes <= room // len(sides),
                among=task.tame[side],
                chances=task.chances(side),
            )
            labels = [torch.tensor(column, device=world.device) for column in columns[side]]
            streams.append((stack.enter_context(closing(stream)), labels))
        while True:
            drawn = [(next(stream), labels) for stream, labels in streams]
            yield [x for batch, labels in drawn for x in (batch.features, *(y[batch.videos] for y in labels))]


def run_steps(step: Step, task: Task, folder: RunFolder, start: int, progress: bool, room: int) -> None:
    config, world = step.config, step.world
    steps = config.steps or 0
    log_every = min(max(steps // 20, 1), 10)
    guidance = step.guidance.tensors() if step.guidance else None
    saved_at = time.monotonic()
    with (
        closing(batches(task, config, world, step.model.recipe.sees_target, start, room)) as stream,  # type: ignore[type-var]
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
                    checkpoints.save(folder.checkpoints, done, step.model, step.momenta, guidance)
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

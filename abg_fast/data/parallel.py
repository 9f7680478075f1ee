"""Reading many videos at once, in order and in bounded memory."""

import multiprocessing
import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from abg_fast.data.items import Item, Kind
from abg_fast.data.progress import shown
from abg_fast.domains.problems import cause
from abg_fast.errors import InputError

MAX_DEFAULT_WORKERS = 16
ITEMS_PER_WORKER = 8  # fewer do not repay starting a worker
Result = np.ndarray | str


def read_each(
    read: Callable[[Item], np.ndarray], items: Sequence[Item], workers: int | None, doing: str
) -> Iterator[Result]:
    """Yield what `read` gives for each item, or a line that says why it failed. Shows progress."""
    if workers is None:
        workers = _default_workers(len(items) // ITEMS_PER_WORKER)
    attempt = partial(_attempt, read)
    if workers and any(item.kind is Kind.VECTORS for item in items):
        results = _in_processes(attempt, items, workers)
    else:
        results = in_threads(attempt, items, workers)
    yield from shown(results, doing, len(items))


def read_groups[Made](
    read: Callable[[list[Item]], Sequence[Made | InputError]],
    groups: Sequence[list[Item]],
    workers: int | None,
    doing: str,
) -> Iterator[tuple[Item, Made | str]]:
    """As `read_each`, for slow work that items share. `read` gives each item's result or error."""

    def attempt(group: list[Item]) -> list[tuple[Item, Made | str]]:
        try:
            pairs = zip(group, read(group), strict=True)
        except (InputError, OSError) as error:
            return [(item, _failure(item, error)) for item in group]
        return [
            (item, _failure(item, made) if isinstance(made, InputError) else made) for item, made in pairs
        ]

    results = in_threads(attempt, groups, _default_workers(len(groups)) if workers is None else workers)
    with closing(results):
        yield from shown(chain.from_iterable(results), doing, sum(map(len, groups)))


def in_threads[Given, Made](
    work: Callable[[Given], Made], given: Iterable[Given], workers: int
) -> Generator[Made, None, None]:
    """`map`, a few steps ahead.

    FFmpeg and Pillow release the interpreter's lock, and FFmpeg's scaler hangs in a forked process.
    """
    if workers == 0:
        yield from map(work, given)
        return
    threads = ThreadPoolExecutor(workers, thread_name_prefix="abg-read")
    try:
        ahead: deque[Future[Made]] = deque()
        for one in given:
            ahead.append(threads.submit(work, one))
            if len(ahead) > 2 * workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for a long video


def _failure(item: Item, error: Exception) -> str:
    return f"{item.where}: {cause(error).removeprefix(str(item.path)).lstrip(': ')}"


def _default_workers(most: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_DEFAULT_WORKERS, most)


def _in_processes(attempt: Callable[[Any], Result], items: Any, workers: int) -> Iterator[Result]:
    """Unpickling is mostly Python, so threads would take turns."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
        # Its own generator, or the loader would draw from the caller's and change a seeded run.
        return iter(
            DataLoader(
                items,
                batch_size=None,
                num_workers=workers,
                collate_fn=attempt,
                worker_init_fn=_end_with_parent,
                # Python's default, a fork server, would run the user's script again in each worker.
                multiprocessing_context="fork" if sys.platform == "linux" else None,
                generator=torch.Generator(),
            )
        )


def _end_with_parent(_worker: int) -> None:
    """After a kill, a worker would wait for ever to hand over its last result."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _attempt(read: Callable[[Item], np.ndarray], item: Item) -> Result:
    try:
        return read(item)
    except (InputError, OSError) as error:
        return _failure(item, error)

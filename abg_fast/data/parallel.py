"""Reading many videos at once, in order and in bounded memory."""

import multiprocessing
import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from abg_fast.data.items import Item, Kind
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
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers = min(cores, MAX_DEFAULT_WORKERS, len(items) // ITEMS_PER_WORKER)
    attempt = partial(_attempt, read)
    if workers == 0:
        results: Iterator[Result] = map(attempt, items)
    elif any(item.kind is Kind.T7 for item in items):
        results = _in_processes(attempt, items, workers)
    else:
        results = _in_threads(attempt, items, workers)
    interval = 0.2 if sys.stderr.isatty() else 30
    yield from tqdm(results, doing, total=len(items), unit=" videos", mininterval=interval, delay=1)


def _in_threads(attempt: Callable[[Item], Result], items: Sequence[Item], workers: int) -> Iterator[Result]:
    """FFmpeg and Pillow release the interpreter's lock, and FFmpeg's scaler hangs in a forked process."""
    with ThreadPoolExecutor(workers, thread_name_prefix="abg-read") as threads:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(threads.submit(attempt, item))
            if len(ahead) > 2 * workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def _in_processes(attempt: Callable[[Any], Result], items: Any, workers: int) -> Iterator[Result]:
    """`torch.load` is mostly Python, so threads would take turns."""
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
        return f"{item.where}: {cause(error).removeprefix(str(item.path)).lstrip(': ')}"

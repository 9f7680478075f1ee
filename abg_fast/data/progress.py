"""The progress bar of any walk through many videos."""

import sys
from collections.abc import Iterable

from tqdm import tqdm

DELAY = 1  # seconds: quick work shows nothing


def shown[T](steps: Iterable[T], doing: str, total: int | None = None) -> Iterable[T]:
    interval = 0.2 if sys.stderr.isatty() else 10  # a log keeps every redrawing
    return tqdm(steps, doing, total=total, unit=" videos", mininterval=interval, delay=DELAY)

"""`abg-fast check`."""

import json
import logging
import statistics
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Literal

import torch

from abg_fast import __version__
from abg_fast.checks import check_count
from abg_fast.devices import choose_device
from abg_fast.edges.backends import verdicts
from abg_fast.edges.backends.catalogue import BACKENDS
from abg_fast.edges.backends.processor import has_bfloat16
from abg_fast.edges.network import EdgeNetwork
from abg_fast.edges.trial import TOLERANCES
from abg_fast.errors import InputError

log = logging.getLogger("abg_fast")

_FRAMES, _FEATURES, _WIDTH = 5, 2048, 512
_VIDEOS = {"cpu": 8, "cuda": 128}
_ROUNDS = 3


@dataclass
class Row:
    backend: str
    type: str
    result: Literal["passed", "failed", "unavailable"]
    cause: str = ""
    closeness: float | None = None  # the worst error, as a share of its tolerance
    ms: float | None = None
    eager_ms: float | None = None


@dataclass
class Check:
    """Compare every backend of this machine with PyTorch, then time the layer. Exits with 1 on a mismatch.

    Its findings replace the remembered verdicts that backend "auto" goes by.
    """

    device: str | None = None
    """Only this device, such as cpu or cuda:1. Default: the CPU and one GPU of each model."""
    videos: int | None = None
    """Videos a side in the timings. Default: 8 on a CPU, 128 on a GPU."""
    json: bool = False
    """Print JSON in place of the table."""

    def run(self) -> int:
        if self.videos is not None:
            check_count("--videos", self.videos, most=2048)
        reports = [self._examine(device) for device in self._devices()]
        if self.json:
            print(json.dumps({"abg-fast": __version__, "devices": reports}, indent=1))
        else:
            print(f"abg-fast {__version__}")
            print(*(line for report in reports for line in _describe(report)), sep="\n")
        return int(any(row["result"] == "failed" for report in reports for row in report["backends"]))

    def _devices(self) -> list[torch.device]:
        if self.device is None:
            models = {torch.cuda.get_device_name(k): k for k in reversed(range(torch.cuda.device_count()))}
            return [torch.device("cpu"), *(torch.device("cuda", k) for k in sorted(models.values()))]
        if (device := choose_device(self.device)).type not in _VIDEOS:
            raise InputError(f"{device} has no kernels to check: give --device cpu or cuda")
        return [device]

    def _examine(self, device: torch.device) -> dict[str, Any]:
        videos, rows = self.videos or _VIDEOS[device.type], list(_trials(device))
        log.info("Timing on %s", device)
        eager = cache(lambda precision: _milliseconds("reference", precision, device, videos))
        for row in rows:
            # Without the instructions, PyTorch takes minutes over bfloat16, and no default would choose it.
            emulated = device.type == "cpu" and row.type == "bfloat16" and not has_bfloat16()
            if row.result == "passed" and not emulated:
                row.ms, row.eager_ms = _milliseconds(row.backend, row.type, device, videos), eager(row.type)
        return {
            "name": str(device),
            "facts": verdicts.circumstances(device),
            "videos": videos,
            "backends": [asdict(row) for row in rows],
        }


def _trials(device: torch.device) -> Iterator[Row]:
    """Each backend in each type that has kernels on this kind of device."""
    for operand in TOLERANCES:
        suited = [backend for backend in BACKENDS.values() if not backend.mismatch(device, operand)]
        if not any(backend.compiled for backend in suited):
            continue
        precision = str(operand).removeprefix("torch.")
        for backend in (backend for backend in suited if backend.slabbed):
            if fault := backend.fault(device):
                yield Row(backend.name, precision, "unavailable", fault)
                continue
            log.info("Checking %s in %s on %s", backend.name, precision, device)
            problem, _, closeness = verdicts.try_afresh(backend.name, device, operand)
            yield Row(backend.name, precision, "failed" if problem else "passed", problem, closeness)


def _milliseconds(backend: Any, precision: Any, device: torch.device, videos: int) -> float | None:
    """The median time of a forward and backward at the paper's widths, or None if it does not fit."""
    cuda = device.type == "cuda"
    edge = EdgeNetwork(_FEATURES, _WIDTH, backend=backend, precision=precision).to(device)
    sides = [torch.randn(videos * _FRAMES, _FEATURES, device=device, requires_grad=True) for _ in range(2)]

    def seconds(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            torch.autograd.grad(edge(*sides).square().sum(), [*sides, *edge.parameters()])
        if cuda:
            torch.cuda.synchronize(device)
        return (time.perf_counter() - start) / calls

    try:
        seconds(1)
        return 1e3 * statistics.median(seconds(5 if cuda else 1) for _ in range(_ROUNDS))
    except torch.OutOfMemoryError:
        return None


def _describe(report: dict[str, Any]) -> Iterator[str]:
    """In Markdown."""
    rows = [Row(**row) for row in report["backends"]]
    yield f"\n{report['name']}:\n"
    yield from (f"- {name}: {value}" for name, value in report["facts"].items() if value)
    yield f"- timed: forward and backward, {report['videos']} videos a side, D {_FEATURES}, width {_WIDTH}"
    yield "\n| Backend | Type | Result | Error / allowed | ms | Eager ms | Faster by |"
    yield "|---|---|---|--:|--:|--:|--:|"
    for row in rows:
        figures = [
            "" if row.closeness is None else f"{row.closeness:.2f}",
            *("" if ms is None else f"{ms:,.1f}" for ms in (row.ms, row.eager_ms)),
            f"{row.eager_ms / row.ms:.2f}x" if row.ms and row.eager_ms else "",
        ]
        yield f"| {' | '.join([row.backend, row.type, row.result, *figures])} |"
    if causes := [f"- {row.backend}, {row.type}: {row.cause}" for row in rows if row.cause]:
        yield from ["", *causes]

"""The processes of one job: those that torchrun started, or just this one."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist

from abg_fast.devices import choose_device
from abg_fast.errors import InputError, TrainingError

_LOST_PEER = re.compile("(closed|reset) by (remote )?peer|broken pipe|remote process exit", re.IGNORECASE)


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    control: "dist.ProcessGroup | None" = None  # on the CPU, so that agreeing never waits for the GPU

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, videos: int) -> slice:
        """This process's rows of a batch. Shares differ by at most one video."""
        return slice(videos * self.rank // self.size, videos * (self.rank + 1) // self.size)

    def largest(self, value: int) -> int:
        """The largest of the processes' values."""
        if self.control is None:
            return value
        tensor = torch.tensor(value)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self.control)
        return int(tensor)


def is_leader() -> bool:
    return os.environ.get("RANK", "0") == "0"


def own_device(device: str | None) -> str | None:
    """Under torchrun, the default device and "cuda" both mean this process's own GPU."""
    if device not in (None, "cuda") or "LOCAL_RANK" not in os.environ or not torch.cuda.is_available():
        return device
    index, count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"more processes than the {count} GPUs; lower --nproc-per-node")
    return f"cuda:{index}"


def _explain(rank: int, error: RuntimeError) -> str:
    """A failed exchange in the library's own words, since only they name a wrong setup."""
    if _LOST_PEER.search(str(error)):
        return (
            f"process {rank} lost contact with another, which has probably died. "
            f"Run again with --resume to go on from the last checkpoint. The error was: {error}"
        )
    return f"process {rank} cannot exchange data with the others: {error}"


@contextmanager
def joined(device: str | None) -> Iterator[World]:
    ours = "TORCHELASTIC_RUN_ID" in os.environ and not dist.is_initialized()
    if not (ours or (dist.is_available() and dist.is_initialized())):
        yield World(choose_device(device))
        return
    place = choose_device(own_device(device))
    if place.type == "cuda":
        torch.cuda.set_device(place)
    if ours:
        dist.init_process_group("nccl" if place.type == "cuda" else "gloo")
    control = dist.new_group(backend="gloo")
    assert isinstance(control, dist.ProcessGroup)  # every process is in it
    world = World(place, dist.get_rank(), dist.get_world_size(), control)
    try:
        yield world
    except RuntimeError as error:
        if not (isinstance(error, dist.DistError) or "gloo" in str(error).lower()):
            raise
        raise TrainingError(_explain(world.rank, error)) from error
    dist.destroy_process_group(None if ours else world.control)

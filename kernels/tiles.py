"""Tile sizes by architecture and shape.

The table is fixed: tuning at run time would slow the first step, change results between runs, and
break threads, since Triton's autotuner is not thread-safe.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor


class Machine(NamedTuple):
    capability: tuple[int, int]
    processors: int


class Tile(NamedTuple):
    pairs: int
    channels: int
    depth: int  # features summed per step
    warps: int
    stages: int
    resident: int  # programs that fit one multiprocessor

    @property
    def tma(self) -> bool:
        """Whether the copy engine loads it, which beat pointer loads in a prototype on an H100.

        It needs rows of 128 bytes to keep every stage aligned. Other tiles load by pointer: on GPUs
        without the engine, Triton would turn descriptors into unpipelined 2-byte loads.
        """
        return self.depth == 64

    def of(self, tensor: Tensor, *block: int) -> TensorDescriptor | Tensor:
        """`tensor` as a kernel takes it: in blocks that read zeros past an edge, or as a pointer."""
        return TensorDescriptor.from_tensor(tensor, list(block)) if self.tma else tensor

    @property
    def options(self) -> dict[str, int]:
        return {"num_warps": self.warps, "num_stages": self.stages, "enable_fp_fusion": True}


class Run(NamedTuple):
    """`blocks` tiles side by side, starting at channel `first`."""

    tile: Tile
    first: int
    blocks: int


# Widest first. Only Hopper has both the shared memory and the registers for 256 channels. Its tiles
# must stay 64 deep: at 32, Triton 3.6's ptxas overwrites operands that are still being multiplied.
_HOPPER = (Tile(128, 256, 64, 8, 3, 1), Tile(128, 128, 64, 4, 2, 2), Tile(128, 64, 64, 4, 3, 2))
_HOPPER_SHORT = (Tile(64, 256, 64, 4, 2, 1), Tile(64, 128, 64, 4, 3, 2), Tile(64, 64, 64, 4, 3, 3))
# These fit the 101,376 bytes of shared memory that consumer GPUs have.
_PORTABLE = (Tile(128, 128, 32, 8, 3, 1), Tile(128, 64, 32, 4, 3, 2))
_PORTABLE_SHORT = (Tile(64, 128, 32, 4, 3, 2), Tile(64, 64, 32, 4, 3, 2))
_FLOAT32 = (Tile(64, 64, 16, 4, 2, 2),)


@cache
def machine_of(device: torch.device) -> Machine:
    properties = torch.cuda.get_device_properties(device)
    return Machine((properties.major, properties.minor), properties.multi_processor_count)


def channel_runs(machine: Machine, dtype: torch.dtype, rows: int, channels: int) -> list[Run]:
    """Cover `channels` with the widest tiles, and what remains with the narrowest that holds it.

    Dropout leaves 832 of the paper's 1,024 channels: three tiles of 256 and one of 64. Short tiles
    serve where tall ones would pad `rows` by a quarter more than they do.
    """
    short = -(-rows // 128) * 128 >= 1.25 * (-(-rows // 64) * 64)
    tiles: tuple[Tile, ...]
    if dtype == torch.float32:
        tiles = _FLOAT32
    elif machine.capability == (9, 0):
        tiles = _HOPPER_SHORT if short else _HOPPER
    else:
        tiles = _PORTABLE_SHORT if short else _PORTABLE
    widest = tiles[0]
    whole, rest = divmod(channels, widest.channels)
    tail = [tile for tile in tiles if tile.channels >= rest][-1]
    if not rest or tail is widest:
        return [Run(widest, 0, whole + bool(rest))]
    runs = [Run(widest, 0, whole), Run(tail, whole * widest.channels, 1)]
    return [run for run in runs if run.blocks]

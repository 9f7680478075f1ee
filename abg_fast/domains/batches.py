"""An endless, resumable stream of training batches."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from abg_fast.domains.domain import Domain
from abg_fast.domains.sampling import random_frames
from abg_fast.domains.values import row_chunks
from abg_fast.errors import InputError

PREFETCHED = 3
_SHUFFLE, _FRAMES, _WEIGHTED = range(3)


class Batch(NamedTuple):
    features: torch.Tensor
    """float32 (B, K, D)"""
    videos: torch.Tensor
    """int64 (B,): positions in the domain"""


class BatchStream:
    """Batches of min(batch_size, videos) videos, cut from one shuffle after another.

    Batch n depends only on `seed`, n and the videos' lengths, so `start=n` resumes exactly.
    `share` picks this process's rows of each batch. With `resident` the whole domain is copied to
    the device; otherwise a thread gathers batches ahead. `among` limits the batches to the videos at
    those positions, and with `chances`, one for each of those, they are drawn independently.
    """

    def __init__(
        self,
        domain: Domain,
        batch_size: int,
        frames: int,
        seed: int | tuple[int, ...],
        device: torch.device | str,
        start: int = 0,
        share: slice = slice(None),
        resident: bool = False,
        among: np.ndarray | None = None,
        chances: np.ndarray | None = None,
    ) -> None:
        self._among = np.arange(len(domain)) if among is None else among
        if min(len(self._among), batch_size, frames) < 1:
            raise InputError(
                f"{domain.origin}: cannot draw {batch_size} videos of {frames} frames from {len(self._among)}"
            )
        domain.verify()
        self.batch_size = min(batch_size, len(self._among))
        self._cumulative = None if chances is None else chances.cumsum()[:-1] / chances.sum()
        self._domain, self._frames, self._share, self._next = domain, frames, share, start
        self._lengths = domain.lengths
        # np.take would copy a strided array whole, for every batch.
        self._host = np.ascontiguousarray(domain.frames)
        self._dtype = torch.from_numpy(np.empty(0, self._host.dtype)).dtype
        self._device = torch.device(device)
        self._pin = self._device.type == "cuda"
        seeds = seed if isinstance(seed, tuple) else (seed,)
        # NumPy pads entropy with zeros: without the length, seeds 1 and (1, 0) would be one stream.
        self._entropy = [len(seeds), *(part % 2**64 for part in seeds)]
        self._shuffled: tuple[int, np.ndarray] = (-1, np.empty(0))
        self._resident = self._upload() if resident else None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="abg-batches")
        self._ahead: deque[tuple[Future[np.ndarray], torch.Tensor, np.ndarray]] = deque()

    def __iter__(self) -> "BatchStream":
        return self

    def __next__(self) -> Batch:
        if self._resident is not None:
            videos, rows = self._draw()
            return Batch(self._resident[self._send(rows)].float(), self._send(videos))
        while len(self._ahead) < PREFETCHED:
            self._gather_ahead()
        gathering, features, videos = self._ahead.popleft()
        gathering.result()
        return Batch(features.to(self._device, non_blocking=self._pin).float(), self._send(videos))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._ahead.clear()
        self._resident = None

    def _rng(self, purpose: int, number: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._entropy, spawn_key=(purpose, number)))

    def _shuffle(self, epoch: int) -> np.ndarray:
        if self._shuffled[0] != epoch:
            self._shuffled = epoch, self._rng(_SHUFFLE, epoch).permutation(self._among)
        return self._shuffled[1]

    def _videos(self, number: int) -> np.ndarray:
        if self._cumulative is not None:
            draws = self._rng(_WEIGHTED, number).random(self.batch_size)
            return self._among[self._cumulative.searchsorted(draws, side="right")]
        epoch, first = divmod(number * self.batch_size, len(self._among))
        videos = self._shuffle(epoch)[first : first + self.batch_size]
        if short := self.batch_size - len(videos):
            videos = np.concatenate([videos, self._shuffle(epoch + 1)[:short]])
        return videos

    def _draw(self) -> tuple[np.ndarray, np.ndarray]:
        """This share of the next batch: its videos (B,) and the rows of their frames (B, K)."""
        number, self._next = self._next, self._next + 1
        videos = self._videos(number)
        within = random_frames(self._lengths[videos], self._frames, self._rng(_FRAMES, number))
        rows = self._domain.offsets[videos, None] + within
        return videos[self._share].copy(), rows[self._share].copy()

    def _gather_ahead(self) -> None:
        videos, rows = self._draw()
        # Pinned here, since a CUDA call from the other thread would break a graph capture on this one.
        features = torch.empty(
            (*rows.shape, self._domain.width), dtype=self._dtype, device="cpu", pin_memory=self._pin
        )
        # The rows are in range; any mode but "raise" writes straight into `out`.
        gathering = self._thread.submit(self._host.take, rows, axis=0, out=features.numpy(), mode="clip")
        self._ahead.append((gathering, features, videos))

    def _send(self, indices: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(indices)
        return (tensor.pin_memory() if self._pin else tensor).to(self._device, non_blocking=self._pin)

    def _upload(self) -> torch.Tensor:
        frames = torch.empty(self._host.shape, dtype=self._dtype, device=self._device)
        for rows in row_chunks(self._host):
            frames[rows] = torch.from_numpy(self._host[rows].copy())
        return frames

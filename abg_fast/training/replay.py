"""Replaying the training step as a CUDA graph, once the graph has agreed with an eager step."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

log = logging.getLogger("abg_fast")

WARM_UP = 3  # eager steps before the capture, which load every kernel
_TOLERANCE = 0.01  # of what a step changes. Other dropout, or a launch left out, moves it by far more
_ROUNDING = 1e-6


class Recorder:
    """The part of replaying that needs a GPU."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, torch.cuda.Stream(device)
        self.generator = torch.cuda.default_generators[device.index]

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Run on the stream that captures, in order with the current one."""
        current = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(current)
        with torch.cuda.stream(self.stream):
            yield
        current.wait_stream(self.stream)

    def record(self, work: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """Capture `work` without running it, and return what replays it."""
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        spare = self.generator.clone_state()
        gc.collect()  # an earlier graph that was collected during the capture would break it
        try:
            with self.aside(), torch.cuda.graph(graph, pool, self.stream):
                result = work()
        except Exception:
            # A capture that breaks off can leave the generator and the allocator believing that it goes on.
            self.generator.graphsafe_set_state(spare)
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(self.device.index, pool)
            raise

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay


class Replayed:
    """Runs `work` eagerly a few times, and from then on replays a capture of it.

    `state` is every tensor that `work` changes in place. If the capture fails, or its first replay
    differs from an eager step from the same state, `work` stays eager and the log says why.
    """

    def __init__(self, recorder: Recorder, state: Sequence[Tensor]) -> None:
        self.recorder, self.state = recorder, [tensor.detach() for tensor in state]
        self.calls = 0
        self.inputs: list[Tensor] = []
        self.replay: Callable[[], Tensor] | None = None

    def __call__(self, work: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        self.calls += 1
        if self.replay:
            _assign(self.inputs, tensors)
            return self.replay()
        if self.calls == WARM_UP + 1:
            return self._capture(work, tensors)
        with self.recorder.aside():
            return work(*tensors)

    def _capture(self, work: Callable[..., Tensor], tensors: Sequence[Tensor]) -> Tensor:
        """Take this step eagerly and then again from a graph. The eager step is the one that counts."""
        generator = self.recorder.generator
        before, random = _copies(self.state), generator.get_state()
        with self.recorder.aside():
            result = work(*tensors)
        after, inputs = _copies(self.state), _copies(tensors)
        try:
            replay = self.recorder.record(lambda: work(*inputs))
            _assign(self.state, before)
            generator.set_state(random)
            measured = replay()
            agrees = torch.allclose(measured, result, _TOLERANCE, _ROUNDING, equal_nan=True)
            agrees = agrees and all(map(_changed_alike, before, after, self.state))
            problem = "" if agrees else "its first replay differs from an eager step"
        except Exception as error:  # whatever it was, the eager step has just worked
            first_line = str(error).partition("\n")[0]
            problem = f"capturing it failed ({type(error).__name__}: {first_line})"
        _assign(self.state, after)
        if problem:
            log.warning("The step goes on without a CUDA graph, as %s.", problem)
        else:
            self.replay, self.inputs = replay, inputs
        return result


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.clone() for tensor in tensors]


def _assign(places: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for place, value in zip(places, values, strict=True):
        place.copy_(value)


def _changed_alike(before: Tensor, eager: Tensor, replayed: Tensor) -> bool:
    allowed = _TOLERANCE * (eager - before).double().norm() + _ROUNDING * (1 + eager.double().norm())
    return bool((replayed - eager).double().norm() <= allowed)

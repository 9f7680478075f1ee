"""What a batch will cost in memory, worked out before the first step."""

from bisect import bisect_left
from typing import NamedTuple

import torch

from abg_fast.checks import MAX_ROWS
from abg_fast.devices import device_memory
from abg_fast.edges.backends.choice import choose_backend
from abg_fast.edges.budget import MATRICES, Plan
from abg_fast.errors import InputError
from abg_fast.model.abg import ABG
from abg_fast.precision import operand_type
from abg_fast.sizes import format_bytes

_USABLE = 0.92  # of the device; the rest is the context's, the libraries' and the allocator's
_DATA_SHARE = 0.5  # of what a step leaves free, since its need is only an estimate


class Batch(NamedTuple):
    """One process's part of a step, in videos."""

    sources: int
    targets: int

    def shrunk(self, share: float) -> "Batch":
        return Batch(*(max(1, int(videos * share)) for videos in self))


def room_for_data(model: ABG, batch: Batch, bfloat16: bool) -> int:
    """The bytes that the domains together may keep on a GPU without crowding the step. 0 elsewhere."""
    device = model.classifier.weight.device
    if device.type != "cuda":
        return 0
    free, total = torch.cuda.mem_get_info(device)
    ours = min(free + torch.cuda.memory_reserved(device), _USABLE * total)
    return max(0, int(_DATA_SHARE * (ours - _estimate(model, batch, bfloat16)[0])))


def _operand(model: ABG, bfloat16: bool) -> torch.dtype:
    weight = model.classifier.weight
    return torch.bfloat16 if bfloat16 else operand_type("auto", weight.dtype, weight.device.type)


def _estimate(model: ABG, batch: Batch, bfloat16: bool) -> tuple[int, list[tuple[str, int, Plan]]]:
    """Bytes in all, and each graph layer's level, source rows and plan."""
    weight, config = model.classifier.weight, model.config
    size = weight.element_size()
    # Weights, gradients and momenta; then each frame's activations and their gradients.
    total = 3 * size * sum(parameter.numel() for parameter in model.parameters())
    total += (
        size * sum(batch) * config.frames * (8 * model.in_features + 12 * config.width * config.graph_layers)
    )
    plans = []
    for level, graph, rows in (("Frame", model.frame_graph, config.frames), ("Video", model.video_graph, 1)):
        n, m = batch.sources * rows, batch.targets * rows
        if max(n, m) > MAX_ROWS:
            raise InputError(f"{max(n, m):,} frames a side is over the limit of {MAX_ROWS:,}")
        for layer in () if graph is None else graph.layers:
            plan = layer.edge.plan(n, m, weight.device, _operand(model, bfloat16), backward=True)
            total += plan.bytes + MATRICES * size * n * m
            plans.append((level, n, plan))
    return total, plans


def check_memory(model: ABG, batch: Batch, batch_size: int, bfloat16: bool) -> list[str]:
    """Say how much each graph layer keeps, or refuse a batch that cannot fit and name one that can."""
    device = model.classifier.weight.device
    available = int(_USABLE * device_memory(device))
    if model.frame_graph is not None:  # a backend that cannot run is no fault of the batch
        choose_backend(model.frame_graph.layers[0].edge.backend, device, _operand(model, bfloat16))

    def problem(size: int) -> str:
        try:
            needed = _estimate(model, batch.shrunk(size / batch_size), bfloat16)[0]
        except InputError as error:
            return str(error)
        fits = needed <= available
        return (
            ""
            if fits
            else f"it needs about {format_bytes(needed)} and the device has {format_bytes(available)}"
        )

    if cause := problem(batch_size):
        largest = bisect_left(range(2, batch_size), True, key=lambda size: bool(problem(size))) + 1
        advice = f"--batch-size {largest} would fit" if largest >= 2 else "No batch size would fit"
        raise InputError(f"a batch of {batch_size} videos cannot run: {cause}. {advice}")
    return [
        f"{level} graph: {format_bytes(plan.bytes)}; keeps {plan.z1 / n:.0%} of the first hidden layer, "
        f"{plan.z2 / n:.0%} of the second and {plan.grad / n:.0%} of the hidden gradient; "
        f"recomputes {'nothing' if plan.grad == n else 'the rest'}."
        for level, n, plan in _estimate(model, batch, bfloat16)[1]
    ]

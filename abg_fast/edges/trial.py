"""The comparison behind the first-use check: the edge network on one backend against `torch` in float64.

Rounding flips a few LeakyReLUs, and each flip changes gradients by far more than rounding does. So
each problem is posed twice: *smooth*, with the BatchNorms' outputs held away from zero, where one wrong
element shows; and *kinked*, as in real use, where a slope taken from the wrong pair shows.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from abg_fast.edges.backends.isolation import Outcome
from abg_fast.edges.network import EdgeNetwork


class Problem(NamedTuple):
    sources: int
    targets: int
    features: int
    width: int
    recomputes: bool = False
    input_grads: bool = True


# No size fills a tile. Between them they reach every tile of kernels/tiles.py in both layers, and go
# round each of Hopper's rings.
PROBLEMS = (
    Problem(9, 203, 280, 150),
    Problem(5, 101, 70, 50),
    Problem(11, 37, 45, 90),
    Problem(3, 131, 100, 50),
    Problem(19, 23, 33, 20, recomputes=True),
)
# Large enough for the CPU's lookups, and for its sparse products.
_CPU_PROBLEMS = Problem(35, 119, 100, 20), Problem(33, 67, 130, 48, input_grads=False)
_GPU_ROWS = 19  # times as many source rows on a GPU, so that a block takes several tiles in turn
_SMOOTH_SHIFT = 6  # deviations between a BatchNorm's mean output and zero

# The largest relative error that passes: of any one element when smooth, and in norm when kinked. Each
# is three or more times what sound backends show. float32 leaves room for a user's choice of TF32.
TOLERANCES = {torch.float32: (0.02, 0.1), torch.float16: (0.025, 0.2), torch.bfloat16: (0.11, 0.35)}


class Difference(NamedTuple):
    error: float
    tolerance: float
    where: str


def compare(backend: str, device: torch.device, operand: torch.dtype, tick: Callable[[], None]) -> Outcome:
    """Pose every problem, calling `tick` before each, and stop at the first result that is wrong."""
    worst = 0.0
    problems = [*PROBLEMS, *_CPU_PROBLEMS]
    if device.type == "cuda":
        problems = [problem._replace(sources=problem.sources * _GPU_ROWS) for problem in PROBLEMS]
    for problem in problems:
        tick()
        for error, tolerance, where in differences(backend, device, operand, problem):
            if not error <= tolerance:
                return Outcome(
                    f"{where} is off by {error:.1%}, where {tolerance:.1%} is allowed", lasting=True
                )
            worst = max(worst, error / tolerance)
    return Outcome("", lasting=True, closeness=worst)


def differences(
    backend: str, device: torch.device, operand: torch.dtype, problem: Problem
) -> Iterator[Difference]:
    shape = "{} x {} rows, D {}, width {}".format(*problem)
    for smooth, tolerance in zip((True, False), TOLERANCES[operand], strict=True):
        ours = _results(backend, device, operand, problem, smooth)
        exact = _results("torch", device, torch.float64, problem, smooth)
        size = partial(torch.linalg.vector_norm, ord=math.inf if smooth else 2)
        for name, want in exact.items():
            error = size(ours[name] - want) / size(want)
            yield Difference(error.item(), tolerance, f"{name} at {shape}")


def _results(
    backend: str, device: torch.device, operand: torch.dtype, problem: Problem, smooth: bool
) -> dict[str, Tensor]:
    """What a training call and an inference call give. No global generator is drawn from."""
    n, m, d, width, recomputes, input_grads = problem
    generator = torch.Generator().manual_seed(0)
    dtype = torch.promote_types(operand, torch.float32)

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(device, dtype)

    with torch.device("meta"):
        edge = EdgeNetwork(d, width, 0.0, backend=backend, precision=str(operand).removeprefix("torch."))  # type: ignore[arg-type]
    edge.load_state_dict(_weights(edge, draw, smooth), assign=True)
    edge.norm1.momentum = edge.norm2.momentum = 1.0  # so that inference meets this batch's statistics
    if recomputes:
        edge.memory_budget = edge.plan(n, m, device, operand, backward=True).bytes // 8
    source, target = (
        draw(rows, d).relu().requires_grad_(input_grads) for rows in (n, m)
    )  # with ties at zero

    results = {"the edge map": edge(source, target)}
    leaves = ({"source": source, "target": target} if input_grads else {}) | dict(edge.named_parameters())
    found = torch.autograd.grad(results["the edge map"], list(leaves.values()), draw(n, m))
    grads = dict(zip(leaves, found, strict=True))
    # The vectors count as one, since some of their gradients are zero but for rounding.
    vectors = [grads.pop(name).flatten() for name in leaves if name.startswith(("norm", "score"))]
    grads["the norms and the score"] = torch.cat(vectors)
    results |= {f"the gradient of {name}": grad for name, grad in grads.items()}
    with torch.no_grad():
        results["inference"] = edge.eval()(source, target)
    return {name: result.detach().double() for name, result in results.items()}


def _weights(edge: EdgeNetwork, draw: Callable[..., Tensor], smooth: bool) -> dict[str, Tensor]:
    state = {name: draw(*like.shape) for name, like in edge.state_dict().items()}
    for layer in ("linear1", "linear2", "score"):
        weight = state[f"{layer}.weight"]
        weight /= weight.shape[1] ** 0.5
    for norm in ("norm1", "norm2"):
        scale = state[f"{norm}.weight"].sigmoid_().add_(0.5)
        shift = state[f"{norm}.bias"]
        shift.copy_(_SMOOTH_SHIFT * scale * shift.sign() if smooth else 0.3 * shift)
        state[f"{norm}.running_var"].abs_()
        state[f"{norm}.num_batches_tracked"] = shift.new_zeros((), dtype=torch.long)
    # Logits that are all large would hide behind the sigmoid, so the shifts' share is taken out.
    active = torch.nn.functional.leaky_relu(state["norm2.bias"])
    state["score.bias"] = -(state["score.weight"].flatten(1) @ active)
    return state

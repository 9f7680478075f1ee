"""Everything that can be set about a run. Each field is also a flag, and its docstring the help."""

from dataclasses import dataclass
from typing import Any, Literal

from abg_fast.checks import MAX_ROWS, check_count
from abg_fast.declared import Options
from abg_fast.edges.backends import Backend
from abg_fast.errors import InputError
from abg_fast.model.methods import find_method
from abg_fast.model.settings import Architecture, LossWeights
from abg_fast.sizes import parse_bytes


@dataclass(frozen=True, kw_only=True)
class Execution(Options):
    """Where and how a model runs. These may change when a run is resumed."""

    device: str | None = None
    """Such as cpu or cuda:1. By default a GPU if there is one."""
    backend: Backend = "auto"
    """Who computes the edges: the kernels where they can run, or else PyTorch."""
    memory_budget: str | None = None
    """Memory for the edge networks, such as 4GiB. What does not fit is recomputed."""

    def model_options(self) -> dict[str, Any]:
        budget = None if self.memory_budget is None else parse_bytes(str(self.memory_budget))
        return {"backend": self.backend, "memory_budget": budget}


@dataclass(frozen=True, kw_only=True)
class Upkeep(Options):
    """These too may change when a run is resumed."""

    checkpoint_seconds: float = 60.0
    """Time between checkpoints."""
    tensorboard: bool = False
    """Also log to the run folder's tensorboard/."""
    cuda_graphs: bool = True
    """Replay the step as a CUDA graph where launches would dominate it."""


@dataclass(frozen=True, kw_only=True)
class Schedule(Options):
    labelled_share: float = 0.0
    """The share of the target's labels to train on, drawn by the seed; 1 uses all that it has."""
    batch_size: int = 128
    """Videos of each domain in a step, over all processes."""
    epochs: int = 30
    """Passes over the larger domain."""
    steps: int | None = None
    """Train this many steps instead."""
    learning_rate: float = 0.04
    """The rate at the start; it falls as 1 / (1 + 10 progress)^0.75."""
    momentum: float = 0.9
    """Nesterov momentum."""
    weight_decay: float = 1e-4
    """L2 decay of every parameter."""
    clip_norm: float = 20.0
    """The largest gradient norm."""
    balance_classes: bool = True
    """Weight the source's classes by inverse frequency."""
    seed: int = 0
    """Sets the weights, batches, dropout and revealed labels."""
    precision: Literal["auto", "bfloat16", "float32", "float64"] = "auto"
    """By default bfloat16 on a GPU and float32 on a CPU."""
    global_graph: bool = False
    """Under torchrun, build one graph over all processes instead of one each."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("batch_size", self.batch_size, least=2, most=MAX_ROWS)
        check_count("epochs", self.epochs, most=1 << 30)
        check_count("steps", 1 if self.steps is None else self.steps, most=1 << 30)
        if self.labelled_share > 1:
            raise InputError(
                f"labelled_share is {self.labelled_share}; give a share from 0 to 1, such as 0.3"
            )
        if self.momentum >= 1 or not self.clip_norm:
            raise InputError("momentum must be less than 1, and clip_norm more than 0")

    def rate(self, step: int, steps: int) -> float:
        return self.learning_rate / (1 + 10 * step / steps) ** 0.75


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Upkeep, Execution, LossWeights, Schedule, Architecture):
    """How to train."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model_options()
        if not find_method(self.method).graphs and self.global_graph:
            raise InputError(f"{self.method} has no graph to spread over processes; leave out --global-graph")

    def identity(self) -> dict[str, Any]:
        """The options that decide the result."""
        return self.part(Architecture) | self.part(Schedule) | self.part(LossWeights)

"""Everything that can be set about a run. Each field is also a flag, and its docstring the help."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from abg_fast.checks import MAX_ROWS, check_count
from abg_fast.declared import Options
from abg_fast.edges.backends.catalogue import Backend
from abg_fast.errors import InputError
from abg_fast.model.methods import find_method
from abg_fast.model.registry import Method
from abg_fast.model.settings import Architecture, LossWeights
from abg_fast.sizes import parse_bytes

AUTO = "auto"
_MAX_SEED = 2**63 - 1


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
    """Weight the source's classes by inverse frequency; with auto, draw them in the target's mix."""
    seed: int = 0
    """Sets the weights, batches, dropout and revealed labels."""
    precision: Literal["auto", "bfloat16", "float32", "float64"] = "auto"
    """By default bfloat16 on a GPU, and for a graph on a CPU that has such instructions; else float32."""
    global_graph: bool = False
    """Under torchrun, build one graph over all processes instead of one each."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("batch_size", self.batch_size, least=2, most=MAX_ROWS)
        check_count("seed", self.seed, least=0, most=_MAX_SEED)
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
class Automatic(Options):
    """Only the method auto reads these."""

    base_method: str = "abg"
    neighbour_weight: float = 1.0
    """With auto: the weight of agreement with a target video's nearest neighbours."""
    pilot_weight: float = 1.0
    """With auto: the weight of agreement with the pilots' vote."""


@dataclass(frozen=True, kw_only=True)
class Settled(Upkeep, Execution, Automatic, LossWeights, Schedule, Architecture):
    """A run's options with none left open."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model_options()
        if not self.recipe.graphs and self.global_graph:
            raise InputError(
                f"{self.recipe.name} has no graph to spread over processes; leave out --global-graph"
            )
        if self.method == AUTO and self.base_method == "target-only":
            raise InputError(
                "target-only does not adapt, so auto cannot build on it: use --method target-only"
            )

    @property
    def recipe(self) -> type[Method]:
        """The method of the model itself."""
        return find_method(
            (self.base_method or Automatic.base_method) if self.method == AUTO else self.method
        )

    def identity(self) -> dict[str, Any]:
        """The options that decide the result."""
        automatic = self.part(Automatic) if self.method == AUTO else {}
        return self.part(Architecture) | self.part(Schedule) | self.part(LossWeights) | automatic

    def settled(self, **chosen: Any) -> "Settled":
        """Options that were left open take their values from `chosen`, or else their usual ones."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return Settled(**chosen | {name: value for name, value in values.items() if value is not None})


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Settled):
    """How to train. The method auto chooses what is left at None."""

    method: str = AUTO
    """auto is ABG with settings chosen from the data. Or name one, such as abg, habg, dann or source-only."""
    base_method: str | None = None  # type: ignore[assignment]
    """The method that auto trains, such as abg-no-graph. By default abg, unless adapting looks worse."""
    aggregator: Literal["avgpool", "lstm", "gru", "trn"] | None = None  # type: ignore[assignment]
    """How a video's frames become one vector. By default avgpool; auto takes trn where order matters."""
    width: int | None = None  # type: ignore[assignment]
    """The width of nodes and hidden layers. By default 512; auto takes 64 on a CPU."""
    shared_norm: bool | None = None  # type: ignore[assignment]
    """Normalise both domains together. By default only where auto finds that aligning them looks worse."""
    batch_size: int | None = None  # type: ignore[assignment]
    """Videos of each domain in a step, over all processes. By default 128; auto takes 32 on a CPU."""
    epochs: int | None = None  # type: ignore[assignment]
    """Passes over the larger domain. By default 30; auto chooses the steps instead."""

    def __post_init__(self) -> None:
        self.settled()

    def asks_for_adaptation(self) -> bool:
        """Whether an option was given that would mean nothing if the target were not trained on."""
        given = self.base_method, self.shared_norm, self.domain_weight
        return any(option is not None for option in given) or self.global_graph or self.labelled_share > 0

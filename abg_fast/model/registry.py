"""What a method is, and the table of those that are known by name."""

import hashlib
import inspect
import re
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from abg_fast.errors import InputError
from abg_fast.model.outputs import Encoded
from abg_fast.model.settings import Architecture, LossWeights

METHODS: dict[str, type["Method"]] = {}


class Outline(NamedTuple):
    """All that prediction needs to know of a method. It is saved with the model."""

    graphs: int
    separate_norms: bool
    attends: bool  # it has an `attend` of its own, so prediction needs its code


class Method(nn.Module):
    """A way to adapt: which parts the model has, and what is added to its loss.

    `class Mine(Method, name="mine")` makes "mine" a choice of `method`. Its parameters and buffers are
    trained, checkpointed and saved with the model.

    Args:
        config: The model's `Architecture`, such as `config.width`.
        classes: How many there are.

    Attributes:
        graphs: 0 for none, 1 for a graph over frames, 2 for one over videos too.
        separate_norms: Each domain has its own input norm.
        entropy: The entropy of unlabelled target videos (Eq. 9) is part of the loss.
        sees_target: Training takes target batches.
        default_weight: The weight of `forward`'s loss, unless `domain_weight` gives one.
    """

    name: ClassVar[str]
    graphs = 0
    separate_norms = False
    entropy = False
    sees_target = True
    default_weight = 1.0

    def __init_subclass__(cls, name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name is None:
            return
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
            raise InputError(f"a method's name takes small letters, digits, - and _, so not {name!r}")
        if name == "auto" or (name in METHODS and _is_built_in(METHODS[name])):
            raise InputError(f"{name} is a built-in method: choose another name")
        if cls.graphs not in (0, 1, 2) or (cls.graphs and not cls.sees_target):
            raise InputError(f"{name} has graphs={cls.graphs}: give 0, or 1 or 2 if it sees the target")
        cls.name, METHODS[name] = name, cls

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__()

    def forward(
        self, source: Encoded, target: Encoded, labels: Tensor, weights: LossWeights
    ) -> Tensor | None:
        """The loss between the domains, unweighted, or None. `labels` are the source's."""
        return None

    def extra_terms(
        self, source: Encoded, target: Encoded, labels: Tensor, weights: LossWeights
    ) -> dict[str, Tensor]:
        """Further terms of the loss by name, already weighted. Each gets a curve in the report."""
        return {}

    def attend(self, frames: Tensor, aggregator: nn.Module) -> tuple[Tensor, Tensor]:
        """From (videos, K, width), each video's parts and the vector that they add up to."""
        parts = aggregator(frames)
        return parts, parts.sum(1)

    @classmethod
    def outline(cls) -> Outline:
        return Outline(cls.graphs, cls.separate_norms, cls.attend is not Method.attend)

    @classmethod
    def code_digest(cls) -> str:
        """Changes when a user's class is edited, so that its old runs are not taken up. Else empty."""
        code = ""
        for base in cls.__mro__:
            if issubclass(base, Method) and not _is_built_in(base):
                with suppress(OSError, TypeError):  # typed at a prompt, it has no source
                    code += inspect.getsource(base)
        return hashlib.sha256(code.encode()).hexdigest()[:16] if code else ""


def _is_built_in(method: type[Method]) -> bool:
    return method.__module__.startswith("abg_fast.")


class _Absent(Method):
    """In place of a saved model's method that is not defined here. It carries that method's tensors."""

    kept: dict[str, Tensor] = {}  # noqa: RUF012

    def forward(self, source: Encoded, target: Encoded, labels: Tensor, weights: LossWeights) -> None:
        raise InputError(f"to train this model, define its method {self.name} before loading it")

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: value for name, value in self.kept.items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        self.kept = {name.removeprefix(prefix): value for name, value in state_dict.items()}


def method_of_saved(name: str, outline: Outline) -> type[Method]:
    """The method that a file names. A name is only ever looked up: nothing is imported for it."""
    if name in METHODS and METHODS[name].outline() == outline:
        return METHODS[name]
    if outline.attends:
        raise InputError(
            f"the model's method {name!r} has attention of its own, and is not defined as it was: "
            "import its class first, or give its file with --plugin"
        )
    return type("Absent", (_Absent,), {"name": name, **outline._asdict()})

"""What the slab operations take and give."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

SLOPE = 0.01  # of every LeakyReLU


class Shape(NamedTuple):
    sources: int
    targets: int
    features: int
    channels1: int
    channels2: int


class Least(NamedTuple):
    """The sizes from which one form of a product beats another."""

    features: int
    side: int
    pairs: int

    def reached_by(self, sources: int, targets: int, features: int) -> bool:
        return (
            features >= self.features
            and min(sources, targets) >= self.side
            and sources * targets >= self.pairs
        )


class KeptSlabs(NamedTuple):
    """The most source rows at a time once nothing is recomputed."""

    slab: int
    piece: int  # in the last pass
    row_scratch: int  # bytes for each row of a piece


class Sides(NamedTuple):
    source: Tensor
    target: Tensor


class Weight:
    """A matrix (out, in), and the layouts that products have asked for, so that each is made once a call."""

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self._layouts: dict[Callable[[Tensor], Tensor], Tensor] = {}
        self._transposed: Weight | None = None

    def laid_out(self, arrange: Callable[[Tensor], Tensor]) -> Tensor:
        if arrange not in self._layouts:
            self._layouts[arrange] = arrange(self.values)
        return self._layouts[arrange]

    @property
    def transposed(self) -> "Weight":
        if self._transposed is None:
            self._transposed = Weight(self.values.T)
        return self._transposed


class Layer(NamedTuple):
    """leaky_relu(affine(x weightᵀ - centre))."""

    weight: Weight
    centre: Tensor
    affine: Tensor


class Hidden(NamedTuple):
    """The second layer of one slab: Z2 = leaky_relu(affine(z1)) weightᵀ."""

    z1: Tensor  # (P, H1)
    affine: Tensor
    weight: Weight  # (H2, H1)


class HiddenSums(NamedTuple):
    carried: Tensor  # as from `carry`
    sums: Tensor  # (2, H1): Σv and Σv·z1
    dw2: Tensor | None  # (H2, H1), if asked for

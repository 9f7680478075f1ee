"""The backward pass as plain kernels on either side of a library's products, for GPUs and CPUs alike.

Each slab operation is documented at its twin in `TorchBackend`, and each kernel in csrc/launches.h
and csrc/cpu/kernels.h.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from abg_fast.edges.backends.operands import Hidden, HiddenSums, Shape, Weight
from abg_fast.edges.backends.pytorch import TorchBackend


def floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def norm_fields(grad: Tensor | None, z: Tensor, affine: Tensor) -> dict[str, Any]:
    pairs, channels = z.shape
    return {
        "per_pair": grad is not None and grad.ndim == 1,
        "grad": grad,
        "z": z,
        "affine": affine,
        "pairs": pairs,
        "channels": channels,
    }


def pair_fields(source: Tensor, target: Tensor) -> dict[str, Any]:
    targets, features = target.shape
    return {
        "source": source,
        "target": target,
        "sources": source.shape[0],
        "targets": targets,
        "features": features,
    }


class PortableBackend(TorchBackend, ABC):
    compiled = True

    @abstractmethod
    def launch(self, name: str, on: Tensor, **fields: Any) -> None:
        """Run a kernel of the extension in the type, and on the device, of `on`."""

    @abstractmethod
    def norm_sums(self, grad: Tensor, z: Tensor, affine: Tensor, active: Tensor | None = None) -> Tensor:
        """Σu and Σuz, where u = grad · leaky_relu'(affine(z)). `active` is given the activations."""

    @abstractmethod
    def reduce_by_sign(self, dx: Tensor, source: Tensor, target: Tensor, ds: Tensor) -> Tensor:
        """`input_grad` after its product."""

    def norm_grad(self, grad: Tensor, z: Tensor, affine: Tensor, terms: Tensor, out: Tensor) -> Tensor:
        self.launch("norm_grad", z, **norm_fields(grad, z, affine), terms=terms, out=out)
        return out

    def gaps(self, source: Tensor, target: Tensor) -> Tensor:
        gaps = source.new_empty(len(source) * len(target), source.shape[1])
        self.launch("fill_gaps", gaps, **pair_fields(source, target), gaps=gaps)
        return gaps

    def pair_scratch(self, shape: Shape, operand: torch.dtype) -> int:
        return operand.itemsize * (3 * shape.channels1 + 2 * shape.channels2 + shape.features * 17 // 16)

    def score_sums(self, grad: Tensor, z2: Tensor, affine: Tensor) -> Tensor:
        return self.norm_sums(grad, z2, affine)

    def score_grad(self, grad: Tensor, z2: Tensor, affine: Tensor, terms: Tensor) -> Tensor:
        return self.norm_grad(grad, z2, affine, terms, self.empty_slab(z2, *z2.shape))

    def carry(self, dz2: Tensor, layer: Hidden) -> Tensor:
        """The gradient of the activations. Applying the slope again costs less than writing v."""
        return self.linear(dz2, layer.weight.transposed)

    def hidden_sums(self, dz2: Tensor, layer: Hidden, weight_grad: bool) -> HiddenSums:
        carried = self.carry(dz2, layer)
        active = torch.empty_like(carried) if weight_grad else None
        sums = self.norm_sums(carried, layer.z1, layer.affine, active)
        return HiddenSums(carried, sums, None if active is None else self.outer_sum(dz2, active))

    def hidden_grad(self, carried: Tensor, layer: Hidden, terms: Tensor) -> Tensor:
        return self.norm_grad(carried, layer.z1, layer.affine, terms, carried)

    def weight_grad(self, dz: Tensor, source: Tensor, target: Tensor) -> Tensor:
        return self.outer_sum(dz, self.gaps(source, target))

    def input_grad(self, dz: Tensor, weight: Weight, source: Tensor, target: Tensor, ds: Tensor) -> Tensor:
        return self.reduce_by_sign(self.linear(dz, weight.transposed), source, target, ds)

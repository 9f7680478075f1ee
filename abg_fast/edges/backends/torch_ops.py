"""The slab operations in PyTorch: the backend for every device, and the twin of every kernel.

P is the slab's pairs, its source rows times all M target rows. `affine` is (2, H): BatchNorm as a
scale and a shift. Slabs have the operands' type; sums and `affine` are float32 or wider.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.precision import HALF_TYPES, sum_type

SLOPE = 0.01


class Hidden(NamedTuple):
    """The second layer of one slab: Z2 = leaky_relu(affine(z1)) weightᵀ."""

    z1: Tensor  # (P, H1)
    affine: Tensor
    weight: Tensor  # (H2, H1)


class HiddenSums(NamedTuple):
    carried: Tensor  # as from `carry`
    sums: Tensor  # (2, H1): Σv and Σv·z1
    dw2: Tensor | None  # (H2, H1), if asked for


def _suits_onednn(x: Tensor) -> bool:
    """Float32 on a CPU goes to oneDNN, as convolutions do: on AMD it has twice MKL's rate."""
    onednn = torch.backends.mkldnn
    return x.is_cpu and x.dtype == torch.float32 and onednn.is_available() and bool(onednn.enabled)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if _suits_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def _wide(x: Tensor) -> Tensor:
    return x.to(sum_type(x.dtype))


def _column_sums(u: Tensor, z: Tensor) -> Tensor:
    """Σu and Σuz over rows, (2, H). BatchNorm's backward gives both in one pass with no temporary."""
    zero, one = z.new_zeros(z.shape[1]), z.new_ones(z.shape[1])
    backward = torch.ops.aten.native_batch_norm_backward
    _, products, sums = backward(u, z, one, None, None, zero, one, True, 0.0, [False, True, True])
    return torch.stack([sums, products])


def _gaps(source: Tensor, target: Tensor) -> Tensor:
    return (source[:, None] - target).flatten(0, 1)


def _normalized(z: Tensor, affine: Tensor) -> Tensor:
    return torch.addcmul(affine[1], z, affine[0])


def _active(z: Tensor, affine: Tensor) -> Tensor:
    return F.leaky_relu_(_normalized(z, affine), SLOPE)


def _through_leaky_relu(grad: Tensor, y: Tensor, out: Tensor) -> Tensor:
    """out = grad · leaky_relu'(y). Only the sign of y is read."""
    return torch.ops.aten.leaky_relu_backward.grad_input(grad.expand_as(y), y, SLOPE, False, grad_input=out)


def _through_score(grad: Tensor, z2: Tensor, affine: Tensor) -> Tensor:
    """grad (P) · leaky_relu'(affine(z2))."""
    y = _normalized(z2, affine)
    return _through_leaky_relu(grad[:, None], y, y)


def _back_through(dz: Tensor, weight: Tensor, y: Tensor) -> Tensor:
    """(dz weight) · leaky_relu'(y)."""
    grad = _linear(dz, weight.T)
    return _through_leaky_relu(grad, y, grad)


def _apply_terms(u: Tensor, z: Tensor, terms: Tensor) -> Tensor:
    """terms[0]·u + terms[1]·z + terms[2] in the type of z. It overwrites u, which is float32 or wider."""
    return torch.addcmul(terms[2], u, terms[0], out=u).addcmul_(z, terms[1]).to(z.dtype)


def _store(z: Tensor, out: Tensor, measure: bool) -> Tensor | None:
    out.copy_(z)
    return _column_sums(wide := _wide(z), wide) if measure else None


class TorchOps:
    def arranged(self, weight: Tensor) -> Tensor:
        """`weight` laid out for the forward products. oneDNN gains a tenth from contiguous columns."""
        return weight.T.contiguous().T if _suits_onednn(weight) else weight

    def project(
        self, source: Tensor, target: Tensor, weight: Tensor, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        """out = |s - t| weightᵀ - centre. With `measure`, return Σout and Σout², (2, H)."""
        return _store(_linear(_gaps(source, target).abs_(), weight, -centre), out, measure)

    def hidden(
        self, z1: Tensor, affine: Tensor, weight: Tensor, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        """out = leaky_relu(affine(z1)) weightᵀ - centre, all in the operands' type."""
        return _store(_linear(_active(z1, affine), weight, -centre), out, measure)

    def score(self, z2: Tensor, affine: Tensor, weight: Tensor, out: Tensor) -> None:
        """out (P) = leaky_relu(affine(z2)) weight."""
        torch.mv(_active(z2, affine), weight, out=out)

    def hidden_score(
        self,
        z1: Tensor,
        affine: Tensor,
        weight: Tensor,
        centre: Tensor,
        score_affine: Tensor,
        score_weight: Tensor,
        out: Tensor,
    ) -> None:
        """`hidden` and then `score`."""
        z2 = z1.new_empty(len(z1), len(weight))
        self.hidden(z1, affine, weight, centre, z2, False)
        self.score(z2, score_affine, score_weight, out)

    def score_sums(self, grad: Tensor, z2: Tensor, affine: Tensor) -> Tensor:
        """Σu and Σu·z2, (2, H), where u = grad (P) · leaky_relu'(affine(z2))."""
        return _column_sums(_through_score(grad, z2, affine), _wide(z2))

    def score_grad(self, grad: Tensor, z2: Tensor, affine: Tensor, terms: Tensor) -> Tensor:
        """dZ2 = terms[0]·u + terms[1]·z2 + terms[2], with u as in `score_sums`."""
        return _apply_terms(_through_score(grad, z2, affine), z2, terms)

    def carry(self, dz2: Tensor, layer: Hidden) -> Tensor:
        """What `hidden_grad` needs of v = (dz2 weight) · leaky_relu'(affine(z1)).

        Each backend chooses what that is: here, v itself.
        """
        return _back_through(dz2, layer.weight, _normalized(layer.z1, layer.affine).to(dz2.dtype))

    def hidden_sums(self, dz2: Tensor, layer: Hidden, weight_grad: bool) -> HiddenSums:
        active = _active(layer.z1, layer.affine).to(dz2.dtype)
        dw2 = self.outer_sum(dz2, active) if weight_grad else None
        v = _back_through(dz2, layer.weight, active)
        return HiddenSums(v, _column_sums(_wide(v), _wide(layer.z1)), dw2)

    def hidden_grad(self, carried: Tensor, layer: Hidden, terms: Tensor) -> Tensor:
        """dZ1 = terms[0]·v + terms[1]·z1 + terms[2]. It may be written over `carried`."""
        return _apply_terms(_wide(carried), layer.z1, terms)

    def outer_sum(self, a: Tensor, b: Tensor) -> Tensor:
        """aᵀ b, in float32 or wider."""
        if a.is_cuda and a.dtype in HALF_TYPES:
            return torch.mm(a.T, b, out_dtype=torch.float32)
        a, b = _wide(a), _wide(b)
        if not _suits_onednn(a):
            return a.T @ b
        # As the weight gradient of a 1x1 convolution, the one form in which oneDNN takes aᵀ uncopied.
        # An image of one row is up to a quarter faster than one of one column.
        images = (x.view(1, 1, *x.shape).permute(0, 3, 1, 2) for x in (a, b))
        weight = a.new_empty(a.shape[1], 1, 1, b.shape[1]).permute(0, 3, 1, 2)
        plain = ([1, 1], [0, 0], [1, 1], False, [0, 0], 1)  # stride, padding, dilation, ..., groups
        return torch.ops.aten.convolution_backward(*images, weight, None, *plain, [False, True, False])[
            1
        ].flatten(1)

    def weight_grad(self, dz: Tensor, source: Tensor, target: Tensor) -> Tensor:
        """dzᵀ |s - t|, (H, D)."""
        return self.outer_sum(dz, _gaps(source, target).abs_())

    def input_grad(self, dz: Tensor, weight: Tensor, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Σ_j c and -Σ_i c, where c = sign(s - t) · (dz weight). The inputs come unrounded."""
        c = _gaps(source, target).sign_().mul_(_linear(dz, weight.T)).view(len(source), *target.shape)
        return c.sum(1), c.sum(0).neg_()

    def column_normalizers(self, logits: Tensor) -> Tensor:
        """logsumexp_i a, where a = logsigmoid(logits)."""
        return F.logsigmoid(logits).logsumexp(0)

    def row_normalizers(self, logits: Tensor, columns: Tensor) -> Tensor:
        """logsumexp_j (a - columns)."""
        return F.logsigmoid(logits).sub_(columns).logsumexp(1)

    def edges(self, logits: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
        """E = exp(a - columns - rows)."""
        return F.logsigmoid(logits).sub_(columns).sub_(rows[:, None]).exp_()

    def row_sums(self, grad: Tensor, edges: Tensor) -> Tensor:
        """p = Σ_j E·grad."""
        return (grad * edges).sum(1)

    def column_sums(self, grad: Tensor, edges: Tensor, p: Tensor) -> Tensor:
        """q = Σ_i E·(grad - p)."""
        return (grad - p[:, None]).mul_(edges).sum(0)

    def logit_grad(
        self, grad: Tensor, edges: Tensor, logits: Tensor, columns: Tensor, p: Tensor, q: Tensor
    ) -> Tensor:
        """(E·(grad - p) - exp(a - columns)·q) · sigmoid(-logits)."""
        through_columns = F.logsigmoid(logits).sub_(columns).exp_().mul_(q)
        return (grad - p[:, None]).mul_(edges).sub_(through_columns).mul_(logits.neg().sigmoid_())

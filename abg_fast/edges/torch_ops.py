"""The slab operations in PyTorch: the backend for every device, and the twin of every kernel.

P is the slab's pairs, its source rows times all M target rows. `affine` is (2, H): BatchNorm as a
scale and a shift. Slabs have the operands' type; sums and `affine` are float32 or wider.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .precision import HALF_TYPES, sum_type

SLOPE = 0.01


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


def _column_sums(u: Tensor, z: Tensor) -> list[Tensor]:
    """Σu and Σuz over rows. BatchNorm's backward gives both in one pass with no temporary."""
    zero, one = z.new_zeros(z.shape[1]), z.new_ones(z.shape[1])
    backward = torch.ops.aten.native_batch_norm_backward
    _, products, sums = backward(u, z, one, None, None, zero, one, True, 0.0, [False, True, True])
    return [sums, products]


def _gaps(source: Tensor, target: Tensor) -> Tensor:
    return (source[:, None] - target).flatten(0, 1)


def _normalized(z: Tensor, affine: Tensor) -> Tensor:
    return torch.addcmul(affine[1], z, affine[0])


def _through_leaky_relu(grad: Tensor, y: Tensor) -> Tensor:
    """grad · leaky_relu'(y), written over y."""
    grad = grad[:, None].expand_as(y) if grad.ndim == 1 else _wide(grad)
    return torch.ops.aten.leaky_relu_backward.grad_input(grad, y, SLOPE, False, grad_input=y)


def _store(z: Tensor, out: Tensor, measure: bool) -> Tensor | None:
    out.copy_(z)
    return torch.stack(_column_sums(wide := _wide(z), wide)) if measure else None


class TorchOps:
    def project(
        self, source: Tensor, target: Tensor, weight: Tensor, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        """out = |s - t| weightᵀ - centre. With `measure`, return Σout and Σout², (2, H)."""
        return _store(_linear(_gaps(source, target).abs_(), weight, -centre), out, measure)

    def hidden(
        self, z1: Tensor, affine: Tensor, weight: Tensor, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        """out = leaky_relu(affine(z1)) weightᵀ - centre, all in the operands' type."""
        return _store(_linear(F.leaky_relu_(_normalized(z1, affine), SLOPE), weight, -centre), out, measure)

    def score(self, z2: Tensor, affine: Tensor, weight: Tensor, out: Tensor) -> None:
        """out (P) = leaky_relu(affine(z2)) weight."""
        torch.mv(F.leaky_relu_(_normalized(z2, affine), SLOPE), weight, out=out)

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

    def norm_sums(self, grad: Tensor, z: Tensor, affine: Tensor, active: Tensor | None = None) -> Tensor:
        """Σu, Σuz and Σu², (3, H), where u = grad · leaky_relu'(affine(z)).

        `grad` is (P, H), or (P) for all channels alike. `active` receives leaky_relu(affine(z)).
        Only float16's scaling reads Σu², so other types may leave it zero.
        """
        y = _normalized(z, affine)
        if active is not None and active.dtype == y.dtype:
            torch.ops.aten.leaky_relu.out(y, SLOPE, out=active)
        elif active is not None:
            active.copy_(F.leaky_relu(y, SLOPE))
        u = _through_leaky_relu(grad, y)
        squares = u.square().sum(0) if z.dtype == torch.float16 else u.new_zeros(u.shape[1])
        return torch.stack([*_column_sums(u, _wide(z)), squares])

    def norm_grad(self, grad: Tensor, z: Tensor, affine: Tensor, terms: Tensor, out: Tensor) -> None:
        """out = terms[0]·u + terms[1]·z + terms[2], with u as in `norm_sums`. `out` may be `grad`."""
        u = _through_leaky_relu(grad, _normalized(z, affine))
        torch.addcmul(torch.addcmul(terms[2], u, terms[0], out=u), z, terms[1], out=out)

    def product(self, a: Tensor, b: Tensor, out: Tensor) -> None:
        """out = a b."""
        out.copy_(_linear(a, b.T))

    def outer_sum(self, a: Tensor, b: Tensor) -> Tensor:
        """aᵀ b, in float32 or wider."""
        if a.is_cuda and a.dtype in HALF_TYPES:
            return torch.mm(a.T, b, out_dtype=torch.float32)
        a, b = _wide(a), _wide(b)
        if not _suits_onednn(a):
            return a.T @ b
        # As the weight gradient of a 1x1 convolution, the one form in which oneDNN takes aᵀ uncopied.
        images = (x.view(1, len(x), 1, -1).permute(0, 3, 1, 2) for x in (a, b))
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

"""The slab operations in PyTorch: the backend for every device, and the twin of every kernel.

P is the slab's pairs, its source rows times all M target rows. `affine` is (2, H): BatchNorm as a
scale and a shift. Slabs have the operands' type; sums and `affine` are float32 or wider.
"""

from functools import cache, reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.edges.arguments import as_operand, put_back_both, take_both
from abg_fast.edges.backends.operands import SLOPE, Hidden, HiddenSums, KeptSlabs, Layer, Shape, Sides, Weight
from abg_fast.edges.stage import Stage
from abg_fast.precision import HALF_TYPES, sum_type
from abg_fast.row_layers import Found, track
from abg_fast.sizes import round_up

_CPU_SLAB = 2048  # pairs at least: wide products need that many to reach their rate
_CPU_SCRATCH = 32 << 20  # narrow layers take more, up to this; what is alive at once then stays in cache
_GPU_SLAB = 96 * 1024  # pairs: fills the chip with under 256 MiB of scratch at the paper's widths


@cache
def _keep_heap() -> None:
    """Once a block of up to 32 MiB has been freed, glibc keeps twice that much between calls (see
    mallopt). Otherwise a narrow layer spends a third of each step faulting its slabs back in."""
    np.empty(31 << 20, np.uint8)


def _suits_onednn(x: Tensor) -> bool:
    """Float32 on a CPU goes to oneDNN, as convolutions do: on Zen 5 it has twice MKL's rate."""
    onednn = torch.backends.mkldnn
    return x.is_cpu and x.dtype == torch.float32 and onednn.is_available() and bool(onednn.enabled)


def _sums_halves_in_float32(x: Tensor) -> bool:
    """Whether torch.mm takes an `out_dtype` for these operands."""
    if not x.is_cuda or x.dtype not in HALF_TYPES or torch.version.hip:
        return False
    if x.dtype == torch.float16:
        return not torch.backends.cuda.matmul.allow_fp16_accumulation
    return torch.cuda.get_device_capability(x.device) >= (8, 0)


def _by_columns(weight: Tensor) -> Tensor:
    """oneDNN gains a tenth from contiguous columns."""
    return weight.T.contiguous().T


def _linear(x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
    if _suits_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight.laid_out(_by_columns), bias, "none", [], "")
    return F.linear(x, weight.values, bias)


def _onednn_outer_sum(a: Tensor, b: Tensor) -> Tensor:
    """aᵀ b as the weight gradient of a 1x1 convolution, the one form in which oneDNN takes aᵀ uncopied."""
    # An image of one row is up to a quarter faster than one of one column.
    images = (x.view(1, 1, *x.shape).permute(0, 3, 1, 2) for x in (a, b))
    weight = a.new_empty(a.shape[1], 1, 1, b.shape[1]).permute(0, 3, 1, 2)
    plain = ([1, 1], [0, 0], [1, 1], False, [0, 0], 1)  # stride, padding, dilation, ..., groups
    _, grad, _ = torch.ops.aten.convolution_backward(*images, weight, None, *plain, [False, True, False])
    return grad.flatten(1)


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


def _back_through(dz: Tensor, weight: Weight, y: Tensor) -> Tensor:
    """(dz weight) · leaky_relu'(y)."""
    grad = _linear(dz, weight.transposed)
    return _through_leaky_relu(grad, y, grad)


def _apply_terms(u: Tensor, z: Tensor, terms: Tensor) -> Tensor:
    """terms[0]·u + terms[1]·z + terms[2] in the type of z. It overwrites u, which is float32 or wider."""
    return torch.addcmul(terms[2], u, terms[0], out=u).addcmul_(z, terms[1]).to(z.dtype)


def _store(z: Tensor, out: Tensor, measure: bool) -> Tensor | None:
    out.copy_(z)
    return _column_sums(wide := _wide(z), wide) if measure else None


class TorchBackend:
    """A backend says where it runs and how it spends memory, and carries out the slab operations."""

    name = "torch"
    slabbed = True
    """Whether it runs the slab schedule, and not a formula that autograd differentiates."""
    compiled = False
    """Whether it has kernels of its own."""
    launch_bound = False
    """Whether a small operation costs its launch alone, so that fewer of them beat cheaper ones."""
    feature_multiple, channel_multiple = 8, 16
    """On a CPU, channels that end inside a cache line make threads fight over their column sums, which
    then take ten times as long."""

    # Where it runs.

    def mismatch(self, device: torch.device, operand: torch.dtype) -> str:
        """Why it is not made for this device or type, or ""."""
        return ""

    def fault(self, device: torch.device) -> str:
        """Why it cannot run on a device that it is made for, or ""."""
        return ""

    def problem(self, device: torch.device, operand: torch.dtype) -> str:
        """Why it cannot run, or ""."""
        return self.mismatch(device, operand) or self.fault(device)

    def preferred(self, operand: torch.dtype) -> bool:
        """Whether to take it, where it can run, before the next backend in line."""
        return True

    # How it spends memory. Shapes are padded here.

    def padded(self, shape: Shape) -> Shape:
        return Shape(
            shape.sources,
            shape.targets,
            round_up(shape.features, self.feature_multiple),
            round_up(shape.channels1, self.channel_multiple),
            round_up(shape.channels2, self.channel_multiple),
        )

    def pair_scratch(self, shape: Shape, operand: torch.dtype) -> int:
        """Bytes of temporaries that one pair needs at the worst point of the backward pass."""
        return sum_type(operand).itemsize * (5 * shape.channels1 + 4 * shape.channels2 + 3 * shape.features)

    def slab_pairs(self, pair_scratch: int, device_type: str) -> int:
        """The size of slab at which it is fastest."""
        return max(_CPU_SLAB, _CPU_SCRATCH // pair_scratch) if device_type == "cpu" else _GPU_SLAB

    def carried_channels(self, shape: Shape) -> int:
        """The width of what `carry` returns."""
        return shape.channels1

    def inferred_at_once(self, shape: Shape, operand: torch.dtype) -> tuple[int, int] | None:
        """The most source and target rows for `infer`, if it needs no scratch for their pairs."""
        return None

    def slabs_when_kept(self, shape: Shape, operand: torch.dtype, spare: int) -> KeptSlabs | None:
        """Larger slabs, if less scratch is needed once everything is kept. `spare` bytes are left."""
        return None

    def empty_slab(self, like: Tensor, pairs: int, channels: int) -> Tensor:
        _keep_heap()
        return like.new_empty(pairs, channels)

    # Between the passes. `rows` and `columns` are those that dropout keeps, or None for all.

    stage = Stage

    def track(self, batches: list[Found], pairs: int) -> None:
        """Update the norms' running statistics."""
        track(batches, pairs)

    def take(
        self,
        x: Tensor,
        rows: Tensor | None,
        columns: Tensor | None,
        shape: tuple[int, int],
        dtype: torch.dtype,
    ) -> Tensor:
        """A new matrix of that part of x, with zeros up to `shape`."""
        return as_operand(take_both(x, rows, columns, self.launch_bound), shape, dtype)

    def put_back(
        self, x: Tensor, rows: Tensor | None, columns: Tensor | None, shape: tuple[int, int]
    ) -> Tensor:
        """The reverse of `take`, with zeros for what was dropped."""
        return put_back_both(x, rows, columns, shape, self.launch_bound)

    # The forward pass.

    def linear(self, x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
        """x weightᵀ + bias."""
        return _linear(x, weight, bias)

    def first_centre(self, source: Tensor, target: Tensor, weight: Weight) -> tuple[Tensor, Tensor]:
        """The mean of Z1 over a sample of rows, and their Z1 less that mean."""
        sample = self.linear(_gaps(source, target).abs_(), weight)
        centre = sample.mean(0)
        return centre, sample.sub_(centre)

    def second_centre(self, sample: Tensor, affine: Tensor, weight: Weight) -> Tensor:
        """The mean of Z2 over that sample, which it may overwrite."""
        torch.addcmul(affine[1], sample, affine[0], out=sample)
        return self.linear(F.leaky_relu_(sample, SLOPE), weight).mean(0)

    def hidden_affine(self, affine: Tensor, operand: torch.dtype) -> Tensor:
        """`affine` as `hidden` takes it: in the operands' type."""
        if operand == torch.float16:
            # A constant channel can have any scale, since its z is zero; infinity would make that NaN.
            largest = torch.finfo(operand).max
            affine = affine.clamp(-largest, largest)
        return affine.to(operand)

    def project(
        self, source: Tensor, target: Tensor, weight: Weight, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        """out = |s - t| weightᵀ - centre. With `measure`, return Σout and Σout², (2, H)."""
        return _store(_linear(_gaps(source, target).abs_(), weight, -centre), out, measure)

    def hidden(
        self, z1: Tensor, affine: Tensor, weight: Weight, centre: Tensor, out: Tensor, measure: bool
    ) -> Tensor | None:
        """out = leaky_relu(affine(z1)) weightᵀ - centre."""
        return _store(_linear(_active(z1, affine).to(z1.dtype), weight, -centre), out, measure)

    def score(self, z2: Tensor, affine: Tensor, weight: Tensor, out: Tensor) -> None:
        """out (P) = leaky_relu(affine(z2)) weight."""
        torch.mv(_active(z2, affine), weight, out=out)

    def hidden_score(
        self,
        z1: Tensor,
        affine: Tensor,
        weight: Weight,
        centre: Tensor,
        score_affine: Tensor,
        score_weight: Tensor,
        out: Tensor,
    ) -> None:
        """`hidden` and then `score`."""
        z2 = z1.new_empty(len(z1), len(centre))
        self.hidden(z1, affine, weight, centre, z2, False)
        self.score(z2, score_affine, score_weight, out)

    def infer(
        self, source: Tensor, target: Tensor, one: Layer, two: Layer, score: Tensor, out: Tensor
    ) -> None:
        """`project` and then `hidden_score`. The first layer's affine is as `hidden` takes it."""
        z1 = self.empty_slab(source, len(out), len(one.centre))
        self.project(source, target, one.weight, one.centre, z1, False)
        self.hidden_score(z1, one.affine, two.weight, two.centre, two.affine, score, out)

    # The backward pass.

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
        if _sums_halves_in_float32(a):
            return torch.mm(a.T, b, out_dtype=torch.float32)
        a, b = _wide(a), _wide(b)
        if not _suits_onednn(a):
            return a.T @ b
        # oneDNN adds the rows one after another, so the rounding of a long sum would pile up.
        pieces = max(1, round(len(a) / _CPU_SLAB))
        return reduce(Tensor.add_, map(_onednn_outer_sum, a.tensor_split(pieces), b.tensor_split(pieces)))

    def weight_grad(self, dz: Tensor, source: Tensor, target: Tensor) -> Tensor:
        """dzᵀ |s - t|, (H, D)."""
        return self.outer_sum(dz, _gaps(source, target).abs_())

    def input_grad(self, dz: Tensor, weight: Weight, source: Tensor, target: Tensor, ds: Tensor) -> Tensor:
        """ds = Σ_j c, and return dt = -Σ_i c, where c = sign(s - t) · (dz weight). s and t come unrounded."""
        c = _gaps(source, target).sign_().mul_(_linear(dz, weight.transposed))
        c = c.view(len(source), *target.shape)
        torch.sum(c, 1, out=ds)
        return c.sum(0).neg_()

    def first_grads(
        self, dz: Tensor, weight: Weight, operands: Sides, unrounded: Sides, ds: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`weight_grad` and `input_grad`."""
        return self.weight_grad(dz, *operands), self.input_grad(dz, weight, *unrounded, ds)

    # The double normalisation, forward and backward.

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


class ReferenceBackend(TorchBackend):
    """Stands for `edges/reference.py`."""

    name = "reference"
    slabbed = False

"""Each kernel against its PyTorch twin, on the same inputs."""

import pytest
import torch
from support import error

from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.edges.backends.operands import Hidden, Weight

TWIN = backend_named("torch")
TYPES = [torch.float32, torch.float16, torch.bfloat16]
# Source rows, target rows, features, channels: one pair; ragged tiles; tall tiles with a narrow tail.
SHAPES = [(1, 1, 32, 32), (3, 37, 96, 160), (2, 250, 64, 320), (18, 5, 288, 96)]
each_type = pytest.mark.parametrize("dtype", TYPES, ids=str)
each_shape = pytest.mark.parametrize(("n", "m", "d", "h"), SHAPES)


def assert_close(got, want, dtype):
    """Within a rounding or two of `dtype`, in norm."""
    assert got.shape == want.shape
    assert error(got, want) <= max(torch.finfo(dtype).eps, 2e-6)


@pytest.fixture
def draw(device):
    return lambda *shape, dtype=torch.float32: torch.randn(shape).to(device, dtype)


@pytest.fixture(params=[(9, 0), (8, 0)], ids=["hopper-tiles", "portable-tiles"])
def forward(request, device, dtype, monkeypatch):
    from abg_fast.kernels import tiles

    if device.type == "cpu" and dtype == torch.bfloat16:
        pytest.skip("Triton's interpreter computes bfloat16 wrongly")
    machine = tiles.machine_of(device)
    if request.param == (9, 0) != machine.capability:
        pytest.skip("needs Hopper's shared memory")
    if device.type == "cuda" and request.param != machine.capability == (9, 0):
        pytest.skip("Hopper never takes these tiles, and ptxas miscompiles some there; see sass.py")
    monkeypatch.setattr(tiles, "machine_of", lambda device: machine._replace(capability=request.param))
    return backend_named("cuda-portable")


@pytest.fixture(params=["cuda-portable", "cuda-hopper"])
def backward(request, device, dtype):
    hopper = device.type == "cpu" or torch.cuda.get_device_capability(device) == (9, 0)
    if request.param == "cuda-hopper" and (dtype == torch.float32 or not hopper):
        pytest.skip("the fused form is for half types on Hopper")
    return backend_named(request.param)


def filled(operation, like, *shape):
    out = like.new_empty(shape)
    return out, operation(out)


def assert_same_layer(ours, twins, dtype):
    assert_close(ours[0], twins[0], dtype)
    assert_close(ours[1], twins[1], dtype)


@each_type
@each_shape
def test_project(forward, draw, n, m, d, h, dtype):
    args = (
        draw(n, d, dtype=dtype),
        draw(m, d, dtype=dtype),
        Weight(draw(h, d, dtype=dtype) / 8),
        draw(h, dtype=dtype),
    )
    ours, twins = (
        filled(lambda out, o=o: o.project(*args, out, True), args[0], n * m, h) for o in (forward, TWIN)
    )
    assert_same_layer(ours, twins, dtype)
    again, nothing = filled(lambda out: forward.project(*args, out, False), args[0], n * m, h)
    assert nothing is None and torch.equal(again, ours[0])


@each_type
@each_shape
def test_hidden_and_score(forward, draw, n, m, d, h, dtype):
    args = (
        draw(n * m, d, dtype=dtype),
        draw(2, d, dtype=dtype),
        Weight(draw(h, d, dtype=dtype) / 8),
        draw(h, dtype=dtype),
    )
    ours, twins = (
        filled(lambda out, o=o: o.hidden(*args, out, True), args[0], n * m, h) for o in (forward, TWIN)
    )
    assert_same_layer(ours, twins, dtype)

    scoring = draw(2, h), draw(h).abs()
    want, _ = filled(lambda out: TWIN.score(ours[0], *scoring, out), scoring[0], n * m)
    assert_close(
        filled(lambda out: forward.score(ours[0], *scoring, out), want, n * m)[0], want, torch.float32
    )
    assert_close(
        filled(lambda out: forward.hidden_score(*args, *scoring, out), want, n * m)[0], want, torch.float32
    )


@each_type
@each_shape
def test_score_backward(draw, n, m, d, h, dtype):
    ops, terms = backend_named("cuda-portable"), draw(3, h)
    args = draw(n * m), draw(n * m, h, dtype=dtype), draw(2, h)
    assert_close(ops.score_sums(*args), TWIN.score_sums(*args), torch.float32)
    assert_close(ops.score_grad(*args, terms), TWIN.score_grad(*args, terms), dtype)


@each_type
@pytest.mark.parametrize(
    ("pairs", "h1", "h2"), [(1, 32, 32), (111, 160, 96), (500, 320, 64), (90, 96, 288), (5200, 32, 32)]
)
def test_hidden_backward(backward, draw, pairs, h1, h2, dtype):
    """Against the twin in float64, since each form rounds at its own places."""
    dz2, terms = draw(pairs, h2, dtype=dtype), draw(3, h1)
    layer = Hidden(draw(pairs, h1, dtype=dtype), draw(2, h1), Weight(draw(h2, h1, dtype=dtype) / 8))
    exact = Hidden(layer.z1.double(), layer.affine.double(), Weight(layer.weight.values.double()))
    ours, twins = backward.hidden_sums(dz2, layer, True), TWIN.hidden_sums(dz2.double(), exact, True)
    for got, want in zip((*ours.sums, ours.dw2), (*twins.sums, twins.dw2), strict=True):
        assert_close(got, want, dtype)
    dz1 = backward.hidden_grad(ours.carried, layer, terms)
    assert_close(dz1, TWIN.hidden_grad(twins.carried, exact, terms.double()), dtype)

    assert torch.equal(backward.hidden_grad(backward.carry(dz2, layer), layer, terms), dz1)
    alone = backward.hidden_sums(dz2, layer, False)
    assert alone.dw2 is None and torch.equal(alone.sums, ours.sums)


@each_type
@each_shape
def test_weight_grad(backward, draw, n, m, d, h, dtype):
    args = draw(n * m, h, dtype=dtype), draw(n, d, dtype=dtype), draw(m, d, dtype=dtype)
    assert error(backward.weight_grad(*args), TWIN.weight_grad(*args)) < 1e-5


@each_type
@each_shape
def test_input_grad_with_ties(backward, draw, n, m, d, h, dtype):
    args = draw(n * m, h, dtype=dtype), Weight(draw(h, d, dtype=dtype)), draw(n, d).relu(), draw(m, d).relu()
    ours, twins = (filled(lambda ds, o=o: o.input_grad(*args, ds), args[2], n, d) for o in (backward, TWIN))
    assert_same_layer(ours, twins, dtype)


@pytest.mark.parametrize(("n", "m"), [(1, 1), (1, 300), (300, 2), (37, 131)])
@pytest.mark.parametrize("spread", [1, 100])
def test_normalisation(draw, n, m, spread):
    ops, logits, grad = backend_named("cuda-portable"), spread * draw(n, m), draw(n, m)
    columns = TWIN.column_normalizers(logits)
    rows = TWIN.row_normalizers(logits, columns)
    edges = TWIN.edges(logits, columns, rows)
    p = TWIN.row_sums(grad, edges)
    q = TWIN.column_sums(grad, edges, p)
    calls = {
        "column_normalizers": (logits,),
        "row_normalizers": (logits, columns),
        "edges": (logits, columns, rows),
        "row_sums": (grad, edges),
        "column_sums": (grad, edges, p),
        "logit_grad": (grad, edges, logits, columns, p, q),
    }
    for name, args in calls.items():
        torch.testing.assert_close(
            getattr(ops, name)(*args), getattr(TWIN, name)(*args), rtol=1e-4, atol=1e-5
        )

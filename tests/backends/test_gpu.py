"""The layer as only a real GPU shows it: full sizes, streams, threads and 64-bit offsets."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from backends.on_gpu import DEVICE, FLOAT16, REHEARSAL, each_form, needs_cuda, sized
from support import assert_as_accurate_as_eager, error, run_edge, sharpened, variant

from abg_fast import EdgeNetwork

pytestmark = pytest.mark.gpu


def problem(n, m, d, width, backend=DEVICE, precision="bfloat16", **settings):
    n, m, d, width = sized(n, m, d, width)
    edge = sharpened(EdgeNetwork(d, width, backend=backend, precision=precision, **settings))
    return [
        x.to(DEVICE) for x in (edge, torch.randn(n, d).relu(), torch.randn(m, d).relu(), torch.randn(n, m))
    ]


def assert_same_bits(first, second):
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


@each_form
@pytest.mark.parametrize("precision", ["bfloat16", FLOAT16])
@pytest.mark.parametrize("shape", [(160, 160, 2048, 512), (131, 257, 1000, 200), (40, 384, 768, 128)])
def test_errors_are_at_most_twice_eagers(backend, precision, shape):
    assert_as_accurate_as_eager(*problem(*shape, backend, precision))


def test_plain_float32_has_tf32s_mantissa_and_follows_the_flag():
    edge, *data = problem(160, 160, 512, 128, precision="auto")
    assert_as_accurate_as_eager(edge, *data, eager_precision=FLOAT16)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_same_bits(run_edge(edge, *data), run_edge(variant(edge, precision="float32"), *data))


@each_form
@pytest.mark.parametrize("shape", [(640, 640, 2048, 512), (160, 160, 512, 192), (77, 131, 520, 100)])
def test_runs_repeat_bit_for_bit(backend, shape):
    edge, *data = problem(*shape, backend)
    first = run_edge(edge, *data)
    for _ in range(30):
        assert_same_bits(run_edge(edge, *data), first)


@each_form
@pytest.mark.parametrize(("n", "m"), [(1, 70_000), (70_000, 1), (3, 2_000_000), (1_000_000, 2)])
def test_large_and_lopsided_shapes(backend, n, m):
    edge, source, target, cotangent = problem(n, m, 32, 16, backend, FLOAT16, dropout=0.0)
    results = []
    for network in (edge, variant(edge, backend="torch")):
        inputs = [x.clone().requires_grad_() for x in (source, target)]
        logits = network.logits(*inputs)
        results.append([logits, *torch.autograd.grad(logits, [*inputs, network.linear1.weight], cotangent)])
    assert max(map(error, *results)) < 0.05


@each_form
def test_large_offsets_past_two_to_the_31(backend):
    if not REHEARSAL and torch.cuda.get_device_properties(0).total_memory < 24 << 30:
        pytest.skip("needs 24 GiB")
    edge, source, target, cotangent = problem(
        1500, 1500, 64, 512, backend, FLOAT16, dropout=0.0, memory_budget=16 << 30
    )
    plan = edge.plan(1500, 1500, source.device, getattr(torch, FLOAT16), True)
    assert plan.z1 * 1500 * 1024 > 2**31
    large = run_edge(edge, source, target, cotangent)
    small = run_edge(variant(edge, memory_budget=256 << 20), source, target, cotangent)
    twin = run_edge(variant(edge, backend="torch"), source, target, cotangent)
    for name in ("edges", "source", "target", "linear1.weight", "linear2.weight"):
        assert error(small[name], large[name]) < 0.02, name
    assert error(large["edges"][-8:], twin["edges"][-8:]) < 0.01
    assert error(large["source"][-8:], twin["source"][-8:]) < 0.05


@needs_cuda
def test_other_streams_devices_and_threads():
    edge, *data = problem(160, 160, 256, 128, dropout=0.0)
    want = run_edge(edge, *data)
    torch.cuda.synchronize()

    def elsewhere(index):
        device = torch.device("cuda", index % torch.cuda.device_count())
        stream, network, inputs = (
            torch.cuda.Stream(device),
            copy.deepcopy(edge).to(device),
            [x.to(device) for x in data],
        )
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            return {name: x.cpu() for name, x in run_edge(network, *inputs).items()}

    with ThreadPoolExecutor(2) as pool:
        for got in pool.map(elsewhere, range(6)):
            assert_same_bits(got, {name: x.cpu() for name, x in want.items()})

"""What only a real GPU shows: full sizes, streams, threads, graphs and 64-bit offsets."""

import copy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import (
    ROOT,
    assert_as_accurate_as_eager,
    assert_same_weights,
    error,
    make_domain,
    run_edge,
    sharpened,
    variant,
)

import abg_fast
from abg_fast import EdgeNetwork

pytestmark = pytest.mark.gpu
each_form = pytest.mark.parametrize("backend", ["cuda", "cuda-portable"])


def problem(n, m, d, width, backend="cuda", precision="bfloat16", **settings):
    edge = sharpened(EdgeNetwork(d, width, backend=backend, precision=precision, **settings)).cuda()
    return edge, torch.randn(n, d).relu().cuda(), torch.randn(m, d).relu().cuda(), torch.randn(n, m).cuda()


def assert_same_bits(first, second):
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


@each_form
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("shape", [(160, 160, 2048, 512), (131, 257, 1000, 200), (40, 384, 768, 128)])
def test_errors_are_at_most_twice_eagers(backend, precision, shape):
    assert_as_accurate_as_eager(*problem(*shape, backend, precision))


def test_plain_float32_has_tf32s_mantissa_and_follows_the_flag():
    edge, *data = problem(160, 160, 512, 128, precision="auto")
    assert_as_accurate_as_eager(edge, *data, eager_precision="float16")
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
def test_lopsided_shapes(backend, n, m):
    edge, source, target, _ = problem(n, m, 32, 16, backend, "float16", dropout=0.0)
    cotangent, results = torch.randn(n, m).cuda(), []
    for network in (edge, variant(edge, backend="torch")):
        inputs = [x.clone().requires_grad_() for x in (source, target)]
        logits = network.logits(*inputs)
        results.append([logits, *torch.autograd.grad(logits, [*inputs, network.linear1.weight], cotangent)])
    assert max(map(error, *results)) < 0.05


@each_form
def test_offsets_past_two_to_the_31(backend):
    if torch.cuda.get_device_properties(0).total_memory < 24 << 30:
        pytest.skip("needs 24 GiB")
    edge, source, target, cotangent = problem(
        1500, 1500, 64, 512, backend, "float16", dropout=0.0, memory_budget=16 << 30
    )
    assert edge.plan(1500, 1500, source.device, torch.float16, True).z1 * 1500 * 1024 > 2**31
    large = run_edge(edge, source, target, cotangent)
    small = run_edge(variant(edge, memory_budget=256 << 20), source, target, cotangent)
    twin = run_edge(variant(edge, backend="torch"), source, target, cotangent)
    for name in ("edges", "source", "target", "linear1.weight", "linear2.weight"):
        assert error(small[name], large[name]) < 0.02, name
    assert error(large["edges"][-8:], twin["edges"][-8:]) < 0.01
    assert error(large["source"][-8:], twin["source"][-8:]) < 0.05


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


@pytest.mark.parametrize("method", ["abg", "habg"])
def test_the_step_never_waits_for_the_device(method):
    model = abg_fast.ABG(64, 3, method=method, width=32).cuda()
    source, target, labels = *torch.randn(2, 8, 5, 64, device="cuda"), torch.randint(3, (8,), device="cuda")
    for mode in ("default", "error"):  # the first round loads the kernels
        torch.cuda.set_sync_debug_mode(mode)
        try:
            model.loss(model(source, target), labels, labels - 1).backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("aggregator", ["avgpool", "lstm", "trn"])
def test_a_replayed_step_redraws_dropout_and_follows_the_rate(tmp_path, aggregator):
    options = {
        "width": 32,
        "batch_size": 8,
        "steps": 12,
        "frames": 3,
        "method": "habg",
        "aggregator": aggregator,
    }
    replayed, eager = (
        abg_fast.train(
            make_domain(), make_domain(shift=1), tmp_path / str(on), cuda_graphs=on, **options
        ).model
        for on in (True, False)
    )
    assert_same_weights(replayed, eager, 1e-3)
    videos = make_domain(seed=5).centres(slice(None), 3)
    torch.testing.assert_close(
        replayed.predict(videos, batch_size=1), replayed.predict(videos), rtol=0, atol=1e-3
    )


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_is_clean(tool, monkeypatch):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    tests = [sys.executable, "-m", "pytest", "-q", "backends/test_whole.py", "-k", "float16"]
    # Libraries probe the driver with calls that fail harmlessly, and racecheck misreads Triton's sums.
    scope = ["--report-api-errors", "no", *(["--kernel-name", "kns=abg"] if tool == "racecheck" else [])]
    command = ["compute-sanitizer", "--tool", tool, *scope, "--error-exitcode", "9", *tests]
    assert subprocess.run(command, cwd=ROOT / "tests", check=False, timeout=900).returncode == 0

"""The graph layer beside its peers. Unless a name says otherwise: the paper's widths, dropout 0.2,
forward and backward, bfloat16 on a GPU and float32 on a CPU."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from measure import GIB
from workloads import Layer

gpu = pytest.mark.gpu


def test_peers_compute_what_we_do():
    layer = Layer("cpu", 6, 9, features=10, width=4, dropout=0.0)
    sides = torch.randn(6, 10).double(), torch.randn(9, 10).double()
    ours = layer.graph().double()
    for peer in (layer.plain().double(), layer.convolutional().double()):
        for theirs, parameter in zip(peer.parameters(), ours.parameters(), strict=True):
            theirs.data.copy_(parameter.view_as(theirs))
        torch.testing.assert_close(
            list(peer(*sides)), list(ours(*sides)), check_dtype=False, rtol=0, atol=1e-5
        )


@pytest.mark.parametrize(("features", "width", "rounds", "repeats"), [(2048, 512, 5, 1), (40, 64, 21, 10)])
def test_cpu(race, compiled, features, width, rounds, repeats):
    layer = Layer.of("cpu", 32, features=features, width=width)
    contenders = {
        "ours": layer.graph(),
        "eager": layer.plain(),
        "compiled": compiled(layer.plain()),
        "compiled, skipping channels": compiled(layer.graph(backend="reference")),
        "authors'": layer.convolutional(),
    }
    calls = {name: layer.call(module) for name, module in contenders.items()}
    race(f"Layer, 32 videos, D {features}, width {width}", "cpu", calls, {"eager": 1.6}, 0.5, rounds, repeats)


def test_cpu_stays_close_to_its_products(race):
    """The tight guard. Unlike the other peers, this one follows the processor as we do."""
    layer = Layer.of("cpu", 32)
    calls = {"ours": layer.call(layer.graph()), "products alone": layer.products()}
    race(
        "Layer, 32 videos, beside its products",
        "cpu",
        calls,
        {"products alone": 0.7},
        rounds=9,
        floor=layer.floor(),
    )


@pytest.mark.parametrize(
    ("layer", "bar"),
    [
        (Layer("cpu", 301, 77, features=1000, width=200), 1.2),
        (Layer("cpu", 20, 4000, features=512, width=128), 1.2),
        (Layer.of("cpu", 32, training=False), 1.2),
    ],
    ids=["odd", "lopsided", "inference"],
)
def test_cpu_at_other_shapes(race, layer, bar):
    calls = {"ours": layer.call(layer.graph()), "eager": layer.call(layer.plain())}
    race(describe(layer), "cpu", calls, {"eager": bar}, rounds=5)


def describe(layer):
    shape = f"{layer.sources} x {layer.targets} rows, D {layer.features}, width {layer.width}"
    return f"Layer, {shape}" + ("" if layer.training else ", inference")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_256_mib_budget_keeps_the_whole_process_under_1_5_gib():
    code = (
        "from workloads import Layer; from measure import resident_bytes; "
        "layer = Layer.of('cpu', 128, width=64); "
        "layer.call(layer.graph(memory_budget=256 << 20))(); print(resident_bytes('VmHWM'))"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent))
    print(f"\npeak resident {peak / GIB:.2f} GiB")
    assert peak < 1.5 * GIB


@pytest.mark.parametrize(
    ("device", "videos"),
    [
        *(("cpu", n) for n in (8, 16, 32, 64)),
        *(pytest.param("cuda", n, marks=gpu) for n in (32, 64, 128, 256)),
    ],
)
def test_against_batch_size(race, device, videos):
    layer = Layer.of(device, videos)
    calls = {"ours": layer.call(layer.graph()), "eager": layer.call(layer.plain())}
    race(f"Layer, {videos} videos", device, calls, {"eager": 1.0}, rounds=3, videos=videos)


@gpu
@pytest.mark.parametrize(
    ("work", "layer", "backend", "bar", "gib"),
    [
        ("128 videos", Layer.of("cuda", 128), "cuda", 1.75, 2),
        ("256 videos", Layer.of("cuda", 256), "cuda", 1.75, 8),
        ("128 videos, dropout 0", Layer.of("cuda", 128, dropout=0.0), "cuda", 1.45, 2.5),
        ("128 videos, inference", Layer.of("cuda", 128, training=False), "cuda", 1.3, 0.5),
        ("128 videos, portable backward", Layer.of("cuda", 128), "cuda-portable", 1.2, 2.5),
    ],
    ids=["128", "256", "no-dropout", "inference", "portable"],
)
def test_gpu(race, gpu_mode, compiled, work, layer, backend, bar, gib):
    contenders = {
        "ours": layer.graph(backend=backend),
        "eager": layer.plain(),
        "compiled": compiled(layer.plain(), gpu_mode),
    }
    if work == "128 videos":
        contenders["compiled, skipping channels"] = compiled(layer.graph(backend="reference"), gpu_mode)
    calls = {name: layer.call(module) for name, module in contenders.items()}
    race(f"Layer, {work}", "cuda", calls, {"compiled": bar}, gib, floor=layer.floor(), mode=gpu_mode)


@gpu
def test_gpu_with_float32_and_default_settings(race):
    layer = Layer.of("cuda", 128, bfloat16=False)
    calls = {"ours": layer.call(layer.graph()), "authors'": layer.call(layer.convolutional())}
    race("Layer, 128 videos, float32 inputs", "cuda", calls, {"authors'": 10}, 2)


@gpu
@pytest.mark.parametrize(
    "shape",
    [
        (640, 640, 512, 256),
        (333, 1001, 768, 128),
        (517, 203, 1000, 300),
        (320, 320, 4096, 1024),
        (2000, 50, 2048, 512),
    ],
    ids=str,
)
def test_gpu_at_other_shapes(race, gpu_mode, compiled, shape):
    layer = Layer("cuda", *shape)
    calls = {"ours": layer.call(layer.graph()), "compiled": layer.call(compiled(layer.plain(), gpu_mode))}
    race(describe(layer), "cuda", calls, {"compiled": 1.2}, mode=gpu_mode)

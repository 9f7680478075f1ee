"""The graph layer beside its peers. Unless a name says otherwise: the paper's widths, dropout 0.2,
forward and backward, in bfloat16."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from measure import GIB, bars_are_set_for, best_seconds, instruction_set
from workloads import Layer

from abg_fast.edges.backends import cpu_sparse
from abg_fast.edges.backends.cpu_fused import FusedCpuBackend
from abg_fast.edges.backends.processor import has_bfloat16
from abg_fast.edges.backends.pytorch import TorchBackend

gpu, headline = pytest.mark.gpu, pytest.mark.headline


def test_peers_compute_what_we_do():
    layer = Layer("cpu", 6, 9, features=10, width=4, dropout=0.0)
    sides = torch.randn(6, 10).double(), torch.randn(9, 10).double()
    ours = layer.graph().double()
    for peer in (layer.plain(), layer.plain(skip=True), layer.plain(onednn=True), layer.convolutional()):
        peer.double()
        for theirs, parameter in zip(peer.parameters(), ours.parameters(), strict=True):
            theirs.data.copy_(parameter.view_as(theirs))
        torch.testing.assert_close(
            list(peer(*sides)), list(ours(*sides)), check_dtype=False, rtol=0, atol=1e-5
        )


def describe(layer, what="Layer"):
    shape = f"{layer.sources} x {layer.targets}, D {layer.features}, width {layer.width}"
    return f"{what}, {shape}, {'bfloat16' if layer.bfloat16 else 'float32'}" + (
        "" if layer.training else ", inference"
    )


def turns(layer):
    """Rounds, and calls in a row, that take a few seconds."""
    work = layer.sources * layer.targets * layer.width * (layer.features + layer.width)
    return {"rounds": 7, "repeats": 1} if work > 5e9 else {"rounds": 15, "repeats": 3 if work > 1e8 else 30}


def race_edges(race, layer, peers, bars, **facts):
    calls = {name: layer.call(module) for name, module in {"ours": layer.edges(), **peers}.items()}
    race(describe(layer, "Edges"), "cpu", calls, bars, **turns(layer), **facts)


@pytest.fixture(params=[True, False], ids=["bfloat16", "float32"])
def bfloat16(request):
    if request.param and not has_bfloat16():
        pytest.skip("this CPU has no bfloat16 instructions")
    return request.param


@pytest.mark.parametrize(("features", "width", "bar"), [(2048, 512, 1.6), (384, 128, 1.5), (48, 64, 1.5)])
def test_cpu(race, compiled, bfloat16, features, width, bar):
    """The edge network alone. The strongest peer leaves out dropped channels, and has the faster library."""
    layer = Layer.of("cpu", 32, features=features, width=width, bfloat16=bfloat16)
    peers = {"compiled": compiled(layer.plain_edges())}
    strongest = compiled(layer.plain_edges(skip=True))
    if not bfloat16:
        other = compiled(layer.plain_edges(skip=True, onednn=True))
        if best_seconds(layer.call(other), 3) < best_seconds(layer.call(strongest), 3):  # the first compiles
            strongest, peers["compiled, oneDNN"] = other, compiled(layer.plain_edges(onednn=True))
    peers["compiled, strongest"] = strongest
    race_edges(race, layer, peers, {"compiled": bar, "compiled, strongest": 1.15}, at_most_gib=0.3)


@pytest.fixture
def dense(monkeypatch):
    monkeypatch.setattr(cpu_sparse, "pays", lambda *_: False)


def test_cpu_stays_close_to_its_products(race, monkeypatch, dense):
    """A tight guard. Both sides are bound by the same arithmetic, so a busy machine slows them alike."""
    monkeypatch.setattr(FusedCpuBackend, "first_grads", TorchBackend.first_grads)
    layer = Layer.of("cpu", 32, bfloat16=False)
    calls = {"ours": layer.call(layer.edges()), "products alone": layer.products()}
    bar = 0.9 if bars_are_set_for("cpu") else 0.7
    race(describe(layer, "Edges by dense products"), "cpu", calls, {"products alone": bar}, rounds=11)


@pytest.mark.skipif(not instruction_set().startswith("avx"), reason="lookups need AVX2")
def test_cpu_lookups_beat_our_products(race, dense):
    """The tight guard on what the last one leaves out."""
    layer = Layer.of("cpu", 32, bfloat16=False)
    calls = {
        "ours": layer.first_grads(FusedCpuBackend.first_grads),
        "ours, by products": layer.first_grads(TorchBackend.first_grads),
    }
    bar = 1.7 if instruction_set() == "avx2" else 1.3
    race(describe(layer, "First layer's gradients"), "cpu", calls, {"ours, by products": bar})


@pytest.mark.skipif(instruction_set() != "avx2", reason="sparse products are taken only on AVX2")
def test_cpu_sparse_products_beat_our_dense_ones(race):
    """The tight guard on what both of those leave out."""
    layer = Layer.of("cpu", 32, bfloat16=False)
    sparse = layer.first_products()
    calls = {"ours": sparse, "ours, dense": mock.patch.object(cpu_sparse, "pays", lambda *_: False)(sparse)}
    race(describe(layer, "First layer and its weight's gradient"), "cpu", calls, {"ours, dense": 1.2})


@pytest.mark.parametrize(
    ("shape", "training"),
    [
        ((301, 77, 1000, 200), True),
        ((20, 2000, 512, 128), True),
        ((700, 25, 768, 256), True),
        ((96, 96, 1280, 384), True),
        ((333, 250, 100, 50), True),
        ((160, 160, 2048, 512), False),
        ((160, 160, 384, 128), False),
        ((160, 160, 48, 64), False),
    ],
    ids=str,
)
def test_cpu_at_other_shapes(race, compiled, bfloat16, shape, training):
    """Nothing was tuned on the shapes that train here."""
    layer = Layer("cpu", *shape, training=training, bfloat16=bfloat16)
    race_edges(race, layer, {"compiled": compiled(layer.plain_edges())}, {"compiled": 1.1})


@pytest.mark.parametrize(("features", "width"), [(48, 64), (384, 128), (2048, 512)])
@pytest.mark.parametrize(("rows", "bar"), [(10, 0.5), (40, 0.8)])
def test_cpu_with_few_rows(race, bfloat16, features, width, rows, bar):
    layer = Layer("cpu", rows, rows, features, width, bfloat16=bfloat16)
    calls = {"ours": layer.call(layer.graph()), "eager": layer.call(layer.plain())}
    race(describe(layer), "cpu", calls, {"eager": bar}, **turns(layer))


def test_cpu_beside_the_authors_formulation(race):
    layer = Layer.of("cpu", 32, bfloat16=False)
    contenders = {"ours": layer.graph(), "ours, cpu-portable": layer.graph("cpu-portable")}
    contenders |= {
        "ours, torch": layer.graph("torch"),
        "eager": layer.plain(),
        "authors'": layer.convolutional(),
    }
    calls = {name: layer.call(module) for name, module in contenders.items()}
    race(describe(layer), "cpu", calls, {"eager": 1.6, "authors'": 3}, 0.5, rounds=3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_256_mib_budget_keeps_the_whole_process_under_1_5_gib():
    code = (
        "from workloads import Layer; from measure import resident_bytes; "
        "layer = Layer.of('cpu', 128, width=64, bfloat16=False); "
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
    layer = Layer.of(device, videos, bfloat16=device == "cuda" or has_bfloat16())
    calls = {"ours": layer.call(layer.graph()), "eager": layer.call(layer.plain())}
    race(f"Layer, {videos} videos", device, calls, {"eager": 1.0}, rounds=3, videos=videos)


@gpu
@pytest.mark.parametrize(
    ("work", "layer", "backend", "bar", "gib"),
    [
        pytest.param("128 videos", Layer.of("cuda", 128), "cuda", 1.75, 2, marks=headline),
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
        contenders["compiled, strongest"] = compiled(layer.plain(skip=True), gpu_mode)
    calls = {name: layer.call(module) for name, module in contenders.items()}
    race(f"Layer, {work}", "cuda", calls, {"compiled": bar}, gib, floor=layer.floor(), mode=gpu_mode)


@gpu
@headline
def test_gpu_with_float32_and_default_settings(race):
    layer = Layer.of("cuda", 128, bfloat16=False)
    calls = {"ours": layer.call(layer.graph("cuda")), "authors'": layer.call(layer.convolutional())}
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

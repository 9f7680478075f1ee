"""One graph over two processes that differ in backend, in the scale of rows and gradients, and in padding."""

import subprocess
import sys

import torch
import torch.distributed as dist
from support import ROOT, assert_exact, error, sharpened

from abg_fast import FrameBipartiteGraph


def results(rows, group, masked=False, **settings):
    """Nodes and input gradients of `rows` of each side."""
    torch.manual_seed(0)
    graph = sharpened(FrameBipartiteGraph(20, 6, 4, dropout=0.0, process_group=group, **settings))
    dtype = torch.float64 if masked else torch.float32
    sides = torch.randn(2, 40, 20, dtype=dtype) * torch.linspace(1, 6, 40)[:, None]
    masks = (torch.rand(2, 40) < 0.7)[:, rows] if masked else ()
    source, target = (side[rows].requires_grad_() for side in sides)
    out = graph.to(dtype)(source, target, *masks)
    cotangent = torch.randn(40, 40) * torch.where(torch.arange(40) < 15, 1, 100)[:, None]
    (out.edges[0] * cotangent[rows]).sum().backward()
    return [out.edges[0], out.sources[0], out.targets[0], source.grad, target.grad]


def compare(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    own, world = (slice(15), slice(15, None))[rank], dist.group.WORLD
    alone = [value[own] for value in results(slice(None), None, backend="reference")]
    for settings, tolerance in (
        ({"backend": ("auto", "torch")[rank]}, 1e-4),
        ({"precision": "float16"}, 0.05),
    ):
        for got, want in zip(results(own, world, **settings), alone, strict=True):
            assert error(got, want) < tolerance, settings
    assert_exact(results(own, world, True), [value[own] for value in results(slice(None), None, True)])
    dist.destroy_process_group()


def test_processes_agree_with_one(tmp_path):
    paths = [str(ROOT / "tests"), str(ROOT / "tests/layer")]
    code = f"import sys; sys.path += {paths}; import test_group; "
    code += "test_group.compare(int(sys.argv[1]), sys.argv[2])"
    workers = [
        subprocess.Popen([sys.executable, "-c", code, rank, tmp_path / "store"], cwd=ROOT) for rank in "01"
    ]
    try:
        assert [worker.wait(120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()

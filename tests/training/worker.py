"""Run under torchrun by test_processes.py: trains each case in a folder under the first argument."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from support import assert_exact, make_domain

import abg_fast

BASE = {
    "width": 6,
    "batch_size": 7,
    "steps": 5,
    "frames": 3,
    "device": "cpu",
    "precision": "float64",
    "dropout": 0.0,
}
CASES = {
    "abg": {"global_graph": True, "memory_budget": "40KiB"},
    "semi-habg": {"global_graph": True, "method": "habg", "labelled_share": 0.4, "input_norm": "affine"},
    "the-rest": {
        "global_graph": True,
        "normalize": "rows-first",
        "graph_layers": 2,
        "pseudo_edge_weight": 1.0,
        "target_loss": "confusion",
    },
    "separate": {"steps": 1, "method": "abg"},
}
SOURCE, TARGET = make_domain(), make_domain(20, shift=1, seed=1)


def train(out, **options):
    return abg_fast.train(SOURCE, TARGET, out, progress=False, **BASE | options)


def check_the_layer_in_a_users_own_loop():
    torch.manual_seed(0)
    whole, sides = abg_fast.FrameBipartiteGraph(5, 4, 4, dropout=0.0).double(), torch.randn(2, 7, 5).double()
    spread = abg_fast.FrameBipartiteGraph(5, 4, 4, dropout=0.0, process_group=dist.group.WORLD).double()
    spread.load_state_dict(whole.state_dict())
    own = torch.arange(7).tensor_split(dist.get_world_size())[dist.get_rank()]
    results = []
    for graph, rows, mine in ((whole, slice(None), own), (spread, own, slice(None))):
        inputs = [side[rows].requires_grad_() for side in sides]
        out = [layers[0] for layers in graph(*inputs)]
        grads = torch.autograd.grad(sum(x.square().sum() for x in out), inputs)
        results.append([x[mine] for x in (*out, *grads)])
    assert_exact(*results)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    check_the_layer_in_a_users_own_loop()
    root = Path(sys.argv[1])
    for name, options in CASES.items():
        train(root / name, **options)

    # With dropout, processes must agree on the channels; and a resumed job must end as a whole one.
    options = {"global_graph": True, "dropout": 0.3, "checkpoint_seconds": 0}
    whole = train(root / "dropout", **options).model.state_dict()
    for value in whole.values():
        leaders = value.clone()
        dist.broadcast(leaders, 0)
        assert (leaders - value).abs().max() < 1e-12
    if dist.get_rank() == 0:
        for name in ("summary.json", "checkpoints/step-0000000005.safetensors"):
            (root / "dropout" / name).unlink()
        (root / "dropout/model.safetensors").rename(root / "whole.safetensors")
    train(root / "dropout", resume=True, **options)
    dist.destroy_process_group()

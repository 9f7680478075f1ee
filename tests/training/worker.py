"""Run under torchrun by test_processes.py: trains each case in a folder under the first argument."""

import sys
from pathlib import Path

import torch.distributed as dist
from support import make_domain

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
    "separate": {"steps": 1},
}
SOURCE, TARGET = make_domain(), make_domain(20, shift=1, seed=1)


def train(out, **options):
    return abg_fast.train(SOURCE, TARGET, out, progress=False, **BASE | options)


if __name__ == "__main__":
    dist.init_process_group("gloo")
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

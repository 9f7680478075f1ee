"""What several test files share."""

import copy
import json
from pathlib import Path

import numpy as np
import torch

from abg_fast import Domain, EdgeNetwork

ROOT = Path(__file__).parent.parent
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TINY = {"width": 8, "batch_size": 6, "steps": 4, "frames": 3, "device": "cpu"}
TINY_FLAGS = [word for name, value in TINY.items() for word in (f"--{name.replace('_', '-')}", str(value))]


class Vectors:
    def __init__(self, name):
        self.arrays = np.load(ROOT / "tests/vectors" / f"{name}.npz")
        self.config = json.loads(str(self.arrays["config"]))

    def under(self, prefix):
        return {
            k.removeprefix(prefix): torch.tensor(v) for k, v in self.arrays.items() if k.startswith(prefix)
        }


def assert_exact(got, want, tolerance=1e-10):
    torch.testing.assert_close(got, want, rtol=0, atol=tolerance)


def error(got, want):
    return ((got.double() - want.double()).norm() / want.double().norm().clamp_min(1e-300)).item()


def sharpened(network):
    """Fresh weights give nearly uniform edges, which would hide most mistakes."""
    with torch.no_grad():
        for edge in (module for module in network.modules() if isinstance(module, EdgeNetwork)):
            edge.score.weight.mul_(8)
            for norm in (edge.norm1, edge.norm2):
                norm.weight.uniform_(0.5, 1.5)
                norm.bias.normal_(0, 0.3)
                norm.running_mean.normal_(0, 0.2)
                norm.running_var.uniform_(0.2, 0.6)
    return network


def variant(edge, **settings):
    edge = copy.deepcopy(edge)
    for name, value in settings.items():
        setattr(edge, name, value)
    return edge


def run_edge(edge, source, target, cotangent, seed=0):
    """The edge map and every gradient, by name, under a fixed draw of dropout."""
    torch.manual_seed(seed)
    source, target = (x.detach().to(edge.score.weight).requires_grad_() for x in (source, target))
    edges = edge(source, target)
    named = {"source": source, "target": target, **dict(edge.named_parameters())}
    grads = torch.autograd.grad(edges, list(named.values()), cotangent.to(edges))
    return {"edges": edges.detach(), **dict(zip(named, grads, strict=True))}


def errors(edge, source, target, cotangent, draws=6):
    """Each result's error against float64.

    Gradient errors come from a few flipped LeakyReLUs, so luck is evened out: this is the median over
    several problems, and the short vectors count as one.
    """

    def run(network, draw):
        results = run_edge(network, source.roll(draw, 1), target.roll(draw, 1), cotangent.roll(draw, 1), draw)
        short = [results.pop(name).flatten() for name in list(results) if "norm" in name or "score" in name]
        return {**results, "vectors": torch.cat(short)}

    ours, exact = copy.deepcopy(edge), variant(edge, backend="reference", precision="float64").double()
    pairs = [(run(ours, draw), run(exact, draw)) for draw in range(draws)]
    return {name: np.median([error(got[name], want[name]) for got, want in pairs]) for name in pairs[0][0]}


def assert_as_accurate_as_eager(edge, *data, eager_precision=None):
    eager = errors(variant(edge, backend="reference", precision=eager_precision or edge.precision), *data)
    for name, ours in errors(edge, *data).items():
        assert ours <= 2 * eager[name], name


def make_domain(videos=24, shift=0.0, seed=0, names=("a", "b", "c"), frames=4, width=10):
    """Classes that are easy to tell apart."""
    random = np.random.default_rng(seed)
    labels = np.arange(videos) % len(names)
    centres = 2 * np.random.default_rng(99).normal(size=(len(names), width))
    features = centres[labels][:, None] + random.normal(size=(videos, frames, width)) + shift
    return Domain.from_arrays(features.astype(np.float32), labels, names)


def save_domain(path, domain, labels=True):
    arrays = {"labels": domain.labels, "class_names": np.array(domain.class_names)} if labels else {}
    np.savez(path, features=domain.frames.reshape(len(domain), -1, domain.width), **arrays)
    return str(path)


def assert_same_weights(first, second, tolerance=0):
    assert_exact(first.state_dict(), second.state_dict(), tolerance)

"""The calls that are timed. Every contender gets the same inputs and is asked for the same gradients."""

from dataclasses import dataclass

import numpy as np
import torch
from measure import REHEARSAL, place, seconds, size
from peers import Convolutional, PlainEdges, with_plain_edges
from torch import nn

from abg_fast import Domain, EdgeNetwork, FrameBipartiteGraph, TrainConfig
from abg_fast.edges.backends.catalogue import backend_named
from abg_fast.edges.backends.operands import Sides, Weight
from abg_fast.sizes import round_up
from abg_fast.training.loop import batches
from abg_fast.training.step import Step
from abg_fast.training.task import Task
from abg_fast.training.trainer import build_model
from abg_fast.training.world import World

FRAMES = 5


@dataclass
class Layer:
    """One graph layer, at the paper's widths by default, in bfloat16 under autocast or else in float32."""

    device: str
    sources: int
    targets: int
    features: int = 2048
    width: int = 512
    dropout: float = 0.2
    training: bool = True
    bfloat16: bool = True

    def __post_init__(self):
        self.device, self.sources, self.targets = (
            place(self.device),
            size(self.sources, 10),
            size(self.targets, 10),
        )
        self.features, self.width = size(self.features, 16), size(self.width, 16)

    @classmethod
    def of(cls, device, videos, **settings):
        return cls(device, videos * FRAMES, videos * FRAMES, **settings)

    def graph(self, backend="auto", **settings):
        settings["backend"] = "auto" if REHEARSAL else backend
        graph = FrameBipartiteGraph(self.features, self.width, self.width, 1, self.dropout, **settings)
        return graph.to(self.device).train(self.training)

    def plain(self, **form):
        return with_plain_edges(self.graph(), **form).train(self.training)

    def edges(self, **settings):
        """The edge network alone."""
        edges = EdgeNetwork(self.features, self.width, self.dropout, **settings)
        return edges.to(self.device).train(self.training)

    def plain_edges(self, **form):
        edges = PlainEdges(self.features, self.width, self.dropout, **form)
        return edges.to(self.device).train(self.training)

    @property
    def dtype(self):
        return torch.bfloat16 if self.bfloat16 else torch.float32

    def convolutional(self):
        return Convolutional(self.features, self.width, self.dropout).to(self.device).train(self.training)

    def call(self, module):
        """Forward and, in training, the gradients of inputs and weights."""
        generator = torch.Generator().manual_seed(0)
        sides = [
            torch.randn(rows, self.features, generator=generator) for rows in (self.sources, self.targets)
        ]
        sides = [side.to(self.device).requires_grad_(self.training) for side in sides]
        cotangent = torch.randn(self.sources, self.targets, generator=generator).to(self.device)
        wanted, compiled = [*sides, *module.parameters()], hasattr(module, "_orig_mod")

        def work():
            if compiled:
                torch.compiler.cudagraph_mark_step_begin()  # it may replay CUDA graphs
            with (
                torch.set_grad_enabled(self.training),
                torch.autocast(self.device, torch.bfloat16, self.bfloat16),
            ):
                out = module(*sides)
            if self.training and torch.is_tensor(out):
                torch.autograd.grad(out, wanted, cotangent)
            elif self.training:
                _, sources, targets = out
                loss = sources[-1].float().square().mean() + targets[-1].float().square().mean()
                torch.autograd.grad(loss, wanted)

        return work

    def products(self, slab=2560):
        """The kept channels' products and their gradients, with nothing in between. For CPUs."""
        h1, h2 = (round((1 - self.dropout) * width) for width in (2 * self.width, self.width))
        layers = nn.Sequential(nn.Conv2d(self.features, h1, 1, bias=False), nn.Conv2d(h1, h2, 1, bias=False))
        layers.to(self.dtype, memory_format=torch.channels_last)
        pairs, grad = (
            torch.randn(1, 1, slab, width, dtype=self.dtype).permute(0, 3, 1, 2)
            for width in (self.features, h2)
        )
        pairs.requires_grad_()

        def work():
            for _ in range(self.sources * self.targets // slab):
                torch.autograd.grad(layers(pairs), [pairs, *layers.parameters()], grad)

        return work

    def first_layer(self):
        """Features after a ReLU, and the kept channels' weight and output gradient."""
        channels = round_up(round((1 - self.dropout) * 2 * self.width), 16)
        sides = Sides(*(torch.randn(rows, self.features).relu() for rows in (self.sources, self.targets)))
        dz = torch.randn(self.sources * self.targets, channels, dtype=self.dtype)
        return sides, torch.randn(channels, self.features, dtype=self.dtype), dz

    def first_grads(self, take):
        """The first layer's three gradients by `take`, a backend's method."""
        sides, weight, dz = self.first_layer()
        operands, ds = Sides(*(side.to(self.dtype) for side in sides)), torch.empty_like(sides.source)
        return lambda: take(backend_named("cpu-fused"), dz, Weight(weight), operands, sides, ds)

    def first_products(self):
        """The first layer's two products in a step on fixed features, without the ties that help us."""
        (sides, weight, dz), backend = self.first_layer(), backend_named("cpu-fused")
        sides, z, centre = [side.normal_() for side in sides], torch.empty_like(dz), dz[0]

        def work():
            backend.project(*sides, Weight(weight), centre, z, True)
            backend.weight_grad(dz, *sides).contiguous()

        return work

    def floor(self):
        """Seconds for the kept channels' products alone, at the best rate that a large product reaches."""
        kept = 1 - self.dropout * self.training
        per_pair = (
            2 * kept * 2 * self.width * (self.features + kept * self.width) * (3 if self.training else 1)
        )
        side = size(8192 if self.device == "cuda" else 2048, 64)
        a = torch.randn(side, side, device=self.device, dtype=self.dtype)
        image = a.view(1, 64, -1, side).permute(0, 3, 1, 2)
        products = (lambda: a @ a.T, lambda: torch.conv2d(image, a[..., None, None]))
        best = min(seconds(product, self.device, 3) for product in products for _ in range(4))
        return self.sources * self.targets * per_pair * best / (2 * side**3)


def compile_peer(module, mode="default"):
    return module if REHEARSAL else torch.compile(module, mode=mode, dynamic=False)


def fastest_mode(layer):
    """The mode of torch.compile in which the plain formula runs `layer` fastest."""

    def timed(mode):
        torch.compiler.reset()
        work = layer.call(compile_peer(layer.plain(), mode))
        return min(seconds(work, layer.device, 5) for _ in range(4))  # the first compiles and captures

    best = min(("default", "reduce-overhead", "max-autotune"), key=timed)
    torch.compiler.reset()
    return best


def random_domain(videos, features=2048, frames=8, seed=0):
    values = np.random.default_rng(seed).standard_normal((videos, frames, features), np.float32)
    return Domain.from_arrays(values, np.arange(videos) % 12)


def training_step(device, videos, compiler=None, plain=False, **options):
    """The step that `abg-fast train --method abg` runs at the paper's widths, batches included.

    A peer swaps in the plain edge network.
    """
    device, videos, features = place(device), size(videos, 2), size(2048, 16)
    paper = {"method": "abg", "width": size(512, 16), "batch_size": videos, "cuda_graphs": not plain}
    config = TrainConfig(**paper | options).settled()
    task = Task.prepare(*(random_domain(2 * videos, features, seed=seed) for seed in range(2)), None, config)
    world = World(torch.empty(0, device=device).device)
    model = build_model(task, config, world)
    step = Step(with_plain_edges(model) if plain else model, config, world, None)
    if compiler:
        step.network, model.loss_terms = compiler(model), compiler(model.loss_terms)
    stream = enumerate(batches(task, config, world, True, 0, room=8 << 30))

    def work():
        if compiler:
            torch.compiler.cudagraph_mark_step_begin()
        number, batch = next(stream)
        step(number, 0.01, *batch)

    return work

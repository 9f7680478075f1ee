"""One optimisation step, which never waits for the device."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from abg_fast.edges.backends.processor import has_bfloat16
from abg_fast.model.abg import ABG
from abg_fast.model.outputs import Output
from abg_fast.training.config import Settled
from abg_fast.training.guidance import Guidance
from abg_fast.training.replay import Recorder, Replayed
from abg_fast.training.task import DROPOUT
from abg_fast.training.world import World

_REPLAYED_PAIRS = 1 << 20  # above this, kernels are long enough to hide their launches


def uses_bfloat16(config: Settled, device: torch.device) -> bool:
    if config.precision != "auto":
        return config.precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # Without a graph, a CPU's products are too small to repay the conversions.
    return device.type == "cpu" and config.recipe.graphs > 0 and has_bfloat16()


class Step:
    """Forward, backward and update. Call it with the step's number, its rate and a batch."""

    def __init__(
        self,
        model: ABG,
        config: Settled,
        world: World,
        class_weights: Tensor | None,
        guidance: Guidance | None = None,
        targets: int = 0,
    ) -> None:
        """`guidance` comes with `targets`, the target videos in a batch over all processes."""
        self.model, self.config, self.world, self.class_weights = model, config, world, class_weights
        self.parameters, device = list(model.parameters()), world.device
        self.bfloat16 = uses_bfloat16(config, device)
        self.semi_supervised = config.labelled_share > 0
        self.network: Callable[..., Output] = model
        if world.control is not None:
            # Each process keeps its own BatchNorm statistics. PyTorch 2.13 renamed the option.
            renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
            own_buffers: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
            self.network = DistributedDataParallel(model, **own_buffers)
        self.guidance, self.targets = guidance and guidance.to(device), targets
        # Tensors, so that a replayed graph follows the schedule.
        self.progress = torch.zeros((), device=device)
        self.rate = torch.zeros(
            (), device=device, dtype=torch.float64 if device.type == "cpu" else torch.float32
        )
        self.optimizer = torch.optim.SGD(
            self.parameters,
            self.rate,
            config.momentum,
            0,
            config.weight_decay,
            config.momentum > 0,
            fused=True,
        )
        self.momenta = {name: torch.zeros_like(parameter) for name, parameter in model.named_parameters()}
        for parameter, momentum in zip(self.parameters, self.momenta.values(), strict=True):
            self.optimizer.state[parameter]["momentum_buffer"] = momentum
        self.names: list[str] = []
        self.replayed: Replayed | None = None
        if device.type == "cuda" and config.cuda_graphs and world.control is None:
            pairs = (config.batch_size * config.frames) ** 2 if model.recipe.graphs else 0
            state = [*self.parameters, *model.buffers(), *self.momenta.values()]
            state += self.guidance.tensors().values() if self.guidance else ()
            self.replayed = Replayed(Recorder(device), state) if pairs <= _REPLAYED_PAIRS else None

    def restore(self, momenta: dict[str, Tensor]) -> None:
        """Take the leader's momenta in every process, as DistributedDataParallel does its weights."""
        for name, momentum in self.momenta.items():
            if momenta:
                momentum.copy_(momenta[name])
            if self.world.control is not None:
                dist.broadcast(momentum, 0)

    def __call__(self, number: int, rate: float, *batch: Tensor) -> Tensor:
        """`batch` is the source's features and labels, then the target's features, seen labels, hidden
        labels and positions. Returns the measurements that `names` lists, valid until the next call.
        """
        # Dropout follows from the step's number, so a checkpoint needs no generator state.
        entropy = [self.config.seed, DROPOUT, number, self.world.rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
        device = self.world.device
        cuda = device.type == "cuda"
        (torch.cuda.default_generators[device.index] if cuda else torch.default_generator).manual_seed(seed)
        self.rate.fill_(rate)
        self.progress.fill_((number - 1) / (self.config.steps or 1))
        return self.replayed(self._work, *batch) if self.replayed else self._work(*batch)

    def _work(
        self,
        source: Tensor,
        labels: Tensor,
        target: Tensor | None = None,
        seen: Tensor | None = None,
        hidden: Tensor | None = None,
        videos: Tensor | None = None,
    ) -> Tensor:
        self.optimizer.zero_grad()
        dtype = self.parameters[0].dtype
        with torch.autocast(source.device.type, torch.bfloat16, self.bfloat16, cache_enabled=False):
            out = self.network(source.to(dtype), None if target is None else target.to(dtype))
            known = seen if self.semi_supervised else None
            terms = self.model.loss_terms(out, labels, known, self.config, self.class_weights)
        if self.guidance and videos is not None and seen is not None:
            terms |= self.guidance.terms(
                out.target_logits, videos, seen, self.progress, self.config, self.world, self.targets
            )
        loss = torch.stack(list(terms.values())).sum()
        measured = {"loss": loss.detach()} | {f"{name}_loss": term.detach() for name, term in terms.items()}
        measured["source_accuracy"] = 100 * (out.source_logits.argmax(1) == labels).float().mean()
        if hidden is not None:
            measured["target_right"] = (out.target_logits.argmax(1) == hidden).sum()
            measured["target_known"] = (hidden >= 0).sum()
        del out  # its N x M matrices can then be freed as the backward pass goes by
        loss.backward()
        measured["gradient_norm"] = nn.utils.clip_grad_norm_(self.parameters, self.config.clip_norm)
        self.optimizer.step()
        self.names = list(measured)
        return torch.stack([value.float() for value in measured.values()])

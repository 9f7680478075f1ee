"""One optimisation step, which never waits for the device."""

import gc
from collections.abc import Callable

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from abg_fast.model.abg import ABG
from abg_fast.model.outputs import Output
from abg_fast.training.config import TrainConfig
from abg_fast.training.task import DROPOUT
from abg_fast.training.world import World

_REPLAYED_PAIRS = 1 << 20  # above this, kernels are long enough to hide their launches
_WARM_UP = 3  # eager steps before capture, which load every kernel


def uses_bfloat16(config: TrainConfig, device: torch.device) -> bool:
    if config.precision == "auto":
        return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return config.precision == "bfloat16"


class Step:
    """Forward, backward and update. Call it with the step's number, its rate and a batch."""

    def __init__(self, model: ABG, config: TrainConfig, world: World, class_weights: Tensor | None) -> None:
        self.model, self.config, self.world, self.class_weights = model, config, world, class_weights
        self.parameters, device = list(model.parameters()), world.device
        self.bfloat16 = uses_bfloat16(config, device)
        self.semi_supervised = config.labelled_share > 0
        self.network: Callable[..., Output] = model
        if world.control is not None:
            self.network = DistributedDataParallel(model, broadcast_buffers=False)
        # A tensor, so that a replayed graph follows the schedule.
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
        self.replayed: _Replayed | None = None
        pairs = (config.batch_size * config.frames) ** 2 if model.recipe.graphs else 0
        if (
            device.type == "cuda"
            and config.cuda_graphs
            and world.control is None
            and pairs <= _REPLAYED_PAIRS
        ):
            self.replayed = _Replayed()

    def restore(self, momenta: dict[str, Tensor]) -> None:
        """Take the leader's momenta in every process, as DistributedDataParallel does its weights."""
        for name, momentum in self.momenta.items():
            if momenta:
                momentum.copy_(momenta[name])
            if self.world.control is not None:
                dist.broadcast(momentum, 0)

    def __call__(self, number: int, rate: float, *batch: Tensor) -> Tensor:
        """`batch` is the source's features and labels, then the target's features, seen and hidden labels.

        Returns the measurements that `names` lists, valid until the next call.
        """
        # Dropout follows from the step's number, so a checkpoint needs no generator state.
        entropy = [self.config.seed, DROPOUT, number, self.world.rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
        device = self.world.device
        cuda = device.type == "cuda"
        (torch.cuda.default_generators[device.index] if cuda else torch.default_generator).manual_seed(seed)
        self.rate.fill_(rate)
        return self.replayed(self._work, *batch) if self.replayed else self._work(*batch)

    def _work(
        self,
        source: Tensor,
        labels: Tensor,
        target: Tensor | None = None,
        seen: Tensor | None = None,
        hidden: Tensor | None = None,
    ) -> Tensor:
        self.optimizer.zero_grad()
        dtype = self.parameters[0].dtype
        with torch.autocast(source.device.type, torch.bfloat16, self.bfloat16, cache_enabled=False):
            out = self.network(source.to(dtype), None if target is None else target.to(dtype))
            seen = seen if self.semi_supervised else None
            terms = self.model.loss_terms(out, labels, seen, self.config, self.class_weights)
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


class _Replayed:
    """Runs `work` eagerly a few times, then captures it as a CUDA graph and replays that."""

    def __init__(self) -> None:
        self.calls = 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, work: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        self.calls += 1
        if self.calls <= _WARM_UP:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = work(*tensors)
            torch.cuda.current_stream().wait_stream(self.stream)
            return result
        if self.calls == _WARM_UP + 1:
            self.inputs = [tensor.clone() for tensor in tensors]
            gc.collect()  # an earlier graph that was collected during the capture would break it
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.result = work(*self.inputs)
        for place, tensor in zip(self.inputs, tensors, strict=True):
            place.copy_(tensor)
        self.graph.replay()
        return self.result

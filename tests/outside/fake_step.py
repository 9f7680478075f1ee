"""The trainer's step on fake CUDA tensors, which have types, shapes and devices but no values.

Prints, for each case, what would break a CUDA graph or fail on a GPU. Needs no_accelerator.cpp preloaded.
"""

import json
import traceback
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
import torch._dynamo
import triton
from doubles import Watching
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._pytree import tree_leaves

from abg_fast import ABG, TrainConfig
from abg_fast.edges.backends import choice, cuda, extension
from abg_fast.model.registry import METHODS
from abg_fast.model.settings import Architecture
from abg_fast.training.guidance import NEIGHBOURS, Guidance
from abg_fast.training.step import Step
from abg_fast.training.world import World

GPU, VIDEOS, FEATURES, CLASSES = torch.device("cuda", 0), 8, 64, 3
EVERYTHING = {
    "labelled_share": 0.3,
    "pseudo_edge_weight": 0.1,
    "target_loss": "confusion",
    "input_norm": "affine",
    "graph_layers": 2,
}
CASES = [
    *({"method": method} for method in ("auto", *METHODS)),
    *({"method": "habg", "aggregator": name, **EVERYTHING} for name in ("avgpool", "trn")),
    *({"method": "abg", "backend": name} for name in ("cuda-portable", "torch", "reference")),
    *({"method": "abg", "precision": "float32", "backend": name} for name in ("auto", "torch", "reference")),
    {"method": "abg", "memory_budget": "40KiB"},
]


class Audit(Watching):
    """Notes every operation that involves the host."""

    def __init__(self):
        super().__init__()
        self.faults = set()

    def watch(self, operation, args, kwargs):
        if "_fused_sgd_" in str(operation):  # it has no meta kernel
            for weight, *others in zip(*args, strict=True):
                assert all(
                    (x.dtype, x.shape, x.stride()) == (weight.dtype, weight.shape, weight.stride())
                    for x in others
                )
            assert kwargs["lr"].is_cuda and kwargs["lr"].dtype == torch.float32
            return None
        result = operation(*args, **kwargs)
        if any(isinstance(x, torch.Tensor) and x.is_cpu for x in tree_leaves((args, kwargs, result))):
            self.faults.add(f"{operation} on the host, {last_of_ours(traceback.extract_stack())}")
        return result


def last_of_ours(frames):
    frame = [frames[-1], *(frame for frame in frames if "/abg_fast/" in frame.filename)][-1]
    return f"at {frame.filename}:{frame.lineno}"


def launch(device, fields=None):
    """Stands for any function of the extension, and refuses the tensors that it would."""
    for name, value in (fields or {}).items():
        assert not torch.is_tensor(value) or (value.device == device and value.is_contiguous()), name


def pretend():
    """An H100 on which kernels are launched and do nothing."""
    card = SimpleNamespace(major=9, minor=0, total_memory=80 << 30, multi_processor_count=132)
    library = extension.CUDA.library()
    inert = {name: launch for name in dir(library) if callable(getattr(library, name)) and name[0] != "_"}

    class Device(nullcontext):
        pass

    for patch in [
        mock.patch.multiple(library, **inert),
        mock.patch.object(choice, "verdict", lambda *_: ""),
        mock.patch.object(cuda, "place_of", lambda tensor: {}),
        mock.patch.object(triton.JITFunction, "run", lambda *_, **__: None),
        mock.patch.object(FakeTensor, "data_ptr", lambda x: x.storage_offset() * x.element_size()),
        mock.patch("torch.cuda.device", Device),
        mock.patch("torch.cuda.current_device", lambda: 0),
        mock.patch("torch.cuda.get_device_capability", lambda *_: (9, 0)),
        mock.patch("torch.cuda.get_device_properties", lambda *_: card),
        mock.patch("torch.cuda.is_bf16_supported", lambda *_, **__: True),
        mock.patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False),
        mock.patch.object(torch.optim.Optimizer, "_accelerator_graph_capture_health_check", create=True),
        mock.patch.object(torch.optim.SGD, "__init__", without_reading_the_rate(torch.optim.SGD.__init__)),
    ]:
        patch.start()


def without_reading_the_rate(initialise):
    def patched(optimizer, parameters, rate, *args, **kwargs):
        initialise(optimizer, parameters, 0.0, *args, **kwargs)
        optimizer.param_groups[0]["lr"] = rate

    return patched


def take_step(options, audit, plant):
    sizes = {"batch_size": VIDEOS, "frames": 3, "width": 32, "cuda_graphs": False}
    config = TrainConfig(**sizes | options).settled()
    with GPU:
        settings = config.part(Architecture) | config.model_options() | {"method": config.recipe}
        model = ABG(FEATURES, CLASSES, **settings)
        features, labels = torch.randn(VIDEOS, 3, FEATURES), torch.zeros(VIDEOS, dtype=torch.long)
        neighbours, weights = labels.new_zeros(VIDEOS, NEIGHBOURS), torch.ones(CLASSES)
        guidance = Guidance.start(neighbours, labels, torch.ones(VIDEOS, CLASSES))
    step = Step(model, config, World(GPU), weights, guidance if options["method"] == "auto" else None, VIDEOS)
    model.classifier.register_forward_hook(lambda module, inputs, logits: plant(logits))
    target = (features, labels, labels, labels) if model.recipe.sees_target else ()
    with audit:
        assert step._work(features, labels, *target).is_cuda
    assert not [name for name, parameter in model.named_parameters() if parameter.grad is None]


def faults_of(options, plant=lambda logits: None):
    audit = Audit()
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.autograd.set_multithreading_enabled(False):
            take_step(options, audit, plant)
    except Exception as error:  # reading a value is one of them
        audit.faults.add(f"{error!r} {last_of_ours(traceback.extract_tb(error.__traceback__))}")
    return sorted(audit.faults)


if __name__ == "__main__":
    pretend()
    assert choice.choose_backend("auto", GPU, torch.bfloat16) == "cuda-hopper"
    found = {str(options): faults_of(options) for options in CASES}
    planted = {
        "a wait": faults_of({"method": "abg"}, lambda logits: logits / logits.max().item()),
        "a copy": faults_of({"method": "abg"}, lambda logits: logits + torch.ones(CLASSES).to(GPU)),
    }
    print(json.dumps({"cases": found, "planted": planted}, indent=1))

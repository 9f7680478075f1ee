"""Taking any number of videos through a model, a batch at a time, and leaving the model as it was."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from abg_fast.domains.domain import Domain
from abg_fast.errors import InputError
from abg_fast.model.outputs import Embedded
from abg_fast.replicas import first_weight


def as_domain(features: Any, name: str, width: int) -> Domain:
    domain = features if isinstance(features, Domain) else Domain.from_arrays(features, origin=name)
    if domain.width != width:
        raise InputError(f"{domain.origin} has width {domain.width}, but the model takes {width}")
    return domain


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode, without gradients or autocast. Each part gets its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad(), torch.autocast(first_weight(model).device.type, enabled=False):
            yield
    finally:
        for module, training in modes:
            module.training = training


def in_batches(
    domain: Domain, embed: Callable[[slice], Embedded], batch_size: int, progress: bool
) -> Iterator[Embedded]:
    """`embed` of each batch of the videos. One that has no finite prediction is refused by name."""
    hidden = None if progress else True
    with tqdm(total=len(domain), desc="predict", unit="video", delay=2, disable=hidden) as bar:
        for first in range(0, len(domain), batch_size):
            batch = embed(slice(first, first + batch_size))
            finite = batch.probabilities.isfinite().all(1).tolist()
            if not all(finite):
                raise InputError(
                    f"{domain.origin}: video {domain.ids[first + finite.index(False)]} has no finite "
                    "prediction; its features are far outside the range that the model was trained on"
                )
            bar.update(len(finite))
            yield batch

"""The edge network computes from its layers' weights, and never calls them. This checks that it may."""

from collections.abc import Iterable

import torch.distributed as dist
from torch import nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from abg_fast.row_layers import Pointwise

# PyTorch's own hooks that set a weight before each call, and do not look at the input.
_WEIGHT_HOOKS = (BasePruningMethod, SpectralNorm, WeightNorm)


def obstacle(name: str, layer: nn.Module, spread: bool) -> str:
    """What calling this layer would do that its weights do not show, or "".

    `spread` says whether the statistics are taken over a process group.
    """
    if not name.startswith("norm"):
        plain = type(layer).forward is Pointwise.forward and (layer.bias is not None) == (name == "score")
    elif isinstance(layer, nn.SyncBatchNorm):
        if layer.training and not spread and dist.is_initialized() and dist.get_world_size() > 1:
            return f"{name} is a SyncBatchNorm (process_group= takes statistics over processes)"
        plain = layer.affine
    else:
        plain = type(layer).forward is nn.BatchNorm1d.forward and bool(layer.affine)
    if not plain or "forward" in layer.__dict__:
        return f"{name} has been replaced or wrapped, and is now a {type(layer).__name__}"
    if layer._forward_hooks or layer._backward_hooks or layer._backward_pre_hooks:
        return f"{name} has a hook"
    for hook in layer._forward_pre_hooks.values():
        if not isinstance(hook, _WEIGHT_HOOKS):
            return f"{name} has a hook"
    return ""


def refresh_weights(layers: Iterable[nn.Module]) -> None:
    """Let pruning, spectral norm and weight norm set the weights, as they would before a call."""
    for layer in layers:
        for hook in layer._forward_pre_hooks.values():
            hook(layer, ())

"""Reading checkpoints of the authors' code, which hold weights but no configuration."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from abg_fast.checks import check_choice
from abg_fast.errors import InputError
from abg_fast.model.alignment import Critic, ScaleCritics, attention
from abg_fast.model.methods import Conditional
from abg_fast.model.settings import Architecture
from abg_fast.pickles import load_plain

Attention = Literal["none", "TransAttn"]  # their --use_attn

# Their modules that take part in prediction or in ABG's loss. They build several more and never use them.
_RENAMES = {
    r"bn_shared_S\.": "input_norms.source.",
    r"bn_shared_T\.": "input_norms.target.",
    r"GNN_frame\.": "frame_graph.",
    r"GNN_video\.": "video_graph.",
    r"rnn\.": "aggregator.rnn.",
    r"TRN\.fc_fusion_scales\.(\d+)\.1\.": r"aggregator.scales.\1.",
    r"fc_classifier_video_source\.": "classifier.",
    r"label_embedding\.": "alignment.label_embedding.",
    r"fc_feature_domain_video\.": "alignment.critic.0.",
    r"fc_classifier_domain_video\.": "alignment.critic.2.",
}
# What their attention reads, for each aggregator. Their RNNs ignore it.
_ATTENTION_RENAMES = {
    "avgpool": {
        r"fc_classifier_source\.": "alignment.frame_classifier.",
        r"fc_feature_domain\.": "alignment.frame_critic.0.",
        r"fc_classifier_domain\.": "alignment.frame_critic.2.",
    },
    "trn": {r"relation_domain_classifier_all\.": "alignment.scale_critics."},
}
_ATTENTION_OUTPUTS = {"avgpool": "fc_classifier_domain", "trn": "relation_domain_classifier_all.0.2"}
_UNSUPPORTED = {
    r"fc_\w+_target\.": "separate target weights (share_params N)",
    r"attn_layer\.": "general attention (use_attn general)",
    r"tcl_": "temporal convolutions (frame_aggregation temconv)",
    r"TRN\.classifier\.": "single-scale TRN (frame_aggregation trn)",
    r"rnn\.\w+_reverse": "a bidirectional RNN",
    r"rnn\.\w+_l[1-9]": "an RNN of several layers",
    r"alpha$": "AutoDIAL's mixing of the domains",
}
# Their graph's names, or ours where it was swapped in.
_FIRST_WEIGHTS = r"frame_graph\.(node2edge_net\d+\.sim_network\.conv0|layers\.\d+\.edge\.linear1)\.weight"
_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
_POOLED_STEPS = 5  # their RNNs see frames max-pooled to this many steps


class TransAttn(Conditional):
    """ABG with their transferable attention. It is for imported models, and no choice of `train`."""

    name = "abg-transattn"

    def __init__(self, config: Architecture, classes: int) -> None:
        super().__init__(config, classes)
        self.scale_critics = ScaleCritics(config)
        if not self.scale_critics:
            self.frame_classifier, self.frame_critic = nn.Linear(config.width, classes), Critic(config.width)

    def attend(self, frames: Tensor, aggregator: nn.Module) -> tuple[Tensor, Tensor]:
        if self.scale_critics:
            parts = aggregator(frames)
            return parts, (parts * attention(self.scale_critics(parts))).sum(1)
        # For a source video they embed its true label, which a prediction does not have.
        guess = self.label_embedding(self.frame_classifier(frames).softmax(-1))
        return super().attend(frames * attention(self.frame_critic(frames + guess)), aggregator)


class HierarchicalTransAttn(TransAttn):
    name, graphs = "habg-transattn", 2


IMPORTED_METHODS = {method.name: method for method in (TransAttn, HierarchicalTransAttn)}


class Checkpoint(NamedTuple):
    weights: dict[str, Tensor]  # under our names
    inferred: dict[str, Any]  # what the shapes show
    assumed: dict[str, Any]  # what they do not, as in the authors' scripts

    def settings(self, options: Mapping[str, Any]) -> dict[str, Any]:
        for name, value in self.inferred.items():
            if options.get(name, value) != value:
                raise InputError(f"the checkpoint has {name}={value}, not {options[name]}")
        settings = {**self.assumed, **self.inferred, **options}
        if settings["aggregator"] in ("lstm", "gru") and settings["frames"] != _POOLED_STEPS:
            raise InputError(
                f"cannot reproduce the authors' {settings['aggregator']} at {settings['frames']} frames: "
                f"their code first pools frames to {_POOLED_STEPS} steps"
            )
        return settings | {"method": IMPORTED_METHODS.get(settings["method"], settings["method"])}


def load_file(path: Path) -> Any:
    """Unpickle tensors and plain values only. NumPy scalars are let through: scores are saved as such."""
    scalar = np.float64().__reduce__()[0]
    numbers = [np.dtype, *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8"))]
    try:
        with torch.serialization.safe_globals([scalar, (scalar, "numpy.core.multiarray.scalar"), *numbers]):  # type: ignore[list-item]
            return load_plain(path)
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        raise InputError(
            f"{path} is truncated, or is not a checkpoint of tensors and plain values; "
            "nothing in it was executed"
        ) from error


def read(checkpoint: Mapping[str, Any], use_attn: Attention | None = None) -> Checkpoint:
    state = checkpoint.get("state_dict", checkpoint) if isinstance(checkpoint, Mapping) else None
    if not isinstance(state, Mapping):
        raise InputError("expected a checkpoint of the authors' code, or its state dict")
    state = {str(key).removeprefix("module."): value for key, value in state.items()}
    for key in state:
        for pattern, what in _UNSUPPORTED.items():
            if re.match(pattern, key):
                raise InputError(f"cannot reproduce this checkpoint: {key} shows {what}")
    weights = _renamed(state, _RENAMES)
    inferred, assumed = _infer(weights)
    if use_attn is not None:
        check_choice("use_attn", use_attn, Attention)
    if (aggregator := inferred["aggregator"]) in _ATTENTION_RENAMES:
        if use_attn == "TransAttn":
            weights |= _renamed(state, _ATTENTION_RENAMES[aggregator])
            inferred["method"] += "-transattn"
        elif use_attn is None:
            _rule_out_attention(state, checkpoint.get("optimizer"), _ATTENTION_OUTPUTS[aggregator])
    return Checkpoint(weights, inferred, assumed)


def _renamed(state: Mapping[str, Any], renames: Mapping[str, str]) -> dict[str, Tensor]:
    weights = {}
    for key, value in state.items():
        for pattern, ours in renames.items():
            if re.match(pattern, key):
                if not isinstance(value, Tensor) or not value.isfinite().all():
                    raise InputError(f"the checkpoint's {key} is not a tensor of finite numbers")
                weights[re.sub(f"^{pattern}", ours, key)] = value
    return weights


def _rule_out_attention(state: Mapping[str, Any], optimizer: Any, layer: str) -> None:
    """Attention has no weights of its own, but it trains a critic, whose last `layer` this is.

    So does a domain loss at that level. Only an untrained critic settles the question.
    """
    bias = state.get(f"{layer}.bias")
    if not isinstance(bias, Tensor) or not bias.any():  # as their frame critic starts
        return
    if not isinstance(optimizer, Mapping) or _had_gradients(state, optimizer, f"{layer}.weight"):
        raise InputError(
            "the weights do not show whether this was trained with attention. Give --use-attn (use_attn in "
            "Python) as it was in training: none in the authors' shell scripts, TransAttn by their default"
        )


def _had_gradients(state: Mapping[str, Any], optimizer: Mapping[str, Any], name: str) -> bool:
    """False only where the optimiser's state shows that the loss never reached this weight."""
    names = [key for key in state if not key.endswith(_BUFFERS)]
    try:
        places = dict(zip(names, optimizer["param_groups"][0]["params"], strict=True))
        if places[name] not in optimizer["state"]:
            return not optimizer["state"]
        momentum = optimizer["state"][places[name]]["momentum_buffer"]
        # On several GPUs an unused weight gets a zero gradient, which leaves weight decay alone.
        return bool(F.cosine_similarity(momentum.flatten(), state[name].flatten(), 0) < 0.9999)
    except (LookupError, ValueError, TypeError, AttributeError, RuntimeError):  # another optimiser's layout
        return True


def _infer(weights: Mapping[str, Tensor]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that the shapes show, and those that they do not."""
    firsts = [value for key, value in weights.items() if re.fullmatch(_FIRST_WEIGHTS, key)]
    if not firsts or "classifier.weight" not in weights:
        raise InputError("this is not an ABG checkpoint: it lacks GNN_frame or fc_classifier_video_source")
    doubled, in_features = firsts[0].shape[:2]
    inferred: dict[str, Any] = {
        "in_features": in_features,
        "num_classes": len(weights["classifier.weight"]),
        "width": doubled // 2,
        "method": "habg" if any(key.startswith("video_graph.") for key in weights) else "abg",
        "graph_layers": len(firsts),
        "input_norm": "affine" if "input_norms.source.weight" in weights else "none",
        "aggregator": "avgpool",
    }
    assumed: dict[str, Any] = {"frames": 5, "dropout": 0.2, "normalize": "columns-first"}
    if (recurrent := weights.get("aggregator.rnn.weight_hh_l0")) is not None:
        inferred["aggregator"] = "lstm" if len(recurrent) == 4 * recurrent.shape[1] else "gru"
    elif (widest := weights.get("aggregator.scales.0.weight")) is not None:
        if len(widest) != inferred["width"]:
            raise InputError(
                f"cannot reproduce a TRN of width {len(widest)} on nodes of width {inferred['width']}"
            )
        inferred |= {"aggregator": "trn", "frames": widest.shape[1] // inferred["width"]}
        del assumed["frames"]
    return inferred, assumed


def fill(model: nn.Module, checkpoint: Checkpoint) -> None:
    try:
        model.to(checkpoint.weights["classifier.weight"].dtype).load_state_dict(checkpoint.weights)
    except RuntimeError as error:
        raise InputError(f"cannot reproduce this checkpoint: {error}") from error

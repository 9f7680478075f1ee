"""Reading checkpoints of the authors' code, which hold weights but no configuration."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from abg_fast.errors import InputError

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
_UNSUPPORTED = {
    r"fc_\w+_target\.": "separate target weights (share_params N)",
    r"attn_layer\.": "general attention (use_attn general)",
    r"tcl_": "temporal convolutions (frame_aggregation temconv)",
    r"TRN\.classifier\.": "single-scale TRN (frame_aggregation trn)",
    r"rnn\.\w+_reverse": "a bidirectional RNN",
    r"rnn\.\w+_l[1-9]": "an RNN of several layers",
    r"alpha$": "AutoDIAL's mixing of the domains",
}
_FIRST_WEIGHT = "frame_graph.node2edge_net0.sim_network.conv0.weight"
_POOLED_STEPS = 5  # their RNNs see frames max-pooled to this many steps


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
        return settings


def load_file(path: Path) -> Any:
    """Unpickle tensors and plain values only. NumPy scalars are let through: scores are saved as such."""
    scalar = np.float64().__reduce__()[0]
    numbers = [np.dtype, *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8"))]
    try:
        with torch.serialization.safe_globals([scalar, (scalar, "numpy.core.multiarray.scalar"), *numbers]):  # type: ignore[list-item]
            return torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        raise InputError(
            f"{path} is truncated, or is not a checkpoint of tensors and plain values; "
            "nothing in it was executed"
        ) from error


def read(checkpoint: Mapping[str, Any]) -> Checkpoint:
    state = checkpoint.get("state_dict", checkpoint) if isinstance(checkpoint, Mapping) else None
    if not isinstance(state, Mapping):
        raise InputError("expected a checkpoint of the authors' code, or its state dict")
    weights = {}
    for key, value in state.items():
        key = str(key).removeprefix("module.")
        for pattern, what in _UNSUPPORTED.items():
            if re.match(pattern, key):
                raise InputError(f"cannot reproduce this checkpoint: {key} shows {what}")
        for pattern, ours in _RENAMES.items():
            if re.match(pattern, key):
                weights[re.sub(f"^{pattern}", ours, key)] = value
    if _FIRST_WEIGHT not in weights or "classifier.weight" not in weights:
        raise InputError("this is not an ABG checkpoint: it lacks GNN_frame or fc_classifier_video_source")
    if bad := [
        key for key, value in weights.items() if not isinstance(value, Tensor) or not value.isfinite().all()
    ]:
        raise InputError(f"the checkpoint's {bad[0]} is not a tensor of finite numbers")

    doubled, in_features = weights[_FIRST_WEIGHT].shape[:2]
    inferred: dict[str, Any] = {
        "in_features": in_features,
        "num_classes": len(weights["classifier.weight"]),
        "width": doubled // 2,
        "method": "habg" if any(key.startswith("video_graph.") for key in weights) else "abg",
        "graph_layers": sum(
            bool(re.match(r"frame_graph\.node2edge.*conv_out\.bias", key)) for key in weights
        ),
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
    return Checkpoint(weights, inferred, assumed)


def fill(model: nn.Module, checkpoint: Checkpoint) -> None:
    try:
        model.to(checkpoint.weights[_FIRST_WEIGHT].dtype).load_state_dict(checkpoint.weights)
    except RuntimeError as error:
        raise InputError(f"cannot reproduce this checkpoint: {error}") from error

"""The model's and the losses' options. Each field is also a flag, and its docstring the help."""

from dataclasses import dataclass
from typing import Literal

from abg_fast.checks import check_count, check_dropout
from abg_fast.declared import Options
from abg_fast.edges.normalize_op import Order
from abg_fast.errors import InputError

MAX_FRAMES = 1024
MAX_MODEL_WIDTH = 8192
MAX_TRN_FRAMES = 64  # its weights grow with the square of the frames: 2 GiB here at width 512


@dataclass(frozen=True, kw_only=True)
class Architecture(Options):
    """The options that decide what a model is. They are saved with it."""

    method: str = "abg"
    """abg, or its hierarchical form habg; the ablations abg-no-graph, abg-no-domain and abg-no-entropy; the
    baselines source-only, target-only, adabn, dann, jan, mcd, ta2n and ta3n; or a method of your own."""
    aggregator: Literal["avgpool", "lstm", "gru", "trn"] = "avgpool"
    """How a video's frames become one vector."""
    frames: int = 5
    """Frames sampled from each video."""
    width: int = 512
    """The width of nodes and hidden layers."""
    dropout: float = 0.2
    """The share of channels dropped in training."""
    input_norm: Literal["plain", "affine", "none"] = "plain"
    """BatchNorm on the features: without a learned scale and shift, with them, or not at all."""
    shared_norm: bool = False
    """Normalise both domains with the same statistics, where the method would give each its own."""
    normalize: Order = "columns-first"
    """The order of the edge normalisation: the authors' code's, or Eq. 1's."""
    graph_layers: int = 1
    """Layers in each graph."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.method, str):
            raise InputError(f"method is {self.method!r}; give its name")
        check_count("frames", self.frames, most=MAX_FRAMES)
        check_count("width", self.width, most=MAX_MODEL_WIDTH)
        check_count("graph_layers", self.graph_layers, most=64)
        check_dropout(self.dropout)
        if self.method == "adabn" and (self.input_norm == "none" or self.shared_norm):
            raise InputError('adabn is a per-domain input norm: leave out input_norm "none" and shared_norm')
        if self.aggregator == "trn" and not 2 <= self.frames <= MAX_TRN_FRAMES:
            raise InputError(
                f"{self.method} with trn needs 2 to {MAX_TRN_FRAMES} frames a video and has {self.frames}; "
                "change frames, or use avgpool, lstm or gru"
            )


@dataclass(frozen=True, kw_only=True)
class LossWeights(Options):
    """The weights of the loss's terms. One for a term that a method lacks has no effect."""

    entropy_weight: float = 0.1
    """The weight of the entropy of unlabelled target videos (gamma in Eq. 13)."""
    domain_weight: float | None = None
    """The weight of the domain loss (beta in Eq. 13). By default 4 for ABG and 1 for the baselines."""
    reversal: float = 0.75
    """How much of a critic's gradient reaches the features, reversed."""
    edge_weight: float = 1.0
    """The weight of edge supervision from target labels (lambda in Eq. 13)."""
    frame_edge_weight: float = 0.1
    """The weight of frame edges within that supervision (alpha in Eq. 13)."""
    target_loss: Literal["entropy", "confusion"] = "entropy"
    """The loss on unlabelled target videos: Eq. 9, or class confusion in its place."""
    confusion_weight: float = 1.0
    """The weight of class confusion, when it is chosen."""
    pseudo_edge_weight: float = 0.0
    """The weight of edge supervision from the model's own target predictions."""

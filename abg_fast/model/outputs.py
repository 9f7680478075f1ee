"""What the model returns."""

from typing import NamedTuple

from torch import Tensor

from abg_fast.collectives import Share
from abg_fast.graph import Update


class Encoded(NamedTuple):
    """One domain's videos at each level of the model."""

    frames: Tensor  # (videos, K, width)
    parts: Tensor  # (videos, parts, width), from the aggregator
    videos: Tensor  # (videos, width), the classifier's input
    logits: Tensor  # (videos, classes)


class Embedded(NamedTuple):
    """What prediction gives for some videos."""

    probabilities: Tensor  # (videos, classes)
    embeddings: Tensor  # (videos, width), the classifier's input


class Output(NamedTuple):
    """What a forward pass gives for a batch of each domain."""

    source: Encoded
    target: Encoded | None
    frame_graph: list[Update]  # one entry a layer; empty where the method has no such graph
    video_graph: list[Update]
    shares: tuple[Share, Share] | None  # of the source and target videos, under a process group

    @property
    def source_logits(self) -> Tensor:
        return self.source.logits

    @property
    def target_logits(self) -> Tensor:
        assert self.target is not None, "the model was called without a target"
        return self.target.logits

"""The settings of the authors' scripts for the paper's eight transfer tasks."""

from dataclasses import replace
from typing import Literal

from abg_fast.training.config import TrainConfig

Preset = Literal[
    "ucf-hmdb",
    "hmdb-ucf",
    "ucf-hmdb-small",
    "hmdb-ucf-small",
    "ucf-olympic",
    "olympic-ucf",
    "kinetics-gameplay",
    "gameplay-kinetics",
]

# Their code adds up the edge loss of two half batches, and weights frames down only in HABG.
_AUTHORS = TrainConfig(method="abg", input_norm="affine", edge_weight=2.0, frame_edge_weight=1.0)

PRESETS: dict[str, TrainConfig] = {
    "ucf-hmdb": replace(_AUTHORS, entropy_weight=0.01, learning_rate=0.03, epochs=40, aggregator="trn"),
    "hmdb-ucf": replace(_AUTHORS, entropy_weight=0.1, epochs=40),
    "ucf-hmdb-small": replace(_AUTHORS, entropy_weight=0.003),
    "hmdb-ucf-small": replace(_AUTHORS, entropy_weight=0.3, epochs=40),
    "ucf-olympic": replace(_AUTHORS, entropy_weight=0.01),
    "olympic-ucf": replace(_AUTHORS, entropy_weight=0.0),
    "kinetics-gameplay": replace(
        _AUTHORS, entropy_weight=0.5, epochs=60, method="habg", labelled_share=0.3, frame_edge_weight=0.1
    ),
    "gameplay-kinetics": replace(_AUTHORS, entropy_weight=0.01, epochs=50, labelled_share=0.5),
}

"""The flags that `train` and `compare` share."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tyro.conf import OmitArgPrefixes

from abg_fast.cli.shared import on_device
from abg_fast.data import ReadOptions
from abg_fast.data.inputs import read_all
from abg_fast.training.config import TrainConfig
from abg_fast.training.presets import PRESETS, Preset


@dataclass(kw_only=True)
class TrainingInputs:
    source: Path
    """Labelled videos or features: a folder, a list, an array file or a pack."""
    target: Path
    """The domain to adapt to. It needs no labels."""
    out: Path
    """The folder to write."""
    test: Path | None = None
    """Labelled target videos to measure on, which training never sees."""
    preset: Preset | None = None
    """Start from the authors' settings for one of the paper's tasks."""
    overwrite: bool = False
    """Replace what an earlier run wrote in the folder."""
    config: OmitArgPrefixes[TrainConfig] = field(default_factory=TrainConfig)
    read: OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def with_preset(self) -> Any:
        return replace(self, config=PRESETS[str(self.preset)])

    def domains(self) -> list[Any]:
        return read_all([self.source, self.target, self.test], on_device(self.read, self.config.device))

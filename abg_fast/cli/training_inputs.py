"""The flags that `train` and `compare` share."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tyro.conf import OmitArgPrefixes

from abg_fast.cli.shared import on_device
from abg_fast.data import Part, ReadOptions, pool
from abg_fast.data.inputs import read_all
from abg_fast.errors import InputError
from abg_fast.model.abg import load
from abg_fast.training.config import TrainConfig
from abg_fast.training.preparation import NO_SOURCE, backbone_of, input_files, read_as_begun
from abg_fast.training.presets import PRESETS, Preset


@dataclass(kw_only=True)
class TrainingInputs:
    source: tuple[Path, ...] = ()
    """Labelled videos or features: a folder, a list, an array file or a pack. Several are pooled."""
    target: Path
    """The domain to adapt to. It needs no labels."""
    out: Path
    """The folder to write."""
    test: Path | None = None
    """Labelled target videos to measure on, which training never sees."""
    target_split: str | None = None
    """Which split of --target to take. By default --split."""
    test_split: str | None = None
    """Which split of --test to take. --split never applies to it."""
    init_from: Path | None = None
    """Adapt this saved model, or the model of this run. The source may then be left out."""
    preset: Preset | None = None
    """Start from the authors' settings for one of the paper's tasks."""
    overwrite: bool = False
    """Replace what an earlier run wrote in the folder."""
    config: OmitArgPrefixes[TrainConfig] = field(default_factory=TrainConfig)
    read: OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def with_preset(self) -> Any:
        return replace(self, config=PRESETS[str(self.preset)], read=replace(self.read, paper_backbone=True))

    def files(self) -> Iterator[Path]:
        return input_files([*self.source, self.target, self.test], self.read, self.init_from)

    def domains(self, earlier: dict[str, Any] | None = None) -> list[Any]:
        """The pooled source, the target and the test set. `earlier` is the run.json of a resumed run."""
        if not self.source and self.init_from is None:
            raise InputError(NO_SOURCE)
        if self.test_split and self.test is None:
            raise InputError("--test-split picks videos of --test, which is not given")
        read = on_device(read_as_begun(self.read, earlier), self.config.device)
        backbone = backbone_of(load(self.init_from, "cpu")) if self.init_from else None
        parts = [
            Part(self.target, self.target_split, "--target-split") if self.target_split else self.target,
            Part(self.test, self.test_split) if self.test else None,
        ]
        *sources, target, test = read_all([*self.source, *parts], read, backbone)
        return [pool(sources) if sources else None, target, test]

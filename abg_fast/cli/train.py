"""`abg-fast train`."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tyro.conf import OmitArgPrefixes

from ..data import Domain, ReadOptions
from ..errors import InputError
from ..report.page import write_report
from ..training.config import TrainConfig
from ..training.folder import RunFolder
from ..training.presets import PRESETS, Preset
from ..training.trainer import read_all, train
from ..training.world import is_leader, own_device

log = logging.getLogger("abg_fast")


def on_device(read: ReadOptions, device: str | None) -> ReadOptions:
    """Extract where the model runs, unless told otherwise."""
    return replace(read, backbone_device=own_device(read.backbone_device or device))


def exit_status(*domains: Domain | None) -> int:
    """1 if any video was left out."""
    skipped = sum(len(domain.skipped) for domain in domains if domain is not None)
    if skipped:
        log.warning("Videos left out because they could not be read: %d, listed above.", skipped)
    return int(skipped > 0)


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


@dataclass(kw_only=True)
class Train(TrainingInputs):
    """Train on a labelled source and a target, then predict the target.

    Ctrl-C saves a checkpoint; repeat the command with --resume to go on.
    """

    resume: bool = False
    """Go on from the folder's last checkpoint."""
    report: bool = True
    """Write report.html, if the plots extra is installed."""

    def run(self) -> int:
        folder = RunFolder(self.out)
        if is_leader():
            folder.check(self.resume, self.overwrite)
        source, target, test = self.domains()
        result = train(
            source, target, self.out, self.config, test=test, resume=self.resume, overwrite=self.overwrite
        )
        if not result.summary:
            return 0
        for name in ("target", "test"):
            if scores := result.summary.get(name):
                print(f"{name} accuracy: {scores['accuracy']:.1f}% of {scores['videos']} videos")
        print(f"model: {folder.model}\npredictions: {folder.predictions}")
        if self.report:
            try:
                print(f"report: {write_report(self.out)}")
            except InputError as error:
                log.info("No report: %s, then  abg-fast report %s", error, self.out)
        return exit_status(source, target, test)

"""The run folder: what it holds, and when it may be written to."""

import json
from pathlib import Path
from typing import Any

from abg_fast.errors import InputError
from abg_fast.files import PARTIAL_SUFFIX, write_text
from abg_fast.model.storage import MODEL_FILE


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "run.json"  # written first
        self.metrics = path / "metrics.jsonl"
        self.checkpoints = path / "checkpoints"
        self.tensorboard = path / "tensorboard"
        self.model = path / MODEL_FILE
        self.predictions = path / "predictions.csv"
        self.analysis = path / "analysis.safetensors"
        self.report = path / "report.html"
        self.summary = path / "summary.json"  # written last

    def check(self, resume: bool = False, overwrite: bool = False) -> None:
        """Refuse a folder that holds anything, unless asked to go on with its run or to replace it."""
        if resume and overwrite:
            raise InputError("choose --resume or --overwrite, not both")
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; a run needs a folder")
        used = self.path.is_dir() and any(
            not entry.name.endswith(PARTIAL_SUFFIX) for entry in self.path.iterdir()
        )
        if not used or overwrite or (resume and self.settings.exists()):
            return
        advice = "--resume to go on with its run, --overwrite" if self.settings.exists() else "--overwrite"
        raise InputError(
            f"{self.path} is not empty: choose another folder, or add {advice} to replace its run files"
        )

    def begin(self, settings: dict[str, Any], resume: bool, overwrite: bool) -> None:
        self.check(resume, overwrite)
        # Only a killed run's own scratch: a half-written pack in the same folder has the suffix too.
        for file in (*self._files(), self.checkpoints / "step-*", self.settings):
            for scratch in file.parent.glob(f".{file.name}.*{PARTIAL_SUFFIX}"):
                scratch.unlink()
        if resume and self.settings.exists():
            self._check_same(settings)
            return
        if overwrite:
            self.clear()
        write_json(self.settings, settings)

    def _check_same(self, now: dict[str, Any]) -> None:
        then = read_json(self.settings)
        changes = [
            f"{name} was {then['options'][name]} and is now {value}"
            for name, value in now["options"].items()
            if then["options"].get(name, value) != value
        ]
        changes += [
            f"the {side} data differs" for side, digest in now["data"].items() if then["data"][side] != digest
        ]
        if changes:
            raise InputError(
                f"cannot resume {self.path}: {'; '.join(changes)}. Repeat the first command with --resume"
            )

    def _files(self) -> tuple[Path, ...]:
        return self.summary, self.report, self.analysis, self.predictions, self.model, self.metrics

    def clear(self) -> None:
        """Remove what a run writes, and nothing else."""
        logs = self.tensorboard.glob("events.out.tfevents.*")
        for file in (*self._files(), *logs, *self.checkpoints.glob("step-*.safetensors"), self.settings):
            file.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error

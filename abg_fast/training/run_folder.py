"""The run folder: what it holds, and when it may be written to."""

import json
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from abg_fast.errors import InputError
from abg_fast.files import FOLDER_LOCK, PARTIAL_SUFFIX, check_outputs, locked, write_text
from abg_fast.model import storage
from abg_fast.tensor_files import DamagedFile
from abg_fast.training import checkpoints

log = logging.getLogger("abg_fast")

VERSION = 2  # of run.json. Version 1 has no such key, and its digests cover only a sample of the frames.
REBUILD = "repeat the training command with --resume, which rebuilds it"
_SECTIONS = ("options", "data", "inputs")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "run.json"  # written first
        self.metrics = path / "metrics.jsonl"
        self.checkpoints = path / "checkpoints"
        self.tensorboard = path / "tensorboard"
        self.model = path / storage.MODEL_FILE
        self.predictions = path / "predictions.csv"
        self.analysis = path / "analysis.safetensors"
        self.report = path / "report.html"
        self.summary = path / "summary.json"  # written last
        # A run that is to replace this one is made in the first, which becomes the second once it is whole.
        self._replacement = path / f"replacement{PARTIAL_SUFFIX}"
        self._arriving = path / ".arriving"

    def files(self) -> list[Path]:
        """What a run has written here, or will."""
        results = self.summary, self.report, self.analysis, self.predictions, self.model, self.metrics
        logs = self.tensorboard.glob("events.out.tfevents.*")
        return [*results, *logs, *checkpoints.saved(self.checkpoints), self.settings]

    def resumed(self) -> "RunFolder":
        """The run that --resume goes on with: this one, unless its replacement is under way."""
        replacement = RunFolder(self._replacement)
        return replacement if replacement.settings.exists() else self

    def outputs(self) -> dict[str, Path]:
        """All that writing a run here may replace, as `check_outputs` takes it."""
        files = self.path, *self.files(), *RunFolder(self._replacement).files()
        return {f"writing {file}": file for file in files}

    def check(
        self, resume: bool = False, overwrite: bool = False, inputs: Iterable[Path | str | None] = ()
    ) -> None:
        """Refuse a folder that holds anything, unless asked to go on with its run or to replace it."""
        if resume and overwrite:
            raise InputError("choose --resume or --overwrite, not both")
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise InputError(f"{self.path} is a file; a run needs a folder")
        resumable = self.resumed().settings.exists()
        names = [entry.name for entry in self.path.iterdir()]
        if not resumable and all(name == FOLDER_LOCK or name.endswith(PARTIAL_SUFFIX) for name in names):
            return
        check_outputs(self.outputs(), inputs)
        if self.model.exists() and not self.settings.exists() and not storage.FORMAT.marks(self.model):
            raise InputError(f"{self.model} is not an abg_fast model, so it is kept: choose another folder")
        if overwrite or (resume and resumable):
            return
        advice = "--resume to go on with its run, --overwrite" if resumable else "--overwrite"
        raise InputError(
            f"{self.path} is not empty: choose another folder, or add {advice} to replace its run files"
        )

    @contextmanager
    def reserved(
        self, resume: bool = False, overwrite: bool = False, inputs: Iterable[Path | str | None] = ()
    ) -> Iterator[None]:
        """Check the folder, and keep other commands out of it."""
        with locked(self.path, folder=not self.path.is_file()):  # a file is refused below
            self._move_in()  # if a command was killed while it did so
            self.check(resume, overwrite, inputs)
            yield

    @contextmanager
    def writing(
        self, resume: bool = False, overwrite: bool = False, inputs: Iterable[Path | str | None] = ()
    ) -> Iterator["RunFolder"]:
        """Reserve the folder, and yield the one to write the run to.

        That is this one, unless it holds a run to be replaced. The new run is then made in a folder
        inside it, and takes the old one's place only if the block succeeds.
        """
        with self.reserved(resume, overwrite, inputs):
            replacement = RunFolder(self._replacement)
            replacing = overwrite and any(file.exists() for file in self.files())
            if not replacing and self.resumed() is self:
                yield self
                return
            try:
                yield replacement
            except BaseException:
                if checkpoints.saved(replacement.checkpoints):
                    log.warning(
                        "The earlier run in %s is intact. The unfinished one is in %s: --resume goes on "
                        "with that one, unless you delete it.",
                        self.path,
                        replacement.path,
                    )
                else:
                    shutil.rmtree(replacement.path, ignore_errors=True)
                raise
            self.clear(keep=self.model)  # which is replaced in one step
            replacement.path.rename(self._arriving)
            self._move_in()

    def _move_in(self) -> None:
        if not self._arriving.is_dir():
            return
        for file in [file for file in self._arriving.rglob("*") if file.is_file()]:
            place = self.path / file.relative_to(self._arriving)
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, place)
        shutil.rmtree(self._arriving)

    def clear(self, keep: Path | None = None) -> None:
        """Remove what a run writes, and nothing else."""
        for file in self.files():
            if file != keep:
                file.unlink(missing_ok=True)

    def recorded(self) -> dict[str, Any] | None:
        """What `begin` wrote, if it has been called."""
        if not self.settings.exists():
            return None
        remedy = "restore it from a copy, or train again with --overwrite"
        settings = read_json(self.settings, remedy)
        missing = [key for key in _SECTIONS if not (isinstance(settings.get(key), dict) and settings[key])]
        if missing:
            raise InputError(f"{self.settings} is damaged (it has no {', '.join(missing)}): {remedy}")
        if settings.get("version", 1) not in range(1, VERSION + 1):
            raise InputError(f"{self.settings} was written by a newer abg_fast: upgrade abg_fast")
        return settings

    def begin(
        self,
        settings: dict[str, Any],
        resume: bool,
        sampled: Callable[[], dict[str, str]] | None = None,
    ) -> None:
        """Record a new run's options, data and inputs, or see that a resumed one's have not changed.

        `sampled` gives the data's digests as version 1 of run.json holds them.
        """
        then = self.recorded() if resume else None
        if then is None:
            self.clear()
            write_json(self.settings, {"version": VERSION} | settings)
        else:
            old = "version" not in then
            self._check_same(then, settings["options"], sampled() if old and sampled else settings["data"])
            if old and sampled:
                write_json(self.settings, {"version": VERSION} | then | {"data": settings["data"]})
        # Only a killed run's own scratch: a half-written pack in the same folder has the suffix too.
        for file in (*self.files(), self.checkpoints / "step-*"):
            for scratch in file.parent.glob(f".{file.name}.*{PARTIAL_SUFFIX}"):
                scratch.unlink(missing_ok=True)

    def _check_same(self, then: dict[str, Any], options: dict[str, Any], data: dict[str, str]) -> None:
        changes = [
            f"{name} was {then['options'][name]} and is now {value}"
            for name, value in options.items()
            if then["options"].get(name, value) != value
        ]
        changes += [
            f"the {side} data differs"
            for side in then["data"] | data
            if then["data"].get(side) != data.get(side)
        ]
        if changes:
            raise InputError(
                f"cannot resume {self.path}: {'; '.join(changes)}. "
                "Repeat the first command as it was, or start afresh with --overwrite"
            )


def run_files(model: Path) -> list[Path]:
    """A model, given as a file or a run, and the files of its run that only training may replace."""
    file = storage.model_path(model)
    run = RunFolder(file.resolve().parent)
    others = run.files() if run.settings.exists() else []
    return [file, *(other for other in others if other != run.predictions)]


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path, remedy: str = REBUILD) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise DamagedFile(f"{path} is damaged ({error}): {remedy}") from error
    if not isinstance(value, dict):
        raise DamagedFile(f"{path} is damaged (it holds no JSON object): {remedy}")
    return value

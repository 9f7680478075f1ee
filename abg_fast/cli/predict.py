"""`abg-fast predict` and `abg-fast evaluate`."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from tyro.conf import OmitArgPrefixes, Positional

from abg_fast.cli.shared import exit_status, on_device
from abg_fast.data import Backbone, Domain, ReadOptions, align
from abg_fast.data.inputs import read_all
from abg_fast.errors import InputError
from abg_fast.files import atomic_path, write_csv, write_rows
from abg_fast.model.abg import ABG, load
from abg_fast.training.config import Execution
from abg_fast.training.results import PREDICTION_COLUMNS, prediction_rows, score


@dataclass
class _Scoring:
    model: Positional[Path]
    """A run folder, or its model.safetensors."""
    path: Positional[Path]
    """Videos or features, in any form that train takes."""
    side: Literal["target", "source"] = "target"
    """The domain that the videos come from."""
    execution: OmitArgPrefixes[Execution] = field(default_factory=Execution)
    read: OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def open(self, unknown: Literal["error", "ignore"]) -> tuple[ABG, Domain]:
        model = load(self.model, self.execution.device, **self.execution.model_options())
        backbone = Backbone.from_dict(model.backbone) if model.backbone else None
        (domain,) = read_all([self.path], on_device(self.read, self.execution.device), backbone)
        return model, align(domain, model.class_names, model.in_features, backbone, unknown)


@dataclass
class Predict(_Scoring):
    """Write id, label and confidence for each video, in input order."""

    out: Path | None = None
    """The CSV file to write. By default, standard output."""
    embeddings: Path | None = None
    """Also write each video's embedding and probabilities to this .npz file."""
    overwrite: bool = False
    """Replace existing files. Earlier predictions are replaced without it."""

    def run(self) -> int:
        for path in (self.out, self.embeddings):
            if (
                path
                and path.exists()
                and not self.overwrite
                and not (path == self.out and _is_predictions(path))
            ):
                raise InputError(f"{path} exists: choose another name, or add --overwrite")
        model, domain = self.open("ignore")
        probabilities, embeddings = model.embed(domain, self.side, progress=True)
        rows = prediction_rows(domain.ids, probabilities, model.class_names)
        if self.out:
            write_csv(self.out, rows)
        else:
            write_rows(sys.stdout, rows)
        if self.embeddings:
            with atomic_path(self.embeddings) as scratch, scratch.open("wb") as file:
                names = {"ids": np.array(list(domain.ids)), "class_names": np.array(model.class_names)}
                np.savez(file, embeddings=embeddings.numpy(), probabilities=probabilities.numpy(), **names)  # type: ignore[arg-type]
        return exit_status(domain)


def _is_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(100).rstrip() == ",".join(PREDICTION_COLUMNS).encode()


@dataclass
class Evaluate(_Scoring):
    """Print accuracy in percent, overall and by class, on the videos that have labels."""

    json: bool = False
    """Print JSON."""

    def run(self) -> int:
        model, domain = self.open("error")
        if domain.labels is None or (domain.labels < 0).all():
            raise InputError(f"{domain.origin} has no labels to measure against; use abg-fast predict")
        scores = score(
            model.embed(domain, self.side, progress=True).probabilities, domain.labels, model.class_names
        )
        assert scores is not None
        if self.json:
            print(json.dumps(scores))
        else:
            print(f"accuracy: {scores['accuracy']:.1f}% of {scores['videos']} videos")
            print(f"mean class accuracy: {scores['mean_class_accuracy']:.1f}%")
            print(*(f"  {value:5.1f}%  {name}" for name, value in scores["per_class"].items()), sep="\n")
        return exit_status(domain)

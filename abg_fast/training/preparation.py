"""From a run's inputs, as paths or domains, to its task."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from abg_fast.data import Domain, ReadOptions, align, class_names_of, files_read, pool
from abg_fast.data.inputs import Data, read_all
from abg_fast.domains.backbone import Backbone
from abg_fast.errors import InputError
from abg_fast.model.abg import ABG, load
from abg_fast.model.storage import model_path
from abg_fast.training import warm_start
from abg_fast.training.config import TrainConfig
from abg_fast.training.task import Task

NO_SOURCE = "give --source, or a model to adapt with --init-from"


def input_files(
    data: Sequence[Any], options: ReadOptions, init_from: str | PathLike[str] | None
) -> Iterator[Path]:
    """Every file that a run reads, and so must not write."""
    if init_from is not None:
        yield model_path(init_from)
    yield from files_read([Path(path) for path in data if isinstance(path, str | PathLike)], options)


def prepare(
    sources: Sequence[Any],
    target: Data,
    test: Data | None,
    config: TrainConfig,
    init_from: str | PathLike[str] | None,
    read: ReadOptions | None = None,
) -> tuple[Task, TrainConfig, ABG | None]:
    """The checked data. With `init_from`, also that model, and `config` made to fit it."""
    if init_from is None and not sources:
        raise InputError(NO_SOURCE)
    saved = None if init_from is None else load(init_from, "cpu")
    backbone = backbone_of(saved)
    *sources, target_domain, test_domain = read_all([*sources, target, test], read, backbone)
    if saved is None:
        return Task.prepare(pool(sources), target_domain, test_domain, config), config, None

    def suited(domain: Domain) -> Domain:
        return align(domain, saved.class_names, saved.in_features, backbone)

    config, opinions = warm_start.configured_like(saved, config), list[Tensor]()
    if sources:
        source = pool(sources)
        class_names_of(source)  # refuses a source without labels
        source = suited(source)
    else:
        source, opinions = warm_start.stand_in_source(saved, suited(target_domain))
    task = Task.prepare(source, target_domain, test_domain, config, saved.class_names)
    return replace(task, opinions=opinions), config, saved


def predates_auto(earlier: dict[str, Any] | None) -> bool:
    """Whether this run.json is of a run begun under release 0.1, whose defaults it keeps."""
    return earlier is not None and "plan" not in earlier


def read_as_begun(read: ReadOptions, earlier: dict[str, Any] | None) -> ReadOptions:
    """Raw videos of a resumed run must give the features that they gave at first."""
    if not predates_auto(earlier):
        return read
    return replace(read, preprocessing=read.preprocessing or "0.1", paper_backbone=True)


def backbone_of(model: ABG | None) -> Backbone | None:
    return Backbone.from_dict(model.backbone) if model is not None and model.backbone else None

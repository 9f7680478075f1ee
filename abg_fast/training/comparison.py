"""Many runs on the same data, to one table."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import product, starmap
from pathlib import Path
from typing import Any, NamedTuple

from abg_fast.data import Domain
from abg_fast.errors import InputError
from abg_fast.files import check_outputs, locked, write_csv, write_text
from abg_fast.training import planning, standings
from abg_fast.training.config import AUTO, TrainConfig
from abg_fast.training.preparation import prepare
from abg_fast.training.run_folder import RunFolder, read_json
from abg_fast.training.task import Task, labels_of
from abg_fast.training.trainer import train
from abg_fast.training.world import World, joined

log = logging.getLogger("abg_fast")


class _Outcome(NamedTuple):
    """A run's result without its model, of which a grid would hold too many."""

    summary: dict[str, Any]
    accuracy: float | None


class Comparison:
    """Each variant with each seed, in a folder of its own. Variants differ in method and in `options`."""

    def __init__(
        self,
        out: Path,
        variants: Iterable[TrainConfig],
        seeds: Iterable[int],
        options: Sequence[str] = (),
        overwrite: bool = False,
    ) -> None:
        self.out, self.options, self.overwrite = out, options, overwrite
        self.variants, self.seeds = list(dict.fromkeys(variants)), list(dict.fromkeys(seeds))
        self.csv, self.markdown = out / "results.csv", out / "results.md"
        self.runs = list(product(self.variants, self.seeds))
        for seed in self.seeds:
            replace(self.variants[0], seed=seed)  # refuses a bad one now

    def folder(self, variant: TrainConfig, seed: int) -> RunFolder:
        values = [f"{option}={getattr(variant, option)}" for option in sorted(self.options)]
        return RunFolder(self.out / "_".join([variant.method, *values]) / f"seed-{seed}")

    @contextmanager
    def reserved(self, inputs: Iterable[Path | None]) -> Iterator[None]:
        """Check all that will be written, and keep other commands out of the folder."""
        with locked(self.out, folder=True):
            outputs = {"--out": self.out, "results.csv": self.csv, "results.md": self.markdown}
            for folder in starmap(self.folder, self.runs):
                folder.check(not self.overwrite, self.overwrite)
                outputs |= folder.outputs()
            check_outputs(outputs, inputs)
            tables = self.csv.exists() or self.markdown.exists()
            if tables and not self.overwrite and not _run_records(self.out):
                raise InputError(
                    f"{self.out} holds results from something else: choose another folder, or add --overwrite"
                )
            yield

    def run(self, source: Domain | None, target: Domain, test: Domain | None, init_from: Path | None) -> str:
        """Keep finished runs, resume stopped ones, train the rest, and return the table in Markdown."""
        sources, outcomes = [] if source is None else [source], {}
        with joined(self.variants[0].device) as world:
            with_auto = world.largest(int(self._includes_auto()))
            kept = self._kept_options() if with_auto and world.leads else []
            sizes, labelled = dict[TrainConfig, dict[str, Any]](), True
            for variant in self.variants:
                task, config, _ = prepare(sources, target, test, variant, init_from)
                labelled &= _has_labels(task, variant)
                if with_auto:
                    sizes[variant] = _common_sizes(task, config, world, kept)
            if not labelled:
                log.info("With no hidden labels to measure on, the table is ranked by label-free score.")

            # Earlier runs go first: if they had other data or options, that is refused before any work.
            begun = {run: world.largest(int(self.folder(*run).settings.exists())) for run in self.runs}
            for variant, seed in sorted(self.runs, key=begun.__getitem__, reverse=True):
                path = self.folder(variant, seed).path
                log.info("%s, seed %d", path.parent.name, seed)
                config = replace(variant, seed=seed, **sizes.get(variant, {}))
                going_on: dict[str, Any] = {"resume": not self.overwrite, "overwrite": self.overwrite}
                result = train(source, target, path, config, test=test, init_from=init_from, **going_on)
                outcomes[variant, seed] = _Outcome(result.summary, result.accuracy)
                if self.overwrite and world.leads:  # they tell of runs that are being replaced
                    self.csv.unlink(missing_ok=True)
                    self.markdown.unlink(missing_ok=True)
        return self._write_tables(outcomes, labelled) if world.leads else ""

    def _includes_auto(self) -> bool:
        """In this command, or in an earlier one that wrote to the folder."""
        earlier = _run_records(self.out, AUTO) + _run_records(self.out, f"{AUTO}_*")
        return bool(earlier) or any(variant.method == AUTO for variant in self.variants)

    def _kept_options(self) -> list[dict[str, Any]]:
        """The options of the folder's runs, but for those that this command replaces."""
        replaced = {self.folder(*run).settings for run in self.runs if self.overwrite}
        kept = []
        for file in set(_run_records(self.out)) - replaced:
            with suppress(InputError):  # a damaged run is refused only if it is asked for
                kept.append(read_json(file).get("options") or {})
        return kept

    def _write_tables(self, outcomes: dict[tuple[TrainConfig, int], _Outcome], labelled: bool) -> str:
        rows = []
        for variant in self.variants:
            summaries, accuracies = zip(*(outcomes[variant, seed] for seed in self.seeds), strict=True)
            values = tuple(getattr(variant, option) for option in self.options)
            scores = [summary["label_free_score"] for summary in summaries]
            estimates = [summary["estimated_accuracy"] for summary in summaries]
            rows.append(standings.Row(variant.method, values, scores, estimates, list(accuracies)))
        if labelled:
            cells = standings.by_accuracy(rows, self.options, self.seeds)
        else:
            cells = standings.by_score(rows, self.options)
        table = standings.markdown(cells)
        write_csv(self.csv, cells)
        write_text(self.markdown, table)
        return table


def earlier_run(out: Path) -> dict[str, Any] | None:
    """The run.json of the oldest run of a comparison in this folder."""
    oldest = min(_run_records(out), key=lambda file: file.stat().st_mtime, default=None)
    return None if oldest is None else RunFolder(oldest.parent).recorded()


def _run_records(out: Path, variants: str = "*") -> list[Path]:
    return list(out.glob(f"{variants}/seed-*/run.json"))


def _common_sizes(
    task: Task, config: TrainConfig, world: World, kept: list[dict[str, Any]]
) -> dict[str, Any]:
    """A table must compare methods, not sizes. All take auto's, unless runs at the usual ones came first."""
    of_auto, fitted = planning.sizes(task, config, world.device, world.size), task.fit(config)
    usual = {name: getattr(fitted, name) for name in of_auto}
    came_first = usual != of_auto and any(usual.items() <= options.items() for options in kept)
    if not world.largest(int(came_first)):
        return {} if config.method == AUTO else of_auto
    if config.method == AUTO:
        listed = ", ".join(f"{name} {value}" for name, value in usual.items())
        log.info("auto takes the sizes of this folder's earlier runs: %s.", listed)
    return usual


def _has_labels(task: Task, variant: TrainConfig) -> bool:
    """Whether there are labels to measure on. If not, there must be videos to estimate on."""
    if (task.hidden >= 0).any() or (task.test is not None and (labels_of(task.test) >= 0).any()):
        return True
    if (task.seen >= 0).all():
        raise InputError(
            f"{variant.method} would train on every target label, and have no hidden target labels "
            "to be measured on: give a labelled --test, or a --labelled-share below 1"
        )
    return False

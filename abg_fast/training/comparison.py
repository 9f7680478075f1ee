"""Many runs on the same data, to one table."""

import logging
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from abg_fast.data import Domain
from abg_fast.errors import InputError
from abg_fast.files import write_csv, write_text
from abg_fast.training.config import TrainConfig
from abg_fast.training.task import Task, labels_of
from abg_fast.training.trainer import train
from abg_fast.training.world import is_leader, joined

log = logging.getLogger("abg_fast")


def compare(
    source: Domain,
    target: Domain,
    out: Path,
    variants: Sequence[TrainConfig],
    seeds: Iterable[int],
    *,
    test: Domain | None = None,
    option: str | None = None,
    overwrite: bool = False,
) -> str:
    """Train each variant with each seed, in a folder of its own, and return the table in Markdown.

    Variants differ in their method and in `option`. Finished runs are kept and stopped ones resumed.
    """
    variants, seeds = list(dict.fromkeys(variants)), list(dict.fromkeys(seeds))
    for config in variants:
        task = Task.prepare(source, target, test, config)
        task.fit(config)
        if not ((task.hidden >= 0).any() or (task.test is not None and (labels_of(task.test) >= 0).any())):
            raise InputError(
                f"{config.method} would have no hidden target labels to be measured on: "
                "give a labelled --test, or a labelled target and a --labelled-share below 1"
            )
    tables = out / "results.csv", out / "results.md"
    if not overwrite and any(path.exists() for path in tables) and not any(out.glob("*/seed-*/run.json")):
        raise InputError(
            f"{out} holds results from something else: choose another folder, or add --overwrite"
        )

    columns, rows, table = ["method", *([option] if option else [])], [], ""
    with joined(variants[0].device):
        for config in variants:
            name = config.method + (f"_{option}={getattr(config, option)}" if option else "")
            accuracies: list[Any] = []
            for seed in seeds:
                log.info("%s, seed %d", name, seed)
                folder, seeded = out / name / f"seed-{seed}", replace(config, seed=seed)
                result = train(
                    source, target, folder, seeded, test=test, resume=not overwrite, overwrite=overwrite
                )
                accuracies.append(result.accuracy)
            if is_leader():
                rows.append(([getattr(config, column) for column in columns], accuracies))
                table = _write_tables(*tables, columns, seeds, rows)
    return table


def _write_tables(
    csv: Path, markdown: Path, columns: list[str], seeds: list[int], rows: list[tuple[list[Any], list[float]]]
) -> str:
    """The deviation is the sample's, so one seed has none."""
    cells: list[list[Any]] = [[*columns, "mean", "deviation", *(f"seed {seed}" for seed in seeds)]]
    for keys, accuracies in rows:
        deviation = round(statistics.stdev(accuracies), 2) if len(seeds) > 1 else ""
        cells.append(
            [*keys, round(statistics.mean(accuracies), 2), deviation, *(round(x, 2) for x in accuracies)]
        )
    write_csv(csv, cells)
    cells.insert(1, ["---"] * len(cells[0]))
    table = "".join(f"| {' | '.join(map(str, row))} |\n" for row in cells)
    write_text(markdown, table)
    return table

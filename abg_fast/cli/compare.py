"""`abg-fast compare`."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace

import tyro

from abg_fast.cli.shared import exit_status
from abg_fast.cli.training_inputs import TrainingInputs
from abg_fast.errors import InputError
from abg_fast.training.comparison import Comparison, earlier_run
from abg_fast.training.config import AUTO, TrainConfig
from abg_fast.training.preparation import predates_auto
from abg_fast.training.world import is_leader

MAX_RUNS = 10_000


@dataclass(kw_only=True)
class Compare(TrainingInputs):
    """Train each method with each seed, and write results.md and results.csv.

    Without target labels, they are ranked by a label-free score. Repeat the command to go on where it
    stopped, or to add methods, seeds or values.
    """

    methods: tuple[str, ...] = ()
    """By default --method; without --sweep or --init-from, also source-only, adabn and abg-no-graph."""
    seeds: tuple[int, ...] = ()
    """By default three, from --seed on."""
    sweep: tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]] = ()
    """An option and its values, such as: entropy-weight 0 0.1 0.5. Several sweeps make a grid."""

    def run(self) -> int:
        baselines = () if self.sweep or self.init_from else ("source-only", "adabn", "abg-no-graph")
        earlier = None if self.overwrite else earlier_run(self.out)
        method = "abg" if self.config.method == AUTO and predates_auto(earlier) else self.config.method
        methods = self.methods or (*baselines, method)
        seeds = self.seeds or range(self.config.seed, self.config.seed + 3)
        grid = self._grid()
        if (runs := math.prod(map(len, (methods, seeds, *grid.values())))) > MAX_RUNS:
            raise InputError(f"that is {runs:,} runs, and the most is {MAX_RUNS:,}: sweep fewer values")
        variants = [replace(self.config, method=method) for method in methods]
        for option, values in grid.items():
            variants = [_with_value(variant, option, value) for variant in variants for value in values]
        comparison = Comparison(self.out, variants, seeds, list(grid), self.overwrite)
        with comparison.reserved(self.files()) if is_leader() else nullcontext():
            source, target, test = self.domains(earlier)
            print(comparison.run(source, target, test, self.init_from), end="")
        return exit_status(source, target, test)

    def _grid(self) -> dict[str, list[str]]:
        """Each swept option's values, as they were typed."""
        choices = [key for key in self.config.identity() if key not in ("method", "seed")]
        grid: dict[str, list[str]] = {}
        for words in self.sweep:
            if len(words) < 2 or (option := words[0].replace("-", "_")) not in choices:
                raise InputError(
                    f"--sweep takes an option and its values; the options are {', '.join(choices)}"
                )
            grid[option] = list(dict.fromkeys([*grid.get(option, ()), *words[1:]]))
        return grid


def _with_value(config: TrainConfig, option: str, value: str) -> TrainConfig:
    flag = "--" + option.replace("_", "-")
    return tyro.cli(
        tyro.conf.FlagConversionOff[TrainConfig], args=[flag, value], default=config, prog="--sweep"
    )

"""`abg-fast compare`."""

from dataclasses import dataclass, replace

import tyro

from abg_fast.cli.shared import exit_status
from abg_fast.cli.training_inputs import TrainingInputs
from abg_fast.errors import InputError
from abg_fast.training.comparison import compare
from abg_fast.training.config import TrainConfig


@dataclass(kw_only=True)
class Compare(TrainingInputs):
    """Train each method with each seed, and write results.md and results.csv.

    Repeat the command to go on where it stopped, or to add methods or seeds.
    """

    methods: tuple[str, ...] = ()
    """By default source-only, adabn, abg-no-graph and --method; with --sweep, --method alone."""
    seeds: tuple[int, ...] = ()
    """By default three, from --seed on."""
    sweep: tuple[str, ...] = ()
    """An option and its values, such as: entropy-weight 0 0.1 0.5"""

    def run(self) -> int:
        baselines = () if self.sweep else ("source-only", "adabn", "abg-no-graph")
        methods = self.methods or (*baselines, self.config.method)
        seeds = self.seeds or range(self.config.seed, self.config.seed + 3)
        option, configs = self._swept()
        variants = [replace(config, method=method) for method in methods for config in configs]
        source, target, test = self.domains()
        print(
            compare(
                source, target, self.out, variants, seeds, test=test, option=option, overwrite=self.overwrite
            ),
            end="",
        )
        return exit_status(source, target, test)

    def _swept(self) -> tuple[str | None, list[TrainConfig]]:
        if not self.sweep:
            return None, [self.config]
        name, *values = self.sweep
        option = name.replace("-", "_")
        choices = [key for key in self.config.identity() if key not in ("method", "seed")]
        if option not in choices or not values:
            raise InputError(f"--sweep takes an option and its values; the options are {', '.join(choices)}")
        flag = "--" + option.replace("_", "-")
        return option, [
            tyro.cli(
                tyro.conf.FlagConversionOff[TrainConfig],
                args=[flag, value],
                default=self.config,
                prog="--sweep",
            )
            for value in values
        ]

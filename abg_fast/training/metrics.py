"""Measurements summed on the device, and read only when they are logged."""

import json
import math
from contextlib import suppress
from pathlib import Path

from torch import Tensor

from abg_fast.errors import TrainingError, import_extra
from abg_fast.files import write_text
from abg_fast.training.run_folder import RunFolder


def read_metrics(path: Path) -> list[dict[str, float]]:
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # the last line of a killed run can be cut short
            rows.append(json.loads(line))
    return rows


class Metrics:
    """Means since the last row. `folder` is None in every process but the leader."""

    def __init__(self, folder: RunFolder | None, start: int, tensorboard: bool) -> None:
        self.folder, self.logged = folder, start
        self.sums: Tensor | None = None
        self.board = None
        if folder is not None:
            earlier = [row for row in read_metrics(folder.metrics) if row["step"] <= start]
            write_text(folder.metrics, "".join(json.dumps(row) + "\n" for row in earlier))
            if tensorboard:
                writer = import_extra("torch.utils.tensorboard", "tensorboard").SummaryWriter
                self.board = writer(folder.tensorboard, purge_step=start + 1)

    def add(self, values: Tensor) -> None:
        self.sums = values.clone() if self.sums is None else self.sums.add_(values)

    def flush(self, step: int, names: list[str], rate: float) -> dict[str, float]:
        """Write a row, or stop the run if any step since the last one was not finite."""
        assert self.sums is not None
        row = dict(zip(names, (self.sums / (step - self.logged)).tolist(), strict=True))
        if not all(map(math.isfinite, row.values())):
            raise TrainingError(
                f"the loss or its gradient stopped being finite in steps {self.logged + 1} to {step}, and "
                "nothing was saved from then on. Lower --learning-rate, or check the scale of the features"
            )
        right, known = row.pop("target_right", 0), row.pop("target_known", 0)
        row = {"step": step, "learning_rate": rate, **row} | (
            {"target_accuracy": 100 * right / known} if known else {}
        )
        self.sums, self.logged = None, step
        if self.folder is not None:
            with self.folder.metrics.open("a") as file:
                file.write(json.dumps(row) + "\n")
        for name, value in row.items() if self.board else ():
            self.board.add_scalar(name, value, step)  # type: ignore[union-attr]
        return row

    def close(self) -> None:
        if self.board:
            self.board.close()

"""The table of a comparison, from the results of its runs."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Cells = list[list[Any]]


class Row(NamedTuple):
    """One variant. The lists have an entry for each seed."""

    method: str
    values: tuple[Any, ...]  # of the swept options
    scores: list[float]  # label-free
    estimates: list[Any]  # of accuracy, label-free; None in a many-class run of 0.3.0 or earlier
    accuracies: list[Any]  # None without labels


def by_accuracy(rows: Sequence[Row], options: Sequence[str], seeds: Sequence[int]) -> Cells:
    """In the order given, each row with its paired difference from its baseline."""
    head = ["method", *options, "mean", "deviation", *(f"seed {seed}" for seed in seeds)]
    cells: Cells = [[*head, "difference", "95% low", "95% high", "label-free score", "label-free rank"]]
    for row, rank in zip(rows, _ranks(rows), strict=True):
        baseline, paired = _baseline(row, rows), [None, None, None]
        if baseline is not row:
            paired = paired_difference(row.accuracies, baseline.accuracies)
        measured = _rounded([*_spread(row.accuracies), *row.accuracies, *paired], 2)
        cells.append([row.method, *row.values, *measured, round(statistics.mean(row.scores), 4), rank])
    return cells


def by_score(rows: Sequence[Row], options: Sequence[str]) -> Cells:
    """Best first."""
    head = [
        "method",
        *options,
        "label-free score",
        "score deviation",
        "estimated accuracy",
        "label-free rank",
    ]
    cells = []
    for row, rank in zip(rows, _ranks(rows), strict=True):
        estimate = "" if None in row.estimates else round(statistics.mean(row.estimates), 1)
        cells.append([row.method, *row.values, *_rounded(_spread(row.scores), 4), estimate, rank])
    return [head, *sorted(cells, key=lambda line: line[-1])]


def markdown(cells: Cells) -> str:
    head, *body = cells
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in (head, ["---"] * len(head), *body))


def paired_difference(ours: Sequence[float], theirs: Sequence[float]) -> list[Any]:
    """The mean difference, and the ends of its 95% interval by Student's t. One pair has no interval."""
    mean, deviation = _spread([one - other for one, other in zip(ours, theirs, strict=True)])
    if deviation is None:
        return [mean, None, None]
    reach = _critical_t(len(ours) - 1) * deviation / len(ours) ** 0.5
    return [mean, mean - reach, mean + reach]


def _critical_t(freedom: int) -> float:
    """The two-sided 95% point. With t = sqrt(freedom) tan(a), the density of a is cos(a)^(freedom - 1)."""
    edges = np.linspace(0, np.pi / 2, 10_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return float(freedom**0.5 * np.tan(np.interp(0.95 * mass[-1], mass, edges[1:])))


def _baseline(row: Row, rows: Sequence[Row]) -> Row:
    """The first method with the same swept values. With only one method, the first row."""
    if all(other.method == row.method for other in rows):
        return rows[0]
    return next(other for other in rows if other.values == row.values)


def _ranks(rows: Sequence[Row]) -> list[int]:
    means = [statistics.mean(row.scores) for row in rows]
    return [1 + sum(other > mean for other in means) for mean in means]


def _spread(values: Sequence[float]) -> list[Any]:
    """The mean and the sample's deviation, so one value has none."""
    return [statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None]


def _rounded(values: Sequence[float | None], digits: int) -> list[Any]:
    return ["" if value is None else round(value, digits) for value in values]

"""The report's figures. Each takes plain arrays and returns a matplotlib figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.manifold import TSNE

_MOST_NAMED = 40  # classes; past that, names no longer fit an axis
_MOST_NUMBERED = 20  # classes; past that, numbers no longer fit the cells
_NAME_LENGTH = 20
MOST_CELLS = 500  # along a side of the confusion matrix, which has about as many pixels


def _short(name: str) -> str:
    return name if len(name) <= _NAME_LENGTH else name[: _NAME_LENGTH - 1] + "…"


def _name_ticks(axis: Any, positions: Sequence[float], names: Sequence[str]) -> None:
    if len(names) <= _MOST_NAMED:
        turned = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if axis.axis_name == "x" else {}
        axis.set_ticks(positions, [_short(name) for name in names], fontsize=8, parse_math=False, **turned)


def curves(rows: list[dict[str, float]]) -> Figure:
    figure = Figure((10, 3.6), layout="constrained")
    for axes, suffix, label in zip(
        figure.subplots(1, 2), ("loss", "accuracy"), ("Loss", "Batch accuracy (%)"), strict=True
    ):
        for key in dict.fromkeys(key for row in rows for key in row if key.endswith(suffix)):
            steps, values = zip(*((row["step"], row[key]) for row in rows if key in row), strict=True)
            name = key.removesuffix(suffix).replace("_", " ").strip() or "total"
            axes.plot(steps, values, label=name, marker="." if len(rows) < 10 else None)
        axes.set(xlabel="Step", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(fontsize=8)
        axes.grid(alpha=0.3)
    return figure


def confusion(labels: np.ndarray, predictions: np.ndarray, names: Sequence[str]) -> Figure:
    """The paper's Figure 3. Each row adds up to 100. Past `MOST_CELLS`, neighbouring classes share a cell."""
    classes, places = np.unique(np.stack([labels, predictions]), return_inverse=True)
    cells = min(len(classes), MOST_CELLS)
    counts = np.zeros((cells, cells))
    rows, columns = places.reshape(2, -1) * cells // len(classes)
    np.add.at(counts, (rows, columns), 1)
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
    figure = Figure((7, 6), layout="constrained")
    axes = figure.subplots()
    end = len(classes) - 0.5
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, extent=(-0.5, end, end, -0.5))
    figure.colorbar(image, label="% of the true class", shrink=0.8)
    for axis in (axes.xaxis, axes.yaxis):
        _name_ticks(axis, range(len(classes)), [names[label] for label in classes])
    if len(classes) <= _MOST_NUMBERED:
        for row, column in np.argwhere(shares >= 0.5).tolist():
            share = shares[row, column]
            colour = "white" if share > 55 else "black"
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", size=8, color=colour)
    axes.set(xlabel="Predicted", ylabel="True")
    return figure


def embedding(points: Sequence[np.ndarray], labels: Sequence[np.ndarray], names: Sequence[str]) -> Figure:
    """The paper's Figure 4, from the source's and the target's points and classes."""
    everything = np.concatenate(points).astype(np.float32)
    tsne = TSNE(perplexity=min(30, (len(everything) - 1) / 3), init="random", random_state=0, max_iter=500)
    places = np.split(tsne.fit_transform(everything), [len(points[0])])
    palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
    figure = Figure((10, 4.4), layout="constrained")
    by_class, by_domain = figure.subplots(1, 2)
    for place, classes, side, marker, colour in zip(
        places, labels, ("source", "target"), "o^", ("C0", "C1"), strict=True
    ):
        style = {"s": 14, "marker": marker, "alpha": 0.7, "linewidths": 0}
        by_class.scatter(*place.T, color=palette(classes % palette.N), **style)
        by_domain.scatter(*place.T, color=colour, label=side, **style)
    if len(names) <= palette.N:
        handles = [by_class.scatter([], [], color=palette(label)) for label in range(len(names))]
        legend = figure.legend(
            handles, [f" {_short(name)}" for name in names], loc="outside left center", fontsize=8
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    by_domain.legend(fontsize=8)
    for axes, title in ((by_class, "By class"), (by_domain, "By domain")):
        axes.set(title=title, xticks=[], yticks=[])
    return figure


def edge_map(edges: np.ndarray, rows: np.ndarray, columns: np.ndarray, names: Sequence[str]) -> Figure:
    figure = Figure((7, 6), layout="constrained")
    axes = figure.subplots()
    ordered = edges[rows.argsort(kind="stable")][:, columns.argsort(kind="stable")]
    figure.colorbar(axes.imshow(ordered, aspect="auto"), label="Edge weight; 1 is uniform", shrink=0.8)
    for axis, labels in ((axes.yaxis, rows), (axes.xaxis, columns)):
        classes, counts = np.unique(labels, return_counts=True)
        _name_ticks(axis, (counts.cumsum() - counts / 2 - 0.5).tolist(), [names[label] for label in classes])
    axes.set(xlabel="Target videos", ylabel="Source videos")
    return figure

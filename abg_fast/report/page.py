"""Builds report.html from what a run folder holds. The page has no script and loads nothing."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from abg_fast.errors import InputError, import_extra
from abg_fast.files import write_text
from abg_fast.training.metrics import read_metrics
from abg_fast.training.results import ANALYSIS
from abg_fast.training.run_folder import RunFolder, read_json

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% } h2 { margin: 2rem 0 .3rem } table { border-collapse: collapse }
td, th { text-align: left; padding: .15rem 1.5rem .15rem 0; border-bottom: 1px solid #ddd }
td { overflow-wrap: anywhere }
</style>"""


def write_report(run: str | PathLike[str]) -> Path:
    """Write the report of the run in this folder, and return its path."""
    folder = RunFolder(Path(run))
    if not folder.settings.exists():
        raise InputError(f"{folder.path} is not a training run: it has no {folder.settings.name}")
    figures = import_extra("abg_fast.report.figures", "plots")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables still show such names
        write_text(folder.report, "\n".join([_HEAD, *_sections(folder, figures), "</html>\n"]))
    return folder.report


def _sections(folder: RunFolder, figures: Any) -> Iterator[str]:
    settings = read_json(folder.settings)
    title = escape(
        f"{settings['options']['method']}: {' → '.join(Path(x).name for x in settings['inputs'].values())}"
    )
    yield f"<title>{title}</title><h1>{title}</h1>"
    summary = read_json(folder.summary) if folder.summary.exists() else None
    measured = {name: summary[name] for name in ("target", "test") if summary and summary.get(name)}
    for name, scores in measured.items():
        yield (
            f"<p><b>{name.capitalize()} accuracy {scores['accuracy']:.1f}%</b> "
            f"on {scores['videos']} videos whose "
            f"labels training did not see; mean over classes {scores['mean_class_accuracy']:.1f}%.</p>"
        )
    if not measured:
        yield "<p>No hidden labels, so accuracy is unknown.</p>" if summary else "<p>Not finished.</p>"
    if rows := read_metrics(folder.metrics):
        yield _figure("Training", "Means over training batches, with dropout on.", figures.curves(rows))
    if summary:
        yield from _analysis(folder, figures, measured)
    yield "<h2>Settings</h2>" + _table(
        ("Option", "Value"), (settings["inputs"] | settings["options"]).items()
    )


def _analysis(folder: RunFolder, figures: Any, measured: dict[str, Any]) -> Iterator[str]:
    tensors, header = ANALYSIS.read(folder.analysis)
    data, names = {key: x.numpy() for key, x in tensors.items()}, header["class_names"]
    per_class = {f"{name.capitalize()} accuracy": scores["per_class"] for name, scores in measured.items()}
    predicted = np.bincount(data["target_predictions"], minlength=len(names))
    rows = (
        [name, count, *(f"{scores[name]:.1f}%" if name in scores else "" for scores in per_class.values())]
        for name, count in zip(names, predicted, strict=True)
    )
    yield "<h2>Classes</h2>" + _table(["Class", "Target videos predicted", *per_class], rows)
    if (known := data["scored_labels"] >= 0).any():
        matrix = figures.confusion(data["scored_labels"][known], data["scored_predictions"][known], names)
        yield _figure("Confusion matrix", f"On the {list(measured)[-1]} videos with hidden labels.", matrix)

    unknown = data["target_labels"] < 0
    classes = np.where(unknown, data["target_predictions"], data["target_labels"])
    note = " Target videos without a label count as their predicted class." if unknown.any() else ""
    points = data["source_points"], data["target_points"]
    labels = data["source_point_labels"], classes[data["target_point_videos"]]
    caption = "t-SNE of the classifier's input. Circles are source videos and triangles target videos."
    yield _figure("Embeddings", caption + note, figures.embedding(points, labels, names))
    if "edges" in data:
        edges = figures.edge_map(data["edges"], data["edge_rows"], classes[data["edge_columns"]], names)
        caption = "Frame edges, averaged by video and sorted by class. A bright diagonal joins like classes."
        yield _figure("Edge map", caption + note, edges)


def _figure(title: str, caption: str, figure: Any) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    image = f'<img alt="{title}" width="{figure.get_figwidth() * 96:.0f}" src="{source}">'
    return f"<h2>{title}</h2><p>{caption}</p>{image}"


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return "\n".join(["<table>", line("th", head), *(line("td", row) for row in rows), "</table>"])

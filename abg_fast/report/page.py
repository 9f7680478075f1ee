"""Builds report.html from what a run folder holds. The page has no script and loads nothing."""

import base64
import io
import warnings
from collections import Counter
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

_MOST_MISTAKES = 10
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
    settings = folder.recorded()
    if settings is None:
        raise InputError(f"{folder.path} is not a training run: it has no {folder.settings.name}")
    figures = import_extra("abg_fast.report.figures", "plots")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables still show such names
        write_text(folder.report, "\n".join([_HEAD, *_sections(folder, settings, figures), "</html>\n"]))
    return folder.report


def _sections(folder: RunFolder, settings: dict[str, Any], figures: Any) -> Iterator[str]:
    inputs = {role: _base_names(origin) for role, origin in settings["inputs"].items()}
    title = escape(f"{settings['options'].get('method')}: {inputs.get('source')} → {inputs.get('target')}")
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
    if summary:
        yield from _without_labels(summary)
    if rows := read_metrics(folder.metrics):
        yield _figure("Training", "Means over training batches, with dropout on.", figures.curves(rows))
    if summary:
        yield from _analysis(folder, figures, measured)
    options = {name: value for name, value in settings["options"].items() if value is not None}
    yield "<h2>Settings</h2>" + _table(("Option", "Value"), (inputs | options).items())


def _base_names(origin: str) -> str:
    """The page is made to be shared, so it names no folder that an input, or a pooled one, lies in."""
    return " + ".join(Path(path).name for path in str(origin).split(" + "))


def _without_labels(summary: dict[str, Any]) -> Iterator[str]:
    """What was estimated and chosen without the target's labels."""
    if "label_free_score" in summary:
        yield f"<p>Label-free score {summary['label_free_score']:.3f}.</p>"
    if (estimate := summary.get("estimated_accuracy")) is not None:
        yield f"<p>Accuracy as estimated without labels: roughly {estimate:.0f}%.</p>"
    if choices := summary.get("choices"):
        reasons = "".join(f"<li>{escape(reason)}</li>" for reason in choices["reasons"])
        yield f"<h2>Chosen from the data</h2><ul>{reasons}</ul>"
        yield _table(("Option", "Value"), choices["settings"].items())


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
        pairs = data["scored_labels"][known], data["scored_predictions"][known]
        yield from _confusions(*pairs, names, "test" if "test" in measured else "target", figures)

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


def _confusions(
    labels: np.ndarray, predictions: np.ndarray, names: list[str], side: str, figures: Any
) -> Iterator[str]:
    caption = f"On the {side} videos with hidden labels."
    if len(np.union1d(labels, predictions)) > figures.MOST_CELLS:
        caption += f" Neighbouring classes are pooled into {figures.MOST_CELLS} groups."
    yield _figure("Confusion matrix", caption, figures.confusion(labels, predictions, names))
    wrong = labels != predictions
    if mistakes := Counter(zip(labels[wrong], predictions[wrong], strict=True)).most_common(_MOST_MISTAKES):
        rows = ((names[label], names[predicted], count) for (label, predicted), count in mistakes)
        yield "<h2>Commonest mistakes</h2>" + _table(("True", "Predicted", "Videos"), rows)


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

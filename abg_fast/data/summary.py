"""An input in a few lines, for `abg-fast info`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from abg_fast.data.items import Listing
from abg_fast.data.options import ReadOptions
from abg_fast.data.reading import load, survey_inputs
from abg_fast.data.video.probing import probe
from abg_fast.domains.domain import Domain
from abg_fast.domains.problems import Problems
from abg_fast.domains.wild import remoteness, too_remote


class Examined(NamedTuple):
    text: str
    problems: int


def examine(path: Path, options: ReadOptions) -> Examined:
    """Check all of an input, a pack's checksums included, and describe it. No backbone is loaded."""
    (found,) = survey_inputs([path], options)
    if isinstance(found, Listing):
        return _examine_videos(found, options.workers)
    domain = load(found, options)
    ratios = remoteness(domain)
    wild = [
        f"{domain.ids[video]}: wild, {ratios[video]:,.0f} times as far from the median frame as a usual video"
        for video in too_remote(ratios).tolist()
    ]
    return Examined(describe(domain, wild), len(wild))


def describe(domain: Domain, wild: Sequence[str] = ()) -> str:
    lines = [
        domain.origin,
        *_sizes(domain.lengths),
        f"width     {domain.width} ({domain.frames.dtype}, {domain.frames.nbytes / 2**20:,.1f} MiB)",
        f"backbone  {domain.backbone or 'not recorded'}",
        *_class_counts(domain.labels, domain.class_names or ()),
        *_listed("problems", [*domain.skipped, *wild]),
    ]
    return "\n".join(lines)


def _examine_videos(listing: Listing, workers: int | None) -> Examined:
    probed = probe(listing, workers)
    kept = probed.frames > 0
    if not kept.any():
        Problems([f"{listing.origin}: no video could be decoded", *probed.problems]).check()
    seconds = probed.seconds[kept & np.isfinite(probed.seconds)]
    lines = [
        listing.origin,
        *_sizes(probed.frames[kept]),
        *([f"seconds   {seconds.sum():,.1f} ({_spread(seconds.round(1))} a video)"] if len(seconds) else []),
        *_class_counts(None if listing.labels is None else listing.labels[kept], listing.class_names or ()),
        *(_listed("damaged", probed.damaged) if probed.damaged else []),
        *_listed("problems", probed.problems),
    ]
    return Examined("\n".join(lines), len(probed.problems))


def _sizes(lengths: np.ndarray) -> list[str]:
    return [f"videos    {len(lengths):,}", f"frames    {lengths.sum():,} ({_spread(lengths)} a video)"]


def _spread(values: np.ndarray) -> str:
    return f"{values.min()} to {values.max()}" if np.ptp(values) else str(values[0])


def _listed(title: str, lines: Sequence[str]) -> list[str]:
    return [f"{title:<10}{len(lines) or 'none'}", *(f"  {line}" for line in lines)]


def _class_counts(labels: np.ndarray | None, names: Sequence[str]) -> list[str]:
    if labels is None or (labels < 0).all():
        return ["classes   no labels"]
    counts = np.bincount(labels[labels >= 0], minlength=len(names))
    rows = [(names[i] if names else str(i), count) for i, count in enumerate(counts) if names or count]
    heading = f"classes   {len(rows)}"
    if unlabelled := len(labels) - counts.sum():
        rows.append(("(no label)", unlabelled))
    column = max(len(name) for name, _ in rows)
    return [heading, *(f"  {name:<{column}}  {count:>7,}" for name, count in rows)]

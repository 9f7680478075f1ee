"""A domain in a few lines, for `abg-fast info`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from abg_fast.data.options import ReadOptions
from abg_fast.data.reading import read_domain
from abg_fast.domains.domain import Domain
from abg_fast.domains.wild import wild_videos


class Examined(NamedTuple):
    text: str
    problems: int


def examine(path: Path, options: ReadOptions) -> Examined:
    """Check all of an input, a pack's checksums included, and describe it."""
    domain = read_domain(path, options)
    wild = [f"{domain.ids[video]}: far from all other videos" for video in wild_videos(domain)]
    return Examined(describe(domain, wild), len(domain.skipped) + len(wild))


def describe(domain: Domain, more: Sequence[str] = ()) -> str:
    problems = [*domain.skipped, *more]
    lengths = domain.lengths
    spread = f"{lengths.min()} to {lengths.max()}" if np.ptp(lengths) else str(lengths[0])
    lines = [
        domain.origin,
        f"videos    {len(domain):,}",
        f"frames    {len(domain.frames):,} ({spread} a video)",
        f"width     {domain.width} ({domain.frames.dtype}, {domain.frames.nbytes / 2**20:,.1f} MiB)",
        f"backbone  {domain.backbone or 'not recorded'}",
        *_class_counts(domain),
        f"problems  {len(problems) or 'none'}",
        *(f"  {line}" for line in problems),
    ]
    return "\n".join(lines)


def _class_counts(domain: Domain) -> list[str]:
    if domain.labels is None or (domain.labels < 0).all():
        return ["classes   no labels"]
    names = domain.class_names or ()
    counts = np.bincount(domain.labels[domain.labels >= 0], minlength=len(names))
    rows = [(names[i] if names else str(i), count) for i, count in enumerate(counts) if names or count]
    heading = f"classes   {len(rows)}"
    if unlabelled := len(domain) - counts.sum():
        rows.append(("(no label)", unlabelled))
    column = max(len(name) for name, _ in rows)
    return [heading, *(f"  {name:<{column}}  {count:>7,}" for name, count in rows)]

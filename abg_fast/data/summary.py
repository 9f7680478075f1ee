"""A domain in a few lines, for `abg-fast info`."""

import numpy as np

from abg_fast.domains.domain import Domain


def describe(domain: Domain) -> str:
    lengths = domain.lengths
    spread = f"{lengths.min()} to {lengths.max()}" if np.ptp(lengths) else str(lengths[0])
    lines = [
        domain.origin,
        f"videos    {len(domain):,}",
        f"frames    {len(domain.frames):,} ({spread} a video)",
        f"width     {domain.width} ({domain.frames.dtype}, {domain.frames.nbytes / 2**20:,.1f} MiB)",
        f"backbone  {domain.backbone or 'not recorded'}",
        *_class_counts(domain),
        f"problems  {len(domain.skipped) or 'none'}",
        *(f"  {line}" for line in domain.skipped),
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

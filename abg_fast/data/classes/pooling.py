"""Several labelled domains as one source."""

from collections.abc import Sequence

import numpy as np

from abg_fast.data.classes.matching import feature_conflicts, number_conflicts
from abg_fast.domains.domain import Domain, offsets_of
from abg_fast.domains.names import NameIndex
from abg_fast.domains.problems import Problems
from abg_fast.errors import InputError


def pool(sources: Sequence[Domain]) -> Domain:
    """The videos of all `sources`, in order and in memory. One source is returned as it is.

    Classes are matched by name, or by number where no source has names. Each id gains its source's
    number, as in `2:walk/a.mp4`.
    """
    if len(sources) == 1:
        return sources[0]
    first = next((source for source in sources if source.backbone), sources[0])
    problems = Problems(number_conflicts(sources))
    for source in sources:
        problems.lines += feature_conflicts(source, first.origin, first.width, first.backbone)
    problems.check()
    names, labels = _pooled_labels(sources)
    for source in sources:
        source.verify()
    return Domain(
        frames=np.concatenate([source.frames for source in sources]),
        offsets=offsets_of(np.concatenate([source.lengths for source in sources])),
        ids=[f"{number}:{name}" for number, source in enumerate(sources, 1) for name in source.ids],
        labels=np.concatenate(labels),
        class_names=names,
        backbone=first.backbone,
        origin=" + ".join(source.origin for source in sources),
        skipped=tuple(line for source in sources for line in source.skipped),
        default_backbone=all(source.default_backbone for source in sources),
    )


def _pooled_labels(sources: Sequence[Domain]) -> tuple[tuple[str, ...] | None, list[np.ndarray]]:
    """Every class, in order of first appearance, and each source's labels among them."""
    named = next((source for source in sources if source.class_names), None)
    names: list[str] = []
    labels = []
    for source in sources:
        if source.labels is None or (source.labels < 0).all():
            raise InputError(f"{source.origin} has no labels, and every source needs them")
        if named is None:
            labels.append(source.labels)
            continue
        if not source.class_names:
            raise InputError(
                f"{source.origin} numbers its classes and {named.origin} names them, so they cannot be "
                "pooled: name the numbers with --classes"
            )
        earlier, positions = NameIndex(enumerate(names)), []
        for name in source.class_names:
            if (position := earlier.find(name)) is None:
                position = len(names)
                names.append(name)
            positions.append(position)
        labels.append(np.array([*positions, -1])[source.labels])
    return tuple(names) or None, labels

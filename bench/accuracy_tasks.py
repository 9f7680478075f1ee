"""The accuracy benchmark's tasks. Each domain is DATA/SET/NAME.npz; docs/results.md says what they hold."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from abg_fast import Domain

ALL_MIXES = "even", "skew", "half", "two"


class Group(NamedTuple):
    mixes: tuple[str, ...]
    pairs: list[str]  # set/source/target


def both_ways(name, first, second):
    return [f"{name}/{first}/{second}", f"{name}/{second}/{first}"]


GROUPS = {
    "stand-in": Group(
        ALL_MIXES,
        [
            "fsdd/george/jackson",
            "fsdd/lucas/nicolas",
            "fsdd/theo/george",
            "nucla/view1/view2",
            "nucla/view2/view3",
            "office_caltech_surf/amazon/webcam",
            "office_caltech_surf/caltech/amazon",
            "fsdd/george/george",
            "nucla/view1/view1",
        ],
    ),
    "video": Group(
        ("even", "half"),
        both_ways("stanford_jhmdb", "stanford40", "jhmdb") + both_ways("jhmdb_arid", "jhmdb", "arid"),
    ),
    "dinov2": Group(("even",), both_ways("stanford_jhmdb_dinov2", "stanford40", "jhmdb")),
    # No setting was chosen on the groups below.
    "held-out": Group(
        ALL_MIXES,
        [
            "fsdd/nicolas/theo",
            "fsdd/jackson/lucas",
            "nucla/view3/view1",
            "nucla/view3/view2",
            "office_caltech_surf/webcam/caltech",
            "office_caltech_surf/webcam/amazon",
        ],
    ),
    "held-out-video": Group(("even", "skew"), both_ways("fights", "hockey", "surveillance")),
}


@lru_cache(4)
def read(path):
    arrays = np.load(path)
    return Domain.from_arrays(arrays["features"], arrays["labels"], origin=path.stem)


def kept_share(mix, rank, classes):
    if mix == "skew":
        return 0.1 ** (rank / (classes - 1))
    return rank < {"two": 2, "half": (classes + 1) // 2}[mix]


def thinned(domain, mix, seed):
    """In a seeded order, classes keep from all to a tenth of their videos, or only the first few stay."""
    if mix == "even":
        return domain
    random, classes = torch.Generator().manual_seed(seed), int(domain.labels.max()) + 1
    kept = []
    for rank, label in enumerate(torch.randperm(classes, generator=random).tolist()):
        members = np.flatnonzero(domain.labels == label)
        shuffled = members[torch.randperm(len(members), generator=random).numpy()]
        kept.append(shuffled[: round(len(members) * kept_share(mix, rank, classes))])
    return domain.select(np.concatenate(kept))


def domains(data, pair, mix, seed):
    """A domain that is paired with itself is split into alternate videos."""
    name, first, second = pair.split("/")
    source, target = (read(Path(data, name, f"{side}.npz")) for side in (first, second))
    if first == second:
        source, target = source.select(slice(0, None, 2)), target.select(slice(1, None, 2))
    return source, thinned(target, mix, seed)

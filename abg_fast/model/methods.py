"""Every method of the paper's tables, as a choice among the same few parts."""

from typing import Literal, NamedTuple

Method = Literal[
    "abg",
    "habg",
    "abg-no-graph",
    "abg-no-domain",
    "abg-no-entropy",
    "source-only",
    "target-only",
    "dann",
    "jan",
    "adabn",
    "mcd",
    "ta2n",
    "ta3n",
]


class Recipe(NamedTuple):
    graphs: int = 0  # 1 over frames, 2 over frames and then videos
    separate_norms: bool = False  # each domain has its own input norm
    alignment: str | None = None  # a key of alignment.ALIGNMENTS
    entropy: bool = False  # Eq. 9 is part of the loss
    sees_target: bool = True


RECIPES: dict[str, Recipe] = {
    "abg": Recipe(1, True, "conditional", entropy=True),
    "habg": Recipe(2, True, "conditional", entropy=True),
    "abg-no-graph": Recipe(0, True, "conditional", entropy=True),
    "abg-no-domain": Recipe(1, True, None, entropy=True),
    "abg-no-entropy": Recipe(1, True, "conditional"),
    "source-only": Recipe(sees_target=False),
    "target-only": Recipe(sees_target=False),  # the trainer gives it the target as its source
    "dann": Recipe(alignment="adversarial"),
    "jan": Recipe(alignment="joint-mmd"),
    "adabn": Recipe(separate_norms=True),
    "mcd": Recipe(alignment="discrepancy"),
    "ta2n": Recipe(alignment="temporal"),
    "ta3n": Recipe(alignment="attentive"),
}

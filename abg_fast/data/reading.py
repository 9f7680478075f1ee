"""From a path of any supported kind to a `Domain`."""

from collections.abc import Sequence
from pathlib import Path

from abg_fast.data.arrays import read_arrays
from abg_fast.data.backbone import Backbone
from abg_fast.data.domain import Domain
from abg_fast.data.options import ReadOptions
from abg_fast.data.problems import Problems

_DEFAULTS = ReadOptions()


def read_domain(path: str | Path, options: ReadOptions = _DEFAULTS, like: Backbone | None = None) -> Domain:
    return read_domains([path], options, like)[0]


def read_domains(
    paths: Sequence[str | Path], options: ReadOptions = _DEFAULTS, like: Backbone | None = None
) -> list[Domain]:
    problems, domains = Problems(), []
    for path in paths:
        with problems.catching():
            domains.append(read_arrays(Path(path)))
    problems.check()
    return domains

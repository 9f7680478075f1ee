"""The inputs of a run or a command: domains, or paths to read."""

import logging
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from abg_fast.data.options import ReadOptions
from abg_fast.data.reading import Part, read_domains
from abg_fast.domains.backbone import Backbone
from abg_fast.domains.domain import Domain

log = logging.getLogger("abg_fast")

Data = Domain | str | PathLike[str]


def read_all(
    inputs: Sequence[Data | Part | None], options: ReadOptions | None = None, like: Backbone | None = None
) -> list[Any]:
    """Domains for the paths among `inputs`, all checked before any is used."""
    unread = [data for data in inputs if data is not None and not isinstance(data, Domain)]
    paths = [data if isinstance(data, Part) else Path(data) for data in unread]
    read = read_domains(paths, options or ReadOptions(), like) if paths else []
    for domain in read:
        for line in domain.skipped:
            log.warning("Left out %s", line)
    found = iter(read)
    return [data if data is None or isinstance(data, Domain) else next(found) for data in inputs]

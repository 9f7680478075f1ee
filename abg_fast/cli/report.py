"""`abg-fast report`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from abg_fast.report.page import write_report


@dataclass
class Report:
    """Write report.html, one self-contained page, in a run's folder."""

    folder: Positional[Path]
    """The run. An unfinished one gives its curves so far."""

    def run(self) -> int:
        print(write_report(self.folder))
        return 0

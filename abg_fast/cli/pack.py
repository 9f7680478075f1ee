"""`abg-fast pack`: any input to one memory-mapped file."""

from dataclasses import dataclass, field
from pathlib import Path

import tyro

from abg_fast.data import Domain, ReadOptions, describe
from abg_fast.data.conversion import pack_input


@dataclass
class Pack:
    """Write any input to one pack, which opens at once however many files it came from.

    If it is interrupted, run it again: it carries on where it stopped.
    """

    path: tyro.conf.Positional[Path]
    """A list, a folder, an array file or a video."""
    out: Path
    """The pack to write, such as ucf101_train.pack."""
    overwrite: bool = False
    """Replace the pack if it exists."""
    made_with: str | None = None
    """Record which backbone made these features, such as i3d, so that they are never mixed with others."""
    read: tyro.conf.OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def run(self) -> int:
        return report(pack_input(self.path, self.out, self.read, self.overwrite, self.made_with))


def report(packed: Domain) -> int:
    """Print what was written. The exit status is 1 if videos were left out."""
    print(describe(packed))
    return 1 if packed.skipped else 0

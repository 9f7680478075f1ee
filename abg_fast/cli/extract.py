"""`abg-fast extract`: videos to features."""

from dataclasses import dataclass, field
from pathlib import Path

import tyro

from abg_fast.cli.pack import report
from abg_fast.data import ReadOptions
from abg_fast.data.conversion import pack_input


@dataclass
class Extract:
    """Turn videos or folders of frames into a pack of features, with a Hugging Face model.

    If it is interrupted, run it again: finished videos are in the cache. Videos that cannot be
    decoded are listed and left out, and the exit status is then 1.
    """

    path: tyro.conf.Positional[Path]
    """A folder of videos (flat or in class folders), a list of them, or one video."""
    out: Path
    """The pack to write, such as hmdb51.pack."""
    overwrite: bool = False
    """Replace the pack if it exists."""
    read: tyro.conf.OmitArgPrefixes[ReadOptions] = field(default_factory=ReadOptions)

    def run(self) -> int:
        return report(pack_input(self.path, self.out, self.read, self.overwrite, videos_only=True))

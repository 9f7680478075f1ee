"""Every file that reading some inputs touches, so that no output is written over one."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from abg_fast.data.items import Kind
from abg_fast.data.lists import hmdb
from abg_fast.data.lists.splits import SplitChoice
from abg_fast.data.options import ReadOptions
from abg_fast.data.survey import list_videos
from abg_fast.domains.problems import Problems


class _EverySplit(SplitChoice):
    def choose(self, origin: str, splits: Sequence[str]) -> tuple[str, list[int]]:
        return origin, list(range(len(splits)))


def files_read(paths: Iterable[Path | None], options: ReadOptions) -> Iterator[Path]:
    """The inputs, what they lead to, and what the options name. Faults are left for reading to report."""
    inputs = [Path(path) for path in paths if path is not None]
    yield from inputs
    yield from (Path(path) for path in (options.classes, options.root) if path)
    if options.backbone and (backbone := Path(options.backbone).expanduser()).is_dir():
        yield backbone
        yield from backbone.iterdir()
    ignored = Problems()
    for path in inputs:
        with ignored.catching():
            yield from hmdb.split_files(path)
            listing = list_videos(path, options, _EverySplit(), ignored)
            for item in listing.items if listing else ():
                yield item.path
                if item.kind in (Kind.IMAGES, Kind.VECTORS):
                    yield from item.frame_paths()

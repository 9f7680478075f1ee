"""What the tests of commands share. A flag may not be given twice, so flags are built from options."""

from data.samples import pictures, write_video
from support import TINY

NAMES = ("<script>alert(1)</script>", "=1+1", r"$\nope$ 走")


def tiny_flags(**options):
    """The flags of a tiny run, with `options` added or changed."""
    pairs = (TINY | options).items()
    return [word for name, value in pairs for word in (f"--{name.replace('_', '-')}", str(value))]


def contents(folder):
    """The bytes of every file under a folder, by its path within it."""
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def write_videos(folder):
    """Two tiny videos in each of two class folders."""
    for number in range(4):
        write_video(folder / f"{'ab'[number % 2]}/{number}.mp4", pictures(4, seed=number))
    return folder

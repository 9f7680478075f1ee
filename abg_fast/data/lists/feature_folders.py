"""Folders whose .npy or .pt files are not one video each, though they could be read so."""

import re
from collections.abc import Collection
from pathlib import Path

from abg_fast.data.items import FEATURE_SUFFIXES, numbered_features
from abg_fast.data.lists.splits import refuse_splits_as_videos
from abg_fast.data.stored.feature_files import load_frame
from abg_fast.errors import InputError

_LABEL_FILES = {"labels", "label", "y", "targets"}
_FLOW = re.compile(r"(.+[_-])flow")


def holds_frames(folder: Path, files: Collection[str], rows: str | None) -> bool:
    """Whether a folder's `files` are the frames of one video, as `rows` must say of numbered vectors."""
    numbered = numbered_features(files)
    if rows == "videos" or not numbered or not _is_vector(folder / numbered[0]):
        return False
    if rows is None and len(numbered) > 1:
        raise InputError(
            f"{folder} holds one vector a file, from {numbered[0]} to {numbered[-1]}: add --rows frames if "
            "they are the frames of a video, or --rows videos if each is a video"
        )
    return rows == "frames"


def refuse_other_arrays(folder: Path, files: Collection[str]) -> None:
    """Whole splits, labels, and a second stream of each video."""
    features = sorted(name for name in files if name.lower().endswith(FEATURE_SUFFIXES))
    names = {name.rpartition(".")[0].lower(): name for name in features}
    refuse_splits_as_videos(folder, list(names))
    if len(names) == 2 and (labels := names.keys() & _LABEL_FILES):
        raise InputError(
            f"{folder / names[min(labels)]} looks like labels, not a video: save `features` and `labels` "
            "together as an .npz"
        )
    for stem, name in names.items():
        if (flow := _FLOW.fullmatch(stem)) and (rgb := names.get(f"{flow[1]}rgb")):
            raise InputError(
                f"{folder}: {rgb} and {name} look like two streams of one video: list the files of one "
                "stream, or join each pair along its width"
            )


def _is_vector(path: Path) -> bool:
    try:
        load_frame(path)
    except InputError:
        return False
    return True

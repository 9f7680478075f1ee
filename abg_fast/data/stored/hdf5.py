"""HDF5 files that hold one data set a video."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from abg_fast.data.progress import shown
from abg_fast.domains.names import natural_key
from abg_fast.domains.problems import cause, some
from abg_fast.errors import InputError, import_extra

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
MAX_DEPTH = 8  # links may form a circle
_WHOLE_DOMAIN = ("label", "labels", "ids", "class_names")


class Member(NamedTuple):
    parts: tuple[str, ...]
    """The video's path in the file."""
    dataset: str
    label: str | None
    split: str | None


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    h5py = import_extra("h5py", "hdf5")
    try:
        with h5py.File(path, "r", locking=False) as file:  # network file systems often have no locks
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"{path}: damaged, or not an HDF5 file ({cause(error)})") from error


@contextmanager
def open_member(path: Path, member: str) -> Iterator[Any]:
    with open_hdf5(path) as file:
        yield file[member]


def is_one_array(path: Path) -> bool:
    """Whether the file is laid out as an .npz is."""
    with open_hdf5(path) as file:
        return _is_dataset(file.get("features"))


def read_whole(group: Any, name: str) -> np.ndarray:
    if not _is_dataset(dataset := _child(group, name)):
        raise InputError(f"`{name}` is a group, where an array is expected")
    return dataset[()]


def video_members(path: Path) -> tuple[list[Member], list[str]]:
    """The videos in natural order, and the names of the data sets that are none."""
    with open_hdf5(path) as file:
        if beside := [name for name in _WHOLE_DOMAIN if name in file]:
            raise InputError(
                f"{path} has `{beside[0]}` but no array called `features`; it holds {some(file)}. With one "
                f"data set a video, give the labels in a list, and add --root {path}"
            )
        found = list(shown(_datasets(file, ()), f"Listing {path}"))
        if not found:
            raise InputError(f"{path} holds no data sets")
        if (features := _features_of_every_group(path, found)) is None:
            return found, []
        videos = [_as_its_group(file, member) for member in found if member.parts[-1] == features]
    return videos, [
        member.dataset for member in found if member.parts[-1] not in (features, "label", "split")
    ]


def _as_its_group(file: Any, member: Member) -> Member:
    parts = member.parts[:-1]
    group = file["/".join(parts)]
    label, split = _fact(group, "label") or member.label, _fact(group, "split") or member.split
    return Member(parts, member.dataset, label, split)


def _datasets(group: Any, parts: tuple[str, ...]) -> Iterator[Member]:
    if len(parts) > MAX_DEPTH:
        raise InputError(f"{group.file.filename}: its groups are over {MAX_DEPTH} deep")
    for name in sorted(group, key=natural_key):
        inner, child = (*parts, name), _child(group, name)
        if _is_dataset(child):
            yield Member(inner, "/".join(inner), _fact(child, "label"), _fact(child, "split"))
        else:
            yield from _datasets(child, inner)


def _features_of_every_group(path: Path, datasets: list[Member]) -> str | None:
    """A name such as `c3d_features` that every group has, if the groups are the videos."""
    groups = {member.parts[:-1] for member in datasets}
    counts = Counter(member.parts[-1] for member in datasets)
    shared = [name for name, count in counts.items() if count == len(groups) and "feat" in name.lower()]
    if () in groups or not shared:
        return None
    if len(shared) > 1:
        raise InputError(f"{path}: every group has {some(shared)}: save one of them in a file of its own")
    return shared[0]


def _child(group: Any, name: str) -> Any:
    """Data that lies in other files could change unnoticed."""
    linked = type(group.get(name, getlink=True)).__name__ == "ExternalLink"
    child = None if linked else group[name]
    if child is None or (_is_dataset(child) and (child.is_virtual or child.external)):
        raise InputError(f"{group.file.filename}: {name} is stored in another file: copy it into this one")
    return child


def _is_dataset(node: Any) -> bool:
    return hasattr(node, "shape")


def _fact(node: Any, name: str) -> str | None:
    """A video's label or split: an attribute, or a data set beside its features."""
    value = node.attrs.get(name)
    if value is None and not _is_dataset(node) and name in node:
        value = read_whole(node, name)
    if value is None:
        return None
    if np.size(value) != 1:
        raise InputError(
            f"{node.file.filename}: {node.name} has {np.size(value)} {name}s, and a video takes one"
        )
    value = np.asarray(value).item()
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)

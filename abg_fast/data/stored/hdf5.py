"""HDF5 files that hold one data set a video."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from abg_fast.domains.names import natural_key
from abg_fast.domains.problems import cause, some
from abg_fast.errors import InputError, import_extra

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
MAX_DEPTH = 8  # links may form a circle
_WHOLE_DOMAIN = {"label", "labels", "ids", "class_names"}


class Member(NamedTuple):
    parts: tuple[str, ...]
    """The video's path in the file."""
    dataset: str
    label: str | None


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
    members: list[Member] = []
    spare: list[str] = []
    with open_hdf5(path) as file:
        if beside := [name for name in _WHOLE_DOMAIN if name in file]:
            raise InputError(
                f"{path} has `{beside[0]}` but no array called `features`; it holds {some(file)}. With one "
                f"data set a video, give the labels in a list, and add --root {path}"
            )
        _walk(file, (), members, spare)
    if not members:
        raise InputError(f"{path} holds no data sets")
    return members, spare


def _walk(group: Any, parts: tuple[str, ...], members: list[Member], spare: list[str]) -> None:
    if len(parts) > MAX_DEPTH:
        raise InputError(f"{group.file.filename}: its groups are over {MAX_DEPTH} deep")
    names = sorted(group, key=natural_key)
    # A group may be one video, with `features` or `c3d_features` and perhaps a label in it.
    features = [name for name in names if name.lower().endswith(("features", "feature", "feats", "feat"))]
    if parts and 0 < len(features) <= 2 and all(_is_dataset(_child(group, name)) for name in features):
        if len(features) == 1:
            members.append(Member(parts, "/".join((*parts, features[0])), _label(group)))
            spare += ["/".join((*parts, name)) for name in names if name not in (features[0], "label")]
            return
        raise InputError(f"{group.file.filename}: {group.name} has both {some(features)}: save one of them")
    for name in names:
        if _is_dataset(child := _child(group, name)):
            members.append(Member((*parts, name), "/".join((*parts, name)), _label(child)))
        else:
            _walk(child, (*parts, name), members, spare)


def _child(group: Any, name: str) -> Any:
    """Data that lies in other files could change unnoticed."""
    linked = type(group.get(name, getlink=True)).__name__ == "ExternalLink"
    child = None if linked else group[name]
    if child is None or (_is_dataset(child) and (child.is_virtual or child.external)):
        raise InputError(f"{group.file.filename}: {name} is stored in another file: copy it into this one")
    return child


def _is_dataset(node: Any) -> bool:
    return hasattr(node, "shape")


def _label(node: Any) -> str | None:
    """A video's `label`: an attribute, or a data set beside its features."""
    value = node.attrs.get("label")
    if value is None and not _is_dataset(node) and "label" in node:
        value = read_whole(node, "label")
    if value is None:
        return None
    if np.size(value) != 1:
        raise InputError(
            f"{node.file.filename}: {node.name} has {np.size(value)} labels, and a video takes one"
        )
    value = np.asarray(value).item()
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)

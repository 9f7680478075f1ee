"""Giving an input's labels the names and order of a class file."""

from collections.abc import Callable, Sequence

import numpy as np

from abg_fast.data.classes.class_file import ClassFile
from abg_fast.domains.names import whole_number
from abg_fast.domains.problems import Problems, some
from abg_fast.errors import InputError


def apply_class_file(
    classes: ClassFile,
    labels: np.ndarray | None,
    names: Sequence[str] | None,
    where: Callable[[int], str],
    folders: Sequence[str] = (),
) -> np.ndarray | None:
    """Labels that index `classes.names`.

    `labels` index `names`, or are numbers as written if there are none. `where` places a video in
    messages. `folders` names each listed video's folder: when all are classes, as in UCF101's
    splits, they label a list that has no labels and show whether numbers count from 0 or 1.
    """
    found = {folder: classes.index.find(folder) for folder in set(folders)}
    by_folder = (
        np.array([found[folder] for folder in folders]) if found and None not in found.values() else None
    )
    if labels is None:
        return by_folder
    known = labels >= 0
    if not known.any():
        return labels
    used, first_rows = np.unique(labels, return_index=True)
    first_row = {
        label: row for label, row in zip(used.tolist(), first_rows.tolist(), strict=True) if label >= 0
    }
    if names is not None:
        positions = _by_name(classes, {label: names[label] for label in first_row})
    else:
        shifts = set() if by_folder is None else set((labels - by_folder)[known].tolist())
        ids = _ids(classes, list(first_row), shifts, where(min(first_row.values())))
        positions = {class_id: position for position, class_id in enumerate(ids)}
    Problems(
        f"{where(row)}: class {names[label] if names else label} is not in {classes.path}, which has "
        + some(classes.names if names else positions)
        for label, row in first_row.items()
        if label not in positions
    ).check()
    return np.array([positions.get(label, -1) for label in labels.tolist()], dtype=np.int64)


def _by_name(classes: ClassFile, names: dict[int, str]) -> dict[int, int]:
    """Class folders may also be named for their ids."""
    by_id: dict[int | None, int] = {class_id: position for position, class_id in enumerate(classes.ids or ())}
    positions = {}
    for label, name in names.items():
        position = classes.index.find(name)
        if position is None:
            position = by_id.get(whole_number(name))
        if position is not None:
            positions[label] = position
    return positions


def _ids(classes: ClassFile, used: list[int], shifts: set[int], where: str) -> Sequence[int]:
    """The number that stands for each class. `shifts` holds label minus the folder's position."""
    count = len(classes.names)
    start = min(shifts) if shifts in ({0}, {1}) else None
    if classes.ids is not None:
        if start is not None and classes.ids == tuple(range(1 - start, count + 1 - start)):
            raise InputError(
                f"{where}: by their folders the labels count from {start}, "
                f"but the ids in {classes.path} count from {1 - start}"
            )
        return classes.ids
    numerals = [number for name in classes.names if (number := whole_number(name)) is not None]
    if len(numerals) == count and set(numerals).issuperset(used):
        return numerals
    if start is None:
        if used[0] > 0 and used[-1] < count:
            raise InputError(
                f"{where}: labels {used[0]} to {used[-1]} could count the {count} names in {classes.path} "
                "from 0 or from 1; write that file as `id name`"
            )
        start = min(used[0], 1)
    return range(start, start + count)

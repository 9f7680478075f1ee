"""From labels as they are written to numbers, and to names if they are those."""

import numpy as np

from abg_fast.data.items import Item
from abg_fast.domains.names import number_names, whole_number
from abg_fast.domains.problems import Problems
from abg_fast.domains.values import MAX_CLASSES

_NO_LABEL = ("", "na", "n/a", "#n/a", "nan")
_NO_NUMBER = ("none", "null")  # gaps among numbers only, since they may name a class


def read_labels(
    items: list[Item], written: list[str | None], problems: Problems
) -> tuple[np.ndarray | None, tuple[str, ...] | None]:
    """A column is numbers if most of it is; one typo must not turn every label into a name."""
    if all(text is None for text in written):
        return None, None
    names = [
        None if not text or text.casefold() in _NO_LABEL or whole_number(text) == -1 else text
        for text in written
    ]
    problems.lines += [
        f"{item.where}: has several labels, {name}, and a video takes one: choose with --label-column"
        for item, name in zip(items, names, strict=True)
        if name and name[0] == "[" and name[-1] == "]" and "," in name
    ]
    numeric = [whole_number(name) is not None for name in names if name and name.casefold() not in _NO_NUMBER]
    if any(names) and 2 * sum(numeric) <= len(numeric):
        return number_names(names)
    labels = np.full(len(items), -1, dtype=np.int64)
    for video, name in enumerate(names):
        if name is None or name.casefold() in _NO_NUMBER:
            continue
        number = whole_number(name)
        if number is None or not -1 <= number < MAX_CLASSES:
            problems.add(
                f"{items[video].where}: the label {name} is not a whole number from 0 to "
                f"{MAX_CLASSES - 1:,}, or -1 for none"
            )
        else:
            labels[video] = number
    return labels, None

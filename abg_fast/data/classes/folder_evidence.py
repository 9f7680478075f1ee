"""Holding labels against the class folders that their videos lie in."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

import numpy as np

from abg_fast.domains.domain import Domain
from abg_fast.domains.names import NameIndex, loosely
from abg_fast.domains.problems import Problems

AGREEING_SHARE = 0.8  # folders that predict this share of numbered labels are taken for classes
SETTLE = "add --labels-from folders or --labels-from list to say which is right"


def folders_of(ids: Iterable[str]) -> list[str]:
    """The last folder in each id, or ""."""
    paths = (str(name).replace("\\", "/").rstrip("/") for name in ids)
    return [posixpath.basename(posixpath.dirname(path)) for path in paths]


def check_folders(
    folders: Sequence[str],
    labels: np.ndarray,
    names: Sequence[str] | None,
    index: NameIndex | None,
    where: Callable[[int], str],
) -> None:
    """Refuse labels that their folders contradict. `index` finds `names` by any of their spellings."""
    rows = np.flatnonzero(labels >= 0).tolist()
    written = labels.tolist()
    if names is None:
        expected = _usual_numbers([folders[row] for row in rows], [written[row] for row in rows])
    else:
        index = index or NameIndex(enumerate(names))
        expected = {folder: found for folder in set(folders) if (found := index.find(folder)) is not None}
        if 2 * sum(folders[row] in expected for row in rows) <= len(rows):
            return  # a few folders that happen to be called like classes
    problems = Problems()
    for row in rows:
        folder, label = folders[row], written[row]
        if expected.get(folder, label) != label:
            usual = "" if names else f", whose other videos are {expected[folder]}"
            problems.add(f"{where(row)}: labelled {names[label] if names else label} but in {folder}{usual}")
    problems.advise(f"Labels and class folders disagree: mend them, or {SETTLE}")
    problems.check()


def _usual_numbers(folders: Sequence[str], labels: Sequence[int]) -> dict[str, int]:
    """Each folder's number, if the folders are classes: most of each has one number, and no two the same."""
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    for folder, label in zip(folders, labels, strict=True):
        counts[folder][label] += 1
    usual = {folder: count.most_common(1)[0][0] for folder, count in counts.items()}
    agreeing = sum(counts[folder][label] for folder, label in usual.items())
    one_each = len(usual) == len(set(usual.values())) == len(set(labels))
    return usual if one_each and "" not in usual and agreeing >= AGREEING_SHARE * len(labels) else {}


def _numbers_of(ids: Sequence[str], labels: np.ndarray) -> dict[str, set[int]]:
    """The labels in each folder."""
    numbers = defaultdict(set)
    for folder, label in zip(folders_of(ids), labels.tolist(), strict=True):
        if label >= 0:
            numbers[folder].add(label)
    return numbers


def numbers_by_folder(domain: Domain, names: Sequence[str]) -> dict[int, int] | str | None:
    """What a domain's numbers stand for among `names`, as its folders show, or why that cannot be said.

    None if the folders say nothing against taking each number as a position in `names`.
    """
    assert domain.labels is not None
    index, numbers = NameIndex(enumerate(names)), _numbers_of(domain.ids, domain.labels)
    classes = {folder: found for folder in numbers if (found := index.find(folder)) is not None}
    pairs = sorted({(number, found) for folder, found in classes.items() for number in numbers[folder]})
    one_each = len(pairs) == len(dict(pairs)) == len(set(classes.values()))
    if classes and len(classes) == len(numbers) and one_each:
        return dict(pairs)
    for number, found in pairs:
        if number != found and (len(classes) > 1 or one_each):
            return (
                f"it has the label {number} in the folder {names[found]}, the source's class {found}: "
                "say what the numbers stand for with --classes, or add --labels-from folders"
            )
    return None


def clashing_numbers(inputs: Sequence[tuple[str, Sequence[str], np.ndarray]]) -> list[str]:
    """Given the origin, ids and numbers of inputs without names: where two number one class differently."""
    if len(inputs) < 2:
        return []
    numbered = []
    for origin, ids, labels in inputs:
        numbers = _numbers_of(ids, labels)
        if len(numbers) > 1 and all(len(found) == 1 for found in numbers.values()):
            numbered.append((origin, {loosely(folder): min(found) for folder, found in numbers.items()}))
    lines = []
    for (origin, ours), (other, theirs) in combinations(numbered, 2):
        if clash := next((name for name in ours if theirs.get(name, ours[name]) != ours[name]), None):
            lines.append(
                f"the folder {clash} is class {ours[clash]} in {origin} but {theirs[clash]} in {other}: "
                "number both alike, or add --labels-from folders"
            )
    return lines

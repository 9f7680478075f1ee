"""Bringing a target or test set onto the classes of the source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from abg_fast.data.classes.folder_evidence import clashing_numbers, numbers_by_folder
from abg_fast.data.items import Listing
from abg_fast.domains.backbone import Backbone
from abg_fast.domains.domain import Domain
from abg_fast.domains.names import NameIndex, whole_number
from abg_fast.domains.problems import Problems, some
from abg_fast.errors import InputError


def class_names_of(source: Domain) -> tuple[str, ...]:
    """The names that the source's labels index: numbers as text where it has no names."""
    if source.labels is None or (source.labels < 0).all():
        raise InputError(
            f"{source.origin} has no labels, and a source needs them: use class folders, a label column, "
            "or a `labels` array"
        )
    if len(missing := np.flatnonzero(source.labels < 0)):
        raise InputError(
            f"{source.origin}: every source video needs a label, but these have none: "
            + some(source.ids[video] for video in missing.tolist())
        )
    names = source.class_names or tuple(str(number) for number in range(source.labels.max() + 1))
    if (source.labels == source.labels[0]).all():
        raise InputError(
            f"{source.origin}: every video is of class {names[source.labels[0]]}; "
            "a source needs at least two classes"
        )
    return names


def align(
    domain: Domain,
    class_names: Sequence[str],
    width: int,
    backbone: Backbone | None,
    unknown: Literal["error", "ignore"] = "error",
) -> Domain:
    """Relabel `domain` onto the source's classes, and refuse features of another kind.

    With unknown="ignore", a video whose class cannot be matched becomes unlabelled.
    """
    problems = Problems(feature_conflicts(domain, "the source", width, backbone))
    labels = domain.labels
    if labels is not None:
        matches, problem = _match_classes(domain, np.unique(labels[labels >= 0]).tolist(), class_names)
        if problem and unknown == "error":
            problems.add(f"{domain.origin}: {problem}")
        labels = np.array([matches.get(label, -1) for label in labels.tolist()], dtype=np.int64)
    problems.check()
    return replace(domain, labels=labels, class_names=tuple(class_names))


def feature_conflicts(domain: Domain, other: str, width: int, backbone: Backbone | None) -> list[str]:
    """Why the features of `domain` cannot be used with those of `other`, if they cannot."""
    conflicts = []
    if domain.width != width:
        conflicts.append(f"{domain.origin} has features of width {domain.width}, but {other} has {width}")
    if domain.backbone and backbone and not domain.backbone.matches(backbone):
        remedy = (
            f"{domain.origin} again with {backbone.flags()}" if backbone.digest else "both with one backbone"
        )
        conflicts.append(
            f"{domain.origin} has features from {domain.backbone}, but {other} from {backbone}: "
            f"extract {remedy}"
        )
    if domain.default_backbone and backbone is None:
        conflicts.append(unknown_backbone(domain.origin, other))
    return conflicts


def number_conflicts(inputs: Sequence[Domain | Listing]) -> list[str]:
    """Where inputs without class names show that one number does not mean one class."""
    numbered = [
        (found.origin, found.ids, found.labels)
        for found in inputs
        if found.class_names is None and found.labels is not None and (found.labels >= 0).any()
    ]
    spans = {(int(labels[labels >= 0].min()), int(labels.max())): origin for origin, _, labels in numbered}
    shifted = [
        f"{origin} has labels 1 to {high} but {spans[0, high - 1]} has 0 to {high - 1}: number both alike, "
        "or pack each with its own --classes"
        for (low, high), origin in spans.items()
        if low == 1 and high > 1 and (0, high - 1) in spans
    ]
    return shifted or clashing_numbers(numbered)


def unknown_backbone(videos: str, features: str) -> str:
    return (
        f"{videos} holds video, but {features} does not record which backbone made its features: "
        "name that backbone with --backbone"
    )


def _match_classes(domain: Domain, used: list[int], names: Sequence[str]) -> tuple[dict[int, int], str]:
    """The source's label for each label in use that has one, and what is wrong with the rest."""
    own = domain.class_names
    numbers = [whole_number(name) for name in names]
    if own is not None:
        index = NameIndex(enumerate(names))
        matches = {label: found for label in used if (found := index.find(own[label])) is not None}
    elif None not in numbers:
        matches = {label: numbers.index(label) for label in used if label in numbers}
    elif (shown := numbers_by_folder(domain, names)) is not None:
        if isinstance(shown, str):
            return {}, shown
        matches = shown
    elif used and used[0] > 0:
        return {}, (
            f"its labels are numbers from {used[0]} to {used[-1]} and the source's classes are names, so "
            "they could count from 0 or from 1: give a file of `id name` lines with --classes"
        )
    else:
        matches = {label: label for label in used if label < len(names)}
    if lacking := [own[label] if own else label for label in used if label not in matches]:
        advice = ""
        if own and None not in numbers:
            advice = ": name its numbers with --classes"
        elif own and len(own) == 1:
            advice = f". If {own[0]} is only a folder around the videos, give that folder itself"
        return matches, f"the source lacks the class {some(lacking)}; it has {some(names)}{advice}"
    return matches, ""

"""`python bench/accuracy_many_classes.py DATA` prints the table of docs/results.md for many classes.

A made-up video is three real ones side by side, and its class is the triple of theirs. So sets of ten
classes give up to 1,000, under their real shift.
"""

import logging
from pathlib import Path
from statistics import mean

import numpy as np
import tyro
from accuracy import measure
from accuracy_tables import BASELINE, DEFAULT, beside, markdown
from accuracy_tasks import domains
from tqdm import tqdm

from abg_fast import Domain
from abg_fast.sizes import ceil_div
from abg_fast.training.config import Settled

# The census's constants were chosen on other pairs.
PAIRS = (
    "fsdd/theo/theo",
    "fsdd/nicolas/theo",
    "fsdd/jackson/lucas",
    "nucla/view3/view2",
    "office_caltech_surf/caltech/amazon",
)
SIZES = (80, 80), (80, 10), (300, 300), (300, 60), (300, 10), (700, 700), (700, 10)  # classes of each side
SOURCE_VIDEOS_A_CLASS, TARGET_VIDEOS = 12, 2000


def tripled(domain, classes, videos, seed):
    random, labels = np.random.default_rng(seed), np.arange(videos) % classes
    triples = np.random.default_rng(0).permutation(1000)[labels, None] // [1, 10, 100] % 10
    members = [np.flatnonzero(domain.labels == label) for label in range(10)]
    frames = domain.centres(slice(None), min(8, domain.longest))
    parts = [frames[[random.choice(members[label]) for label in part]] for part in triples.T]
    return Domain.from_arrays(np.concatenate(parts, -1), labels)


def compare(data, pair, classes, present):
    """The default's run and the baseline's, with as many steps."""
    source, target = domains(data, pair, "even", 0)
    source = tripled(source, classes, max(TARGET_VIDEOS, classes * SOURCE_VIDEOS_A_CLASS), 1)
    target = tripled(target, present, TARGET_VIDEOS, 2)
    steps = Settled.epochs * ceil_div(len(source), Settled.batch_size)
    return [measure(variant, source, target, 0, steps=steps) for variant in (DEFAULT, BASELINE)]


def main(data: Path, /):
    logging.getLogger("abg_fast").setLevel(logging.ERROR)
    rows = []
    for classes, present in tqdm(SIZES, disable=None):
        runs = [compare(data, pair, classes, present) for pair in PAIRS]
        cells = [beside(ours["accuracy"], theirs["accuracy"]) for ours, theirs in runs]
        gap = mean(abs(ours["confidence"] - ours["accuracy"]) for ours, _ in runs)
        rows.append([f"{present} of {classes}", *cells, f"{gap:.0f}"])
    names = [pair.split("/", 1)[1] for pair in PAIRS]
    print(markdown(f"{DEFAULT} ({BASELINE})", ["Target's classes", *names, "Confidence's error"], rows))


if __name__ == "__main__":
    tyro.cli(main)

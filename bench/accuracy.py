"""The accuracy benchmark: `python bench/accuracy.py DATA --runs runs.jsonl` prints docs/results.md's tables.

Each finished run is a line of the file, so the command can be stopped and repeated, or run in parts at once.
"""

import json
import logging
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
import tyro
from accuracy_tables import tables
from accuracy_tasks import GROUPS, domains
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

import abg_fast
from abg_fast.training import trainer
from abg_fast.training.task import LEAST_STEPS

SIZES = {"width": 64, "batch_size": 32}
VARIANTS = {
    "source-only": {"method": "source-only", "steps": LEAST_STEPS},
    "scikit-learn": None,
    "abg-no-graph": {"method": "abg-no-graph", "steps": LEAST_STEPS},
    "abg": {"method": "abg", "steps": LEAST_STEPS},
    "auto-no-graph": {"base_method": "abg-no-graph"},
    "auto-float32": {"precision": "float32"},
    "auto": {},
}


def scikit_learn(source, target):
    """Logistic regression on segment means, standardised in each domain, self-trained on its surest."""

    def described(domain):
        frames = domain.centres(slice(None), domain.longest).transpose(1, 2)
        means = torch.nn.functional.adaptive_avg_pool1d(frames, min(4, domain.longest)).flatten(1)
        return torch.nn.functional.normalize((means - means.mean(0)) / (means.std(0) + 1e-5), dim=1)

    sources, targets, labels = described(source), described(target), torch.tensor(source.labels)

    def fit(rows, wanted):
        model = LogisticRegression(C=10, class_weight="balanced", max_iter=200).fit(rows, wanted)
        return torch.tensor(model.predict_proba(targets))

    probabilities = fit(sources, labels)
    for share in (0.2, 0.4, 0.6, 0.8, 1.0):
        confidence, guess = probabilities.max(1)
        order = confidence.argsort(descending=True)
        classes = [order[guess[order] == label] for label in guess.unique()]
        surest = torch.cat([members[: round(share * len(members))] for members in classes])
        probabilities = fit(torch.cat([sources, targets[surest]]), torch.cat([labels, guess[surest]]))
    return probabilities


@contextmanager
def timed(function, measured, key):
    """Note the processor time that the trainer spends in one of its functions."""
    original = getattr(trainer, function)

    def wrapper(*arguments):
        start = time.process_time()
        result = original(*arguments)
        measured[key] = time.process_time() - start
        return result

    with patch.object(trainer, function, wrapper):
        yield


def measure(variant, source, target, seed, **more):
    measured = {}
    if VARIANTS[variant] is None:
        probabilities = scikit_learn(source, target)
    else:
        with (
            tempfile.TemporaryDirectory() as folder,
            timed("make_plan", measured, "pilot_seconds"),
            timed("run_steps", measured, "training_seconds"),
        ):
            options = SIZES | VARIANTS[variant] | more
            model, summary = abg_fast.train(source, target, folder, seed=seed, progress=False, **options)
        probabilities = model.predict(target)
        measured["score"] = summary["label_free_score"]
    confidence, guess = probabilities.max(1)
    accuracy = (guess.numpy() == target.labels).mean()
    return measured | {"accuracy": 100 * accuracy, "confidence": 100 * float(confidence.mean())}


def read_runs(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def main(
    data: Path,
    /,
    runs: Path,
    variants: tuple[str, ...] = ("source-only", "scikit-learn", "abg-no-graph", "auto-no-graph", "auto"),
    groups: tuple[str, ...] = tuple(GROUPS),
    seeds: tuple[int, ...] = (0, 1, 2),
    part: tuple[int, int] = (1, 1),
):
    """Run what the file lacks, and print the tables of all that it holds.

    Args:
        data: The folder of data sets.
        runs: The file of finished runs, which is added to.
        variants: Also abg and auto-float32.
        groups: Of tasks.
        seeds: Each sets a run, and which classes are thinned.
        part: "1 2" does the first half of the runs, and "2 2" the other.
    """
    logging.getLogger("abg_fast").setLevel(logging.ERROR)
    names = "group", "pair", "mix", "seed", "variant"
    wanted = [
        (group, pair, mix, seed, variant)
        for seed in seeds
        for group in groups
        for pair in GROUPS[group].pairs
        for mix in GROUPS[group].mixes
        for variant in variants
    ]
    done = {tuple(run[name] for name in names) for run in read_runs(runs)}
    for key in tqdm([key for key in wanted[part[0] - 1 :: part[1]] if key not in done], disable=None):
        _, pair, mix, seed, variant = key
        run = dict(zip(names, key, strict=True)) | measure(variant, *domains(data, pair, mix, seed), seed)
        with runs.open("a") as file:
            file.write(json.dumps(run) + "\n")
    print(tables(read_runs(runs)))


if __name__ == "__main__":
    tyro.cli(main)

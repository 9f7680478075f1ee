"""`abg-fast compare`."""

import csv
import json

import numpy as np
import pytest


def table(out):
    return list(csv.DictReader((out / "results.csv").read_text().splitlines()))


def summaries(folder):
    return [json.loads((path / "summary.json").read_text()) for path in sorted(folder.iterdir())]


def test_compare_tabulates_and_resumes(run, flags, out):
    grid = ["--methods", "dann", "abg", "--sweep", "domain-weight", 0, 2]
    run("compare", *flags(), *grid, "--seeds", 0)
    model = out / "abg_domain_weight=2.0/seed-0/model.safetensors"
    written = model.stat().st_mtime_ns
    assert run("compare", *flags(), *grid, "--seeds", 0, 1).out == (out / "results.md").read_text()
    assert model.stat().st_mtime_ns == written
    rows = table(out)
    assert [(row["method"], row["domain_weight"]) for row in rows] == [
        (m, w) for m in ("dann", "abg") for w in ("0.0", "2.0")
    ]
    found = [summary["target"]["accuracy"] for summary in summaries(model.parents[1])]
    assert [float(rows[3][key]) for key in ("mean", "deviation")] == pytest.approx(
        [np.mean(found), np.std(found, ddof=1)], abs=0.01
    )
    assert "width was 8" in run("compare", *flags(width=4), *grid, status=1).err


def test_compare_refuses_to_measure_on_labels_that_it_trains_on(run, flags, target):
    for changes in ({"methods": "target-only"}, {"methods": "abg", "test": target, "labelled_share": 1}):
        assert "no hidden target labels" in run("compare", *flags(**changes), status=1).err

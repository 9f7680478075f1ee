"""`abg-fast compare`."""

import csv
import json

import numpy as np
import pytest
from cli.words import NAMES, contents
from hypothesis import given
from hypothesis import strategies as st
from support import make_domain, save_domain

from abg_fast.training.standings import paired_difference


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


def test_each_method_is_paired_with_the_first_at_the_same_values(run, flags, out):
    run("compare", *flags(steps=2), "--methods", "source-only", "dann", "--sweep", "dropout", 0, 0.5)
    rows = table(out)
    assert [row["difference"] for row in rows[:2]] == ["", ""]
    for baseline, row in zip(rows[:2], rows[2:], strict=True):
        theirs, ours = ([float(x[f"seed {seed}"]) for seed in range(3)] for x in (baseline, row))
        found = [float(row[key]) for key in ("difference", "95% low", "95% high")]
        assert ours != theirs and found == pytest.approx(paired_difference(ours, theirs), abs=0.05)


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)), min_size=2, max_size=60))
def test_the_interval_is_students(pairs):
    ours, theirs = np.array(pairs, float).T
    differences = ours - theirs
    t = pytest.importorskip("scipy.stats").t.ppf(0.975, len(pairs) - 1)
    reach = t * differences.std(ddof=1) / len(pairs) ** 0.5
    expected = differences.mean() + np.array([0, -reach, reach])
    assert paired_difference(ours, theirs) == pytest.approx(expected, abs=1e-3)


def test_an_unlabelled_grid_is_ranked_by_the_label_free_score(run, flags, out, tmp_path):
    bare = save_domain(tmp_path / "bare.npz", make_domain(21, shift=1, seed=1), labels=False)
    rates, widths = ["--sweep", "learning-rate", 0, 0.1], ["--sweep", "width", 4, 8]
    run("compare", *flags(target=bare, seeds=0, steps=12), *widths, *rates)
    rows = table(out)
    assert [row["label-free rank"] for row in rows] == ["1", "2", "3", "4"] and "mean" not in rows[0]
    assert rows[0]["learning_rate"] == "0.1"
    scores = [float(row["label-free score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    for row, score in zip(rows, scores, strict=True):
        (summary,) = summaries(out / f"abg_learning_rate={row['learning_rate']}_width={row['width']}")
        assert score == pytest.approx(summary["label_free_score"], abs=1e-4)

    run("compare", *flags(target=bare, seeds=0, steps=12), *rates, *widths)
    assert len(list(out.glob("*/seed-0"))) == 4


@pytest.mark.parametrize("side", ["source", "target"])
def test_no_change_to_the_data_goes_unnoticed(run, flags, out, tmp_path, side):
    domain, file = make_domain(30, frames=300, names=NAMES), tmp_path / "long.npz"
    arrays = {
        "features": domain.frames.reshape(30, 300, -1),
        "labels": domain.labels,
        "class_names": np.array(NAMES),
        "ids": np.array([f"v{video}" for video in range(30)]),
    }
    words = ["compare", *flags(**{side: file}, seeds=0), "--methods"]
    np.savez(file, **arrays)
    run(*words, "abg")
    before, features = contents(out), arrays["features"].copy()
    features[7, 151, 3] += 1
    for change in ({"features": features}, {"ids": arrays["ids"][::-1]}):
        np.savez(file, **arrays | change)
        assert f"{side} data differs" in run(*words, "dann", "abg", status=1).err
        assert contents(out) == before

    if side == "source":
        np.savez(file, **arrays | {"labels": np.roll(domain.labels, 1)})
        assert "source data differs" in run(*words, "abg", status=1).err
    else:  # hidden labels only measure a run, so it is measured again
        np.savez(file, **arrays | {"labels": np.zeros(30, int)})
        (out / "abg/seed-0/report.html").write_text("of the old labels")
        run(*words, "abg")
        assert not (out / "abg/seed-0/report.html").exists()
        share = (out / "abg/seed-0/predictions.csv").read_text(encoding="utf-8").count(NAMES[0]) / 30
        assert list(summaries(out / "abg")[0]["target"]["per_class"]) == [NAMES[0]]
        assert float(table(out)[0]["mean"]) == pytest.approx(100 * share, abs=0.01)


def test_methods_beside_auto_take_its_sizes(run, source, target, out):
    words = [
        "--source",
        source,
        "--target",
        target,
        "--out",
        out,
        "--steps",
        2,
        "--seeds",
        0,
        "--device",
        "cpu",
    ]
    run("compare", *words, "--methods", "source-only", "auto")
    run("compare", *words, "--methods", "source-only", "dann")
    options = [json.loads(file.read_text())["options"] for file in out.glob("*/seed-0/run.json")]
    assert [(x["width"], x["batch_size"]) for x in options] == [(64, 32)] * 3


def test_a_run_saved_with_no_estimate_still_gives_a_table_and_a_report(run, flags, out, tmp_path):
    bare = save_domain(tmp_path / "bare.npz", make_domain(names=NAMES), labels=False)
    words, summary = flags(target=bare, methods="dann", seeds=0), out / "dann/seed-0/summary.json"
    run("compare", *words)
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"estimated_accuracy": None}))
    run("compare", *words)
    assert table(out)[0]["estimated accuracy"] == ""
    run("report", out / "dann/seed-0")


def test_auto_takes_the_sizes_of_methods_that_came_first(run, source, target, out):
    words = ["compare", "--source", source, "--target", target, "--out", out, "--seeds", 0]
    words += ["--steps", 2, "--width", 8, "--device", "cpu", "--methods"]
    run(*words, "source-only")
    assert "earlier runs: batch_size 128" in run(*words, "auto").err
    run(*words, "auto", "dann")
    run(*words, "source-only", "auto", "dann")
    options = [json.loads(file.read_text())["options"] for file in out.glob("*/seed-0/run.json")]
    assert [x["batch_size"] for x in options] == [128] * 3


def test_no_table_outlives_a_run_that_it_shows(run, flags, out):
    words = ["compare", *flags(seeds=0), "--sweep", "learning-rate"]
    run(*words, 0.1)
    before = contents(out)
    run(*words, 0.1, "--dropout", 0, status=1)
    assert contents(out) == before
    run(*words, 0.1, 1e30, "--dropout", 0, "--overwrite", status=1)
    assert not list(out.glob("results.*"))


def test_a_method_that_cannot_run_is_refused_before_any_is_trained(run, flags, out):
    assert "adabn" in run("compare", *flags(), "--shared-norm", "True", status=1).err
    assert not out.exists()


def test_a_saved_model_is_compared_without_the_baselines_that_it_does_not_fit(run, flags, out, tmp_path):
    run("train", *flags(out=tmp_path / "first"), "--no-report")
    run("compare", *flags(init_from=tmp_path / "first", seeds=0))
    assert [row["method"] for row in table(out)] == ["abg"]

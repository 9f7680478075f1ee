"""The accuracy benchmark's runs as Markdown tables."""

from collections import defaultdict
from statistics import correlation, mean, median, stdev

from accuracy_tasks import GROUPS

BASELINE, DEFAULT = "source-only", "auto"
HARM = 5  # points below the baseline


def grouped(runs, *keys):
    groups = defaultdict(list)
    for run in runs:
        groups[tuple(run[key] for key in keys)].append(run)
    return groups


def average(runs, key="accuracy"):
    return mean(run[key] for run in runs)


def markdown(title, header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return f"{title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def by_mix(runs):
    """A variant that has only some of a row's runs is left out of it."""
    complete = {}
    for row, own in grouped(runs, "group", "mix").items():
        by_variant = grouped(own, "variant")
        most = max(map(len, by_variant.values()))
        complete[row] = {name: average(some) for (name,), some in by_variant.items() if len(some) == most}
    variants = sorted({name for means in complete.values() for name in means}, reverse=True)
    rows = [
        [f"{group}, {mix}", *(f"{means[name]:.1f}" if name in means else "" for name in variants)]
        for group in GROUPS
        for mix in GROUPS[group].mixes
        if (means := complete.get((group, mix)))
    ]
    return markdown("Mean accuracy", ["", *variants], rows)


def beside(ours, theirs):
    """The default's accuracy, and the baseline's in brackets. Harm is in bold."""
    text = f"{ours:.0f} ({theirs:.0f})"
    return f"**{text}**" if ours < theirs - HARM else text


def by_task(runs):
    cells, mixes = grouped(runs, "pair", "mix", "variant"), GROUPS["stand-in"].mixes

    def cell(pair, mix):
        if not all((pair, mix, variant) in cells for variant in (DEFAULT, BASELINE)):
            return ""
        return beside(*(average(cells[pair, mix, variant]) for variant in (DEFAULT, BASELINE)))

    rows = [[pair, *(cell(pair, mix) for mix in mixes)] for group in GROUPS.values() for pair in group.pairs]
    return markdown(f"{DEFAULT} ({BASELINE})", ["", *mixes], rows)


def against_default(runs):
    """Each variant on the runs that it shares with the default. ± is a standard error."""
    defaults = grouped([run for run in runs if run["variant"] == DEFAULT], "pair", "mix", "seed")
    rows = []
    for (variant,), own in grouped(runs, "variant").items():
        pairs = [
            (run, other) for run in own for other in defaults.get((run["pair"], run["mix"], run["seed"]), ())
        ]
        if variant != DEFAULT and len(pairs) > 1:
            gains = [run["accuracy"] - other["accuracy"] for run, other in pairs]
            times = [
                run["training_seconds"] / other["training_seconds"] for run, other in pairs if "score" in run
            ]
            gain = f"{mean(gains):+.1f} ± {stdev(gains) / len(gains) ** 0.5:.1f}"
            rows.append([variant, len(pairs), gain, f"{median(times):.2f}" if times else ""])
    return markdown(f"Against {DEFAULT}", ["", "Runs", "Points", "Training time, median ratio"], rows)


def without_labels(runs):
    """How the default's confidence and its pilots' time compare, and what ranking by the score gives."""
    rows = []
    scored = [run for run in runs if "score" in run]
    for (group,), own in [*grouped(scored, "group").items(), (("all",), scored)]:
        defaults = [run for run in own if run["variant"] == DEFAULT]
        contests = [rivals for rivals in grouped(own, "pair", "mix", "seed").values() if len(rivals) > 1]
        if not defaults or not contests:
            continue
        leads = [
            [run[key] - average(rivals, key) for rivals in contests for run in rivals]
            for key in ("score", "accuracy")
        ]
        picks = [
            [max(rivals, key=lambda run: run[key]) for rivals in contests] for key in ("score", "accuracy")
        ]
        rows.append(
            [
                group,
                f"{mean(run['confidence'] - run['accuracy'] for run in defaults):+.1f}",
                f"{mean(abs(run['confidence'] - run['accuracy']) for run in defaults):.1f}",
                f"{max(run['pilot_seconds'] / run['training_seconds'] for run in defaults):.2f}",
                f"{correlation(*leads):.2f}",
                *(f"{average(chosen):.1f}" for chosen in (own, *picks)),
            ]
        )
    header = ["", "Confidence less accuracy", "Its mean size", "Pilots' time / training's, at most"]
    header += ["Score's correlation", "Any variant", "Best by score", "Best by labels"]
    return markdown("Without labels", header, rows)


def tables(runs):
    return "\n".join(table(runs) for table in (by_mix, by_task, against_default, without_labels))

"""Turn benchmark output into the table and the plot of docs/performance.md.

pytest bench/ --benchmark-json results.json && python bench/tables.py results.json
"""

import json
import re
import sys
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def table(rows):
    """A line for each piece of work: our time and memory, and each peer's time as a multiple of ours."""
    lines = []
    for machine in dict.fromkeys(row["hardware"] for row in rows):
        lines += [
            f"### {machine}",
            "",
            "| Work | Our ms | Our MiB | Others' time, as a multiple of ours (bar) |",
            "|---|--:|--:|---|",
        ]
        for row in (row for row in rows if row["hardware"] == machine):
            ours, peak = row["seconds"]["ours"], row["bytes"]["ours"]
            others = [ratio(row, name) for name in row["seconds"] if name != "ours"]
            if "floor" in row:
                others.append(f"floor {row['floor'] / ours:.2f}")
            memory = "" if peak is None else f"{peak / 2**20:,.0f}"
            lines.append(f"| {row['work']} | {1e3 * ours:,.1f} | {memory} | {'; '.join(others)} |")
        lines.append("")
    return "\n".join(lines)


def ratio(row, name):
    mode = f" in {row['mode']}" if "mode" in row and name.startswith("compiled") else ""
    bar = f" ({row['bars'][name]})" if name in row["bars"] else ""
    return f"{name}{mode} **{row['seconds'][name] / row['seconds']['ours']:.2f}**{bar}"


def merged(old, rows):
    """The tables of `old`, with those of the hardware in `rows` replaced."""
    sections = re.findall(r"(?ms)^### .*?(?=^### |\Z)", f"{old.rstrip()}\n\n{table(rows)}")
    by_hardware = {section.splitlines()[0]: section.rstrip() for section in sections}
    return "\n\n".join(by_hardware.values()) + "\n"


def plot(rows, path):
    from matplotlib.figure import Figure

    rows = [row for row in rows if "videos" in row]
    if not rows:
        return
    rows = sorted(
        (row for row in rows if row["hardware"] == rows[-1]["hardware"]), key=lambda row: row["videos"]
    )
    figure = Figure((8, 3.2), layout="constrained")
    for axes, key, unit, label in zip(
        figure.subplots(1, 2), ("seconds", "bytes"), (1e-3, 2**20), ("ms", "Peak MiB"), strict=True
    ):
        for name in dict.fromkeys(name for row in rows for name in row[key]):
            points = [(row["videos"], row[key][name] / unit) for row in rows if row[key].get(name)]
            axes.loglog(*zip(*points, strict=True), "o-", label=name)
        sizes = [row["videos"] for row in rows]
        axes.set(xlabel="Videos a side", ylabel=label, xticks=sizes, xticklabels=sizes)
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.suptitle(f"The layer, forward and backward, on {rows[-1]['hardware']}", fontsize=10)
    figure.savefig(path, dpi=120)


if __name__ == "__main__":
    results = [result for path in sys.argv[1:] for result in json.loads(Path(path).read_text())["benchmarks"]]
    found = [result["extra_info"] for result in results if "work" in result["extra_info"]]
    page = DOCS / "performance.md"
    marked = r"(?s)(?<=<!-- table -->\n).*(?=<!-- end -->)"
    page.write_text(
        re.sub(marked, lambda old: merged(old[0], found), page.read_text(encoding="utf-8")), encoding="utf-8"
    )
    plot(found, DOCS / "performance.png")

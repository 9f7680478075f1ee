"""Turn benchmark output into the table and the plot of docs/performance.md.

pytest bench/ --benchmark-json results.json && python bench/tables.py results.json
"""

import json
import re
import sys
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def table(rows):
    lines = []
    for machine in dict.fromkeys(row["hardware"] for row in rows):
        lines += [
            f"{machine}:",
            "",
            "| Work | Run by | ms | Peak MiB | Ours is faster by | Bar |",
            "|---|---|--:|--:|--:|--:|",
        ]
        for row in (row for row in rows if row["hardware"] == machine):
            ours = row["seconds"]["ours"]
            for name, seconds in row["seconds"].items():
                peak, bar = row["bytes"][name], row["bars"].get(name)
                mode = f" ({row['mode']})" if "mode" in row and name.startswith("compiled") else ""
                cells = [row["work"] if name == "ours" else "", name + mode, f"{1e3 * seconds:,.1f}"]
                cells += [
                    "" if peak is None else f"{peak / 2**20:,.0f}",
                    "" if name.startswith("ours") else f"{seconds / ours:.2f}x",
                ]
                lines.append(f"| {' | '.join([*cells, f'{bar}x' if bar else ''])} |")
        lines.append("")
    floors = [row for row in rows if "floor" in row]
    lines += [
        f"- {row['work']}: {row['floor'] / row['seconds']['ours']:.0%} of the floor's speed."
        for row in floors
    ]
    return "\n".join(lines).rstrip() + "\n"


def plot(rows, path):
    from matplotlib.figure import Figure

    rows = [row for row in rows if "videos" in row]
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
        re.sub(marked, lambda _: table(found), page.read_text(encoding="utf-8")), encoding="utf-8"
    )
    plot(found, DOCS / "performance.png")

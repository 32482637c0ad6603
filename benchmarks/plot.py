"""Plots the table that the benchmarks print.

python -m benchmarks.plot docs/benchmarks.md docs/images/benchmarks.png
"""

import re
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

_ROW = re.compile(r"^\| ([^|]+) \| [^|]+ \| [^|]+ \| ([^|]*\dx[^|]*) \| ([^|]*\dx[^|]*) \| ([^|]+) \|$", re.MULTILINE)
_MET, _MISSED = "#2e6fdb", "#e8710a"


def advantage(cell: str) -> float:
    ratio = float(re.findall(r"[\d.]+(?:e\+\d+)?", cell.replace(",", ""))[0])
    return ratio if "better" in cell else 1 / ratio


def main(table: str, image: str) -> None:
    rows = _ROW.findall(Path(table).read_text())[::-1]
    figure = Figure(figsize=(9, 1 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for y, (_, result, target, met) in enumerate(rows):
        axes.barh(y, advantage(result) - 1, left=1, height=0.6, color=_MET if met == "yes" else _MISSED)
        axes.plot(advantage(target), y, "k|", markersize=11)
    axes.set_yticks(range(len(rows)), [work.replace("`", "") for work, *_ in rows], fontsize=8)
    axes.set(xscale="log", ylim=(-1, len(rows)), xlabel="times better than what it is measured against")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    keys = [Line2D([], [], color=colour, linewidth=6) for colour in (_MET, _MISSED)]
    axes.legend([*keys, Line2D([], [], color="k", marker="|", linewidth=0)], ["met", "missed", "target"], frameon=False)
    figure.savefig(image, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])

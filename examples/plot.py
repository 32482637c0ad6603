"""Draws the CSV log of an example: its returns, and its RSS if it has that.

python examples/plot.py runs/dqn.csv dqn.png --title "DQN, CartPole-v1"
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter


def read(path: Path) -> dict[str, np.ndarray]:
    header, *rows = path.read_text().splitlines()
    return dict(zip(header.split(","), np.loadtxt(rows, delimiter=",", ndmin=2).T, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument("--title", default="")
    parser.add_argument("--unit", default="env steps", help="of the log's first column")
    parser.add_argument("--beside", type=Path, help="another run's log, for the same plot")
    args = parser.parse_args()
    log = read(args.log)

    panels = 2 if "rss_mb" in log else 1
    figure = Figure(figsize=(4.8 * panels, 3), layout="constrained")
    figure.suptitle(args.title)
    axes = figure.subplots(1, panels, squeeze=False)[0]
    axes[0].plot(log["step"], log["return"], marker=".", label=args.log.stem)
    if args.beside:
        other = read(args.beside)
        axes[0].plot(other["step"], other["return"], marker=".", label=args.beside.stem)
        axes[0].legend(frameon=False)
    axes[0].set_ylabel("evaluation return")
    if "rss_mb" in log:
        axes[1].plot(log["step"], log["rss_mb"], label="RSS of the whole process")
        axes[1].plot(log["step"], log["added_mb"], label="experience added", linestyle="--")
        axes[1].set(ylabel="MB", ylim=(0, 1.1 * max(log["rss_mb"].max(), log["added_mb"].max())))
        axes[1].legend(loc="center left", frameon=False)
    for panel in axes:
        panel.set(xlabel=args.unit, xlim=(0, None))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    figure.savefig(args.image, dpi=100)


if __name__ == "__main__":
    main()

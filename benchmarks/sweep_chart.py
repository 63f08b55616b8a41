"""Draw every case of the files that `benchmarks.sweep --json` wrote.

python -m benchmarks.sweep_chart docs/sweep.png "H200=cuda.json" "One CPU core=cpu.json"
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.sweep import FAMILIES, TARGET, of_copy

_COLOURS = {"16": "#1f6feb", "32": "#e8a33d", "64": "#8c9aa9"}
_HIGHEST = 1.2


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("picture", type=Path)
    parser.add_argument("panels", nargs="+", metavar="TITLE=FILE.json")
    args = parser.parse_args()
    figure = Figure(figsize=(8, 0.6 + 1.9 * len(args.panels)), layout="constrained")
    panels, random = figure.subplots(len(args.panels), squeeze=False), np.random.default_rng(0)
    for (axes,), panel in zip(panels, args.panels, strict=True):
        title, _, path = panel.rpartition("=")
        results = json.loads(Path(path).read_text())
        for bits, colour in _COLOURS.items():
            chosen = [result for result in results if result["dtype"].endswith(bits)]
            rows = [[*FAMILIES].index(r["family"]) + random.uniform(-0.3, 0.3) for r in chosen]
            shares = [min(of_copy(result), _HIGHEST) for result in chosen]
            axes.scatter(shares, rows, 12, colour, label=f"{bits} bits")
        axes.axvline(TARGET, color="black", linewidth=0.8, zorder=0)
        axes.set(xlim=(0, _HIGHEST + 0.02), ylim=(len(FAMILIES) - 0.5, -0.5))
        axes.set_yticks(range(len(FAMILIES)), FAMILIES)
        axes.set_title(title, loc="left", fontweight="bold")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"Speed, as a share of a copy of the same bytes (cut off at {_HIGHEST:.0%})")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=3)
    figure.savefig(args.picture, dpi=130)


if __name__ == "__main__":
    main()

"""Draw the speed-up of whole models from the files that `benchmarks.models --json` wrote.

python -m benchmarks.models_chart docs/models.png "H200=cuda.json" "One CPU core=cpu.json"
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_COLOURS = {"ortact": "#1f6feb", "torch.compile": "#e8a33d", "OpenVINO": "#8c9aa9"}
_NAMES = {
    "cspdarknet53": "CSPDarknet53",
    "lightcnn9": "LightCNN-9",
    "alexnet": "AlexNet",
    "googlenet": "GoogLeNet",
    "zfnet": "ZFNet",
    "resnet50": "ResNet-50",
    "transformer": "Transformer",
    "exported": "from PyTorch",
}
_BAR = 0.4


def speedups(result: dict[str, Any]) -> dict[str, float]:
    """Each contender against stock ONNX Runtime at its better layout."""
    stock = min(entry["ms"] for name, entry in result.items() if name.startswith("stock"))
    return {name: stock / result[name]["ms"] for name in _COLOURS if name in result}


def label(case: str) -> str:
    *network, dtype, batch = case.split("-")
    return f"{' '.join(_NAMES.get(part, part) for part in network)}, {dtype}, batch {batch[1:]}"


def draw_panel(axes: Any, title: str, results: dict[str, Any]) -> None:
    for row, result in enumerate(results.values()):
        found = speedups(result)
        for place, (name, speedup) in enumerate(found.items()):
            position = row + (place - (len(found) - 1) / 2) * _BAR
            bar = axes.barh(position, speedup, _BAR, color=_COLOURS[name], label=name)
            axes.bar_label(bar, fmt="%.1f×", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(results)), map(label, results))
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.set_title(title, loc="left", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.08)


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("picture", type=Path)
    parser.add_argument("panels", nargs="+", metavar="TITLE=FILE.json", help="equal titles join")
    parser.add_argument("--cases", nargs="*", default=[""], help="parts of the cases' names")
    args = parser.parse_args()
    panels: dict[str, dict[str, Any]] = {}
    for title, _, path in (panel.rpartition("=") for panel in args.panels):
        for case, result in json.loads(Path(path).read_text()).items():
            if any(part in case for part in args.cases):
                panels.setdefault(title, {}).setdefault(case, {}).update(result)
    rows = [len(results) for results in panels.values()]
    figure = Figure(figsize=(8, 0.9 + 0.34 * sum(rows) + 0.3 * len(rows)), layout="constrained")
    all_axes = figure.subplots(len(rows), sharex=True, squeeze=False, height_ratios=rows)[:, 0]
    legend: dict[str, Any] = {}
    for axes, (title, results) in zip(all_axes, panels.items(), strict=True):
        draw_panel(axes, title, results)
        legend |= {bars.get_label(): bars for bars in axes.containers}
    all_axes[-1].set_xlabel("Times as fast as stock ONNX Runtime")
    figure.legend(
        list(legend.values()), list(legend), loc="outside upper right", ncols=3, frameon=False
    )
    figure.savefig(args.picture, dpi=130)


if __name__ == "__main__":
    main()

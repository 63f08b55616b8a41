"""The main kernels on real networks' shapes, beside every peer: `python -m benchmarks.kernels`."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks import contenders, timing
from benchmarks.cases import Case, Operands

# Channels and side, with the batch that makes 100 MB or more of float16.
LARGE = [(64, 64, 152), (256, 192, 56)]
ODD = [(256, 96, 55), (512, 256, 27), (1024, 384, 13)]


def cases(device: str) -> Iterator[Case]:
    dtypes = [torch.float32, torch.float16] if device == "cuda" else [torch.float32]
    plain = LARGE[:1] if device == "cuda" else [(1, 96, 55), (32, 96, 55)]
    images = [LARGE[1], *ODD] if device == "cuda" else [*plain, (8, 384, 13)]
    families: list[tuple[str, dict[str, Any], list[tuple[int, int, int]]]] = [
        ("Mish", {}, plain),
        ("SoftRelu", {}, plain),
        ("Maxout", {"groups": 2}, images),
        ("LRN", {"size": 5}, images),
    ]
    for family, attributes, sizes in families:
        for name in (family, f"{family}Grad"):
            for dtype in dtypes:
                for batch, channels, side in sizes:
                    yield Case(name, dtype, (batch, channels, side, side), attributes)
                if attributes:
                    batch, channels, side = sizes[1]
                    yield Case(name, dtype, (batch, side, side, channels), attributes | {"axis": 3})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only cases that match")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each contender")
    parser.add_argument("--peers", nargs="*", choices=contenders.PEERS, default=contenders.PEERS)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    columns = ["Case", "ortact, µs", "Copy", "Of copy", *args.peers, "Over the fastest"]
    print("|", " | ".join(columns), "|\n|---" + "|--:" * (len(columns) - 1) + "|")
    for case in cases(args.device):
        if not re.search(args.pattern, str(case)):
            continue
        operands = Operands(case, args.device, args.threads)
        peers = contenders.peers(operands, args.peers)
        runs = {"ours": contenders.ours(operands), "copy": contenders.copy(operands), **peers}
        times = timing.microseconds(runs, args.device, args.seconds)
        ours, copy = times.pop("ours"), times.pop("copy")
        cells = [str(case), f"{ours:.0f}", f"{copy:.0f}", f"{copy / ours:.0%}"]
        cells += [f"{times[name]:.0f}" if name in times else "" for name in args.peers]
        cells += [f"{min(times.values()) / ours:.1f}×" if times else ""]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

"""Seeded random cases, worst first: `python -m benchmarks.sweep`."""

from __future__ import annotations

import argparse
import json
import math
import random
import re
import statistics
from pathlib import Path
from typing import Any, TypedDict

import torch

from benchmarks import contenders, one_node, timing
from benchmarks.cases import Case, Operands
from ortact.operators import ACTIVATIONS, LRN, OPERATORS, Maxout, MaxPool

FAMILIES = {"Activations": ACTIVATIONS, "Maxout": (Maxout,), "LRN": (LRN,), "MaxPool": (MaxPool,)}
PLANES = [(), (1, 1), (7, 7), (13, 13), (27, 27), (56, 56), (97, 101), (128, 128), (5, 11, 17)]
CHANNELS = [1, 2, 3, 8, 17, 32, 64, 96, 100, 256, 1000, 4096]
TARGET = 0.8  # of a copy's speed, or else twice the fastest peer's
# Compiling each case would take longer than all the rest.
PEERS = [name for name in contenders.PEERS if name != "torch.compile"]


class Result(TypedDict):
    case: str
    family: str
    dtype: str
    megabytes: float
    microseconds: dict[str, float]


def draw(rng: random.Random, megabytes: tuple[float, float]) -> tuple[str, Case]:
    family = rng.choices(list(FAMILIES), [8, 5, 6, 1])[0]
    operator = rng.choice([op for op in OPERATORS.values() if op.formula in FAMILIES[family]])
    known = {attribute.name for attribute in operator.attributes}
    dtype = rng.choice(list(one_node.ONNX_TYPES))
    channels, plane = rng.choice(CHANNELS), rng.choice(PLANES)
    attributes: dict[str, Any] = {}
    if "order" in known and (order := rng.randint(1, 3)) > 1:
        attributes["order"] = order
    if family == "Maxout":
        groups = rng.choice([2, rng.randint(2, 16)])
        channels = math.ceil(channels / groups) * groups
        attributes = {"groups": groups, "strided": rng.randint(0, 1)}
    if "pool" in operator.fused:
        plane, attributes["size"] = rng.choice(PLANES[2:-1]), rng.choice([2, 2, 3])
    if family == "LRN":
        beta = rng.choice([0.75, round(rng.uniform(0.1, 1.5), 2)])
        attributes = {"size": rng.choice([5, rng.randint(1, 33)]), "beta": beta}
    if family == "MaxPool":
        plane, kernel = rng.choice(PLANES[2:-1]), rng.choice([2, 3])
        attributes = {"kernel_h": kernel, "kernel_w": kernel, "stride_h": 2, "stride_w": 2}

    elements = 1e6 * math.exp(rng.uniform(*map(math.log, megabytes))) / dtype.itemsize
    sample = channels * math.prod(plane)
    if sample * dtype.itemsize > 1e6 * megabytes[1]:
        return draw(rng, megabytes)
    shape = (math.ceil(elements / sample), channels, *plane)
    if "axis" in known and plane and rng.random() < 0.5:
        shape, attributes["axis"] = (shape[0], *plane, channels), len(plane) + 1
    values = rng.choices(["normal", "denormal", "tails"], [8, 1, 1])[0]
    offset = rng.choices([0, 1], [7, 1])[0]
    return family, Case(operator.name, dtype, shape, attributes, values, offset)


def measure(family: str, case: Case, args: argparse.Namespace) -> Result:
    """By default, the peers are timed only where the copy does not settle the case."""
    operands = Operands(case, args.device, args.threads)
    runs = {"ours": contenders.ours(operands), "copy": contenders.copy(operands)}
    times = timing.microseconds(runs, args.device, args.seconds)
    if args.peers and (args.always or times["copy"] < TARGET * times["ours"]):
        runs |= contenders.peers(operands, args.peers)
        times = timing.microseconds(runs, args.device, args.seconds, rounds=3)
    dtype = str(case.dtype).removeprefix("torch.")
    return Result(
        case=str(case), family=family, dtype=dtype, megabytes=case.megabytes, microseconds=times
    )


def of_copy(result: Result) -> float:
    return result["microseconds"]["copy"] / result["microseconds"]["ours"]


def over_peers(result: Result) -> float:
    """NaN if no peer was timed."""
    times = result["microseconds"]
    return min((times[name] for name in PEERS if name in times), default=math.nan) / times["ours"]


def attainment(result: Result) -> float:
    return max(of_copy(result) / TARGET, over_peers(result) / 2)


def print_summary(results: list[Result], worst: int) -> None:
    for result in sorted(results, key=attainment)[:worst]:
        figures = f"{of_copy(result):4.0%} of copy, {over_peers(result):5.1f}× peers"
        print(f"{figures}, {result['microseconds']['ours']:7.0f} µs  {result['case']}")
    print(
        "\n| Family | Type | Cases | Median, of copy | Lowest | At 80% | At 80% or 2× the peers |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    for family in [*FAMILIES, "All"]:
        for label, dtypes in {"32 and 16 bits": ("32", "16"), "float64": ("64",)}.items():
            rows = [
                r for r in results if family in (r["family"], "All") and r["dtype"].endswith(dtypes)
            ]
            if shares := [of_copy(row) for row in rows]:
                cells = [
                    family,
                    label,
                    len(rows),
                    f"{statistics.median(shares):.0%}",
                    f"{min(shares):.0%}",
                ]
                cells += [
                    sum(share >= TARGET for share in shares),
                    sum(attainment(r) >= 1 for r in rows),
                ]
                print("|", " | ".join(map(str, cells)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only cases that match")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--megabytes", type=float, nargs=2, default=[1, 30], help="X's least and most"
    )
    parser.add_argument("--seconds", type=float, default=0.02, help="for each contender")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--always", action="store_true", help="time the peers in every case")
    parser.add_argument("--worst", type=int, default=30, help="how many cases to list")
    parser.add_argument("--json", type=Path, help="where to write every time")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    rng = random.Random(args.seed)
    drawn = [draw(rng, args.megabytes) for _ in range(args.cases)]
    results = [measure(*pair, args) for pair in drawn if re.search(args.pattern, str(pair[1]))]
    if args.json:
        args.json.write_text(json.dumps(results))
    print_summary(results, args.worst)


if __name__ == "__main__":
    main()

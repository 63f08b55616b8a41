"""The fixed costs of an import and of a node: `python -m benchmarks.overhead`."""

from __future__ import annotations

import statistics
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import torch
from onnx import helper

from benchmarks import one_node, timing
from ortact.operators import DOMAIN

NODES = 1000
IMPORT = """
import onnxruntime, time
start = time.perf_counter()
import ortact
ortact.register(onnxruntime.SessionOptions())
print(time.perf_counter() - start)
"""


def chain(name: str, domain: str, **attributes: Any) -> Callable[[], object]:
    """Many nodes in a row on 16 elements, so that the cost of the call drops out."""
    x, names = torch.ones(1, 4, 2, 2), [*(f"i{i}" for i in range(NODES)), "y"]
    steps = [
        helper.make_node(name, [names[i]], [names[i + 1]], domain=domain, **attributes)
        for i in range(NODES)
    ]
    return one_node.bind(one_node.start(one_node.model_of(steps, [x]), "cpu"), [x], x.clone())


def main() -> None:
    seconds = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(9)]
    print(f"import and register: {1e3 * statistics.median(seconds):.1f} ms")
    runs = {
        "built-in Sigmoid": chain("Sigmoid", ""),
        "Sigmoid": chain("Sigmoid", DOMAIN),
        "Mish": chain("Mish", DOMAIN),
        "Maxout": chain("Maxout", DOMAIN, groups=1),
        "LRN": chain("LRN", DOMAIN, size=5),
    }
    for name, microseconds in timing.microseconds(runs, "cpu", 0.5).items():
        print(f"{name}: {microseconds / NODES:.2f} µs a node")


if __name__ == "__main__":
    main()

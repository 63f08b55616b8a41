"""Replace our operators with standard ones.

The result has no ortact domain and no local functions, for tools that accept neither.
"""

from __future__ import annotations

import argparse

from ortact.cli import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="the ONNX file to read")
    parser.add_argument("output", help="the ONNX file to write")


def run(args: argparse.Namespace) -> int:
    from ortact import save, standardize

    path: str = args.model
    model = standardize(path)
    save(model, args.output)
    print(f"wrote {printable(args.output)}")
    if others := sorted({node.domain for node in model.graph.all_nodes()} - {"", "ai.onnx.ml"}):
        print(f"it still has operators of {printable(', '.join(others))}")
    return 0

"""Rewrite a model to use the operators, check it against the original, and save it."""

from __future__ import annotations

import argparse
import collections
import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ortact.cli import printable
from ortact.cli._inputs import add_input_arguments, feeds_for
from ortact.errors import OrtactError

if TYPE_CHECKING:
    import onnx_ir as ir

    from ortact.rewrite import Report
    from ortact.runtime.comparison import Difference

# Of an output's largest value, for models with and without 16-bit floats.
_HALF_TOLERANCE, _TOLERANCE = 3e-2, 1e-3
_NAMES_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN.onnx")
    parser.add_argument("output", metavar="OUT.onnx")
    parser.add_argument(
        "--provider",
        choices=("cpu", "cuda"),
        default="cpu",
        help="cuda also fuses Relu and its kin",
    )
    parser.add_argument("--json", action="store_true", help="print the whole report as JSON")
    parser.add_argument("--no-check", action="store_true", help="do not run the two models")
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from ortact import files
    from ortact.rewrite import optimize

    result = optimize(args.input, f"{args.provider.upper()}ExecutionProvider")
    difference = None
    if result.report.changed and not args.no_check:
        try:
            difference = _check(result.model, args)
        except OrtactError as error:
            hint = "nothing was written; see --shape, --inputs and --no-check"
            raise OrtactError(f"{error} ({hint})") from error
    files.save(result.model, args.output)
    if args.json:
        print(
            json.dumps(
                {**result.report.to_dict(), "difference": difference and difference._asdict()}
            )
        )
        return 0
    _print_table(result.report)
    if difference:
        print(f"Largest difference from the original: {difference.absolute:.2g}")
    print(f"Wrote {printable(args.output)}")
    return 0


def _check(model: ir.Model, args: argparse.Namespace) -> Difference:
    import onnxruntime

    from ortact import files, library
    from ortact.runtime import comparison
    from ortact.runtime.providers import CPU

    options = library.register(onnxruntime.SessionOptions())
    options.log_severity_level = 4
    session = comparison.plain_session(args.input, {CPU: {}}, options)
    feeds = feeds_for(session, args)
    want = comparison.outputs_of(session, feeds)
    del session
    with tempfile.TemporaryDirectory(prefix="ortact-") as folder:
        files.save(model, path := Path(folder, "model.onnx"), scratch=True)
        got = comparison.outputs_of(comparison.plain_session(path, {CPU: {}}, options), feeds)
    types = {value.dtype for node in model.graph.all_nodes() for value in node.outputs}
    half = any(dtype and dtype.is_floating_point() and dtype.bitwidth <= 16 for dtype in types)
    difference = comparison.difference(got, want)
    if difference.relative > (_HALF_TOLERANCE if half else _TOLERANCE):
        raise OrtactError(
            f"an output differs from the original's by {difference.relative:.2g} of its size"
        )
    return difference


def _print_table(report: Report) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    groups = collections.defaultdict(list)
    for action, entries in (("replaced", report.replaced), ("fused", report.fused)):
        for entry in entries:
            groups[
                action, entry.operator, f"from {entry.nodes} node{'s' * (entry.nodes != 1)}"
            ].append(entry.output)
    for miss in report.left:
        groups["left", miss.operator, miss.reason].append(miss.output)
    if not groups:
        print("Nothing to rewrite")
        return
    table = Table("", "Operator", "Count", "Detail", Column("At", overflow="fold"), box=None)
    for (action, operator, detail), names in groups.items():
        shown = ", ".join(names[:_NAMES_SHOWN] + ["..."] * (len(names) > _NAMES_SHOWN))
        cells = (action, operator, len(names), detail, shown)
        table.add_row(*(Text(printable(cell)) for cell in cells))
    Console().print(table)

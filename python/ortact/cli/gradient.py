"""Add gradient outputs to a model.

The result takes one more input, <of><suffix> (a scalar needs none), and has an output
<name><suffix> for each name after --wrt.
"""

from __future__ import annotations

import argparse

from ortact.cli import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="the ONNX file to differentiate")
    parser.add_argument("output", help="the ONNX file to write")
    parser.add_argument("--of", required=True, metavar="NAME", help="the tensor to differentiate")
    parser.add_argument(
        "--wrt",
        required=True,
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the inputs, initializers or inner tensors to differentiate by",
    )
    parser.add_argument("--suffix", default="_grad", help="for the new names (default: _grad)")
    parser.add_argument(
        "--trainable", action="store_true", help="make the initializers in --wrt optional inputs"
    )


def run(args: argparse.Namespace) -> int:
    from ortact import gradient, save

    path: str = args.model
    model = gradient(path, args.of, args.wrt, args.suffix, trainable=args.trainable)
    save(model, args.output)
    print(f"wrote {printable(args.output)}")
    added = {name + args.suffix for name in (args.of, *args.wrt)}
    for kind, values in (("input", model.graph.inputs), ("output", model.graph.outputs)):
        for value in values:
            if value.name in added:
                print(printable(f"  new {kind} {value.name}: {value.dtype} {value.shape}"))
    return 0

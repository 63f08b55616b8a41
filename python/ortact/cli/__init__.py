"""The `ortact` command.

Each command is a module of this package with `add_arguments(parser)`, `run(args)` and a docstring
as its help. It imports the graph libraries inside `run`, so that `--help` answers at once.
"""

from __future__ import annotations

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence

from ortact.errors import OrtactError


def printable(text: object) -> str:
    """`text` on one line, with the characters that a terminal would obey escaped."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ortact", description=sys.modules["ortact"].__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in (module.name for module in pkgutil.iter_modules(__path__)):
        if name.startswith("_"):
            continue
        command = importlib.import_module(f"{__name__}.{name}")
        description = command.__doc__ or ""
        subparser = commands.add_parser(
            name, help=description.partition("\n")[0], description=description
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    args = _parser().parse_args(arguments)
    try:
        return int(args.run(args))
    except (OrtactError, OSError) as error:
        print(f"ortact: {printable(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130

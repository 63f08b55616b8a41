"""The options that describe a model's inputs."""

from __future__ import annotations

import argparse
import re
import zipfile
from typing import TYPE_CHECKING

from ortact.errors import OrtactError

if TYPE_CHECKING:
    import onnxruntime

    from ortact.runtime.comparison import Feeds


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="[NAME=]1,3,224,224",
        help="the shape of a dynamic input (the first, if it is not named); may be repeated",
    )
    parser.add_argument(
        "--inputs", metavar="FILE.npz", help="arrays by input name, in place of random ones"
    )


def feeds_for(session: onnxruntime.InferenceSession, args: argparse.Namespace) -> Feeds:
    import numpy as np

    from ortact.runtime.comparison import sample_inputs

    try:
        given = dict(np.load(args.inputs).items()) if args.inputs else {}
    except (ValueError, EOFError, AttributeError, zipfile.BadZipFile) as error:
        raise OrtactError(f"{args.inputs!r} is not an .npz file of arrays") from error
    first = next((item.name for item in session.get_inputs()), "")
    return sample_inputs(session, {name or first: shape for name, shape in args.shape}, given)


def _named_shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    if not re.fullmatch(r"[0-9]+([,x][0-9]+)*", sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not like x=1,3,224,224")
    return name, [int(size) for size in re.split("[,x]", sizes)]

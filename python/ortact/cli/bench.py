"""Time a model in stock ONNX Runtime and with ortact, and compare the outputs."""

from __future__ import annotations

import argparse
import json
import math

from ortact.cli._inputs import add_input_arguments, feeds_for
from ortact.errors import OrtactError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.onnx")
    add_input_arguments(parser)
    parser.add_argument("--provider", choices=("cpu", "cuda"), help="default: CUDA if it works")
    parser.add_argument("--threads", type=int, default=0, help="CPU threads (default: all cores)")
    parser.add_argument(
        "--seconds", type=float, default=2.0, help="timing per session (default: 2)"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> int:
    import onnxruntime

    from ortact.runtime import comparison, session
    from ortact.runtime.providers import CPU, CUDA, choose

    if not 0 <= args.threads <= 4096 or not 0 <= args.seconds < math.inf:
        raise OrtactError("--threads must be 0 to 4096, and --seconds a finite, positive number")

    def options() -> onnxruntime.SessionOptions:
        result = onnxruntime.SessionOptions()
        result.intra_op_num_threads, result.log_severity_level = args.threads, 3
        return result

    provider = next(iter(choose(args.provider and {"cpu": CPU, "cuda": CUDA}[args.provider])))
    sessions = {"ortact": session(args.model, provider, options())}
    layouts = {"stock": {}, "stock, channels last": {"prefer_nhwc": 1}}
    for name in list(layouts)[: 2 if provider == CUDA else 1]:
        sessions[name] = comparison.plain_session(args.model, {provider: layouts[name]}, options())
    feeds = feeds_for(sessions["stock"], args)
    want, got = (comparison.outputs_of(sessions[name], feeds) for name in ("stock", "ortact"))
    difference = comparison.difference(got, want)
    runs = {name: comparison.runner(item, feeds) for name, item in sessions.items()}
    stock = comparison.median_seconds(runs, args.seconds)
    ours = stock.pop("ortact")
    speedup = min(stock.values()) / ours
    if args.json:
        finite = {k: v if math.isfinite(v) else None for k, v in difference._asdict().items()}
        times = {"stock_ms": 1e3 * min(stock.values()), "ortact_ms": 1e3 * ours}
        print(json.dumps({"provider": provider, **times, "speedup": speedup, "difference": finite}))
        return 0
    print(f"{provider}, " + ", ".join(f"{k!r} {list(v.shape)}" for k, v in feeds.items()))
    for name, seconds in stock.items():
        print(f"{name:<22}{1e3 * seconds:10.3f} ms")
    print(f"{'ortact':<22}{1e3 * ours:10.3f} ms   {speedup:.2f}x as fast")
    print(
        f"largest difference {difference.absolute:.2g}, "
        f"or {difference.relative:.2g} of the output's largest value"
    )
    return 0

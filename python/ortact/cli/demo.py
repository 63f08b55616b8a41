"""Run a small network and its gradient with and without our kernels, and compare.

The network has Mish, LRN, Maxout and SoftRelu between three convolutions. Nothing is downloaded.
"""

from __future__ import annotations

import argparse

from ortact.errors import OrtactError

_SECONDS = 0.3
# A near tie in Maxout may fall either way, which moves the gradient in a few places.
_TOLERANCE, _SHARE_COMPARED = 1e-4, 0.999


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--provider", choices=("cpu", "cuda"), help="default: CUDA if it works")


def run(args: argparse.Namespace) -> int:
    import numpy as np
    import onnxruntime

    import ortact
    from ortact.cli import _demo_network
    from ortact.operators import DOMAIN
    from ortact.runtime import comparison
    from ortact.runtime.providers import CPU, CUDA, choose

    provider = next(iter(choose(args.provider and {"cpu": CPU, "cuda": CUDA}[args.provider])))
    # TF32 convolutions would hide any difference below 1e-3.
    providers = [(provider, {"use_tf32": 0} if provider == CUDA else {})]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3

    network = _demo_network.build(batch=64 if provider == CUDA else 2)
    gradient = ortact.gradient(network, of="y", wrt=["x"])
    used = dict.fromkeys(node.op_type for node in gradient.graph.node if node.domain == DOMAIN)
    print(f"A small network on {provider}, with\n{', '.join(used)}\n")
    within = f"{_SHARE_COMPARED:.1%} within"
    print(f"{'':<18}{'standard ops':>14}{'ortact':>12}{'speed':>8}{within:>15}")
    for name, model in (("forward", network), ("with its gradient", gradient)):
        standard = ortact.standardize(model).SerializeToString()
        stock = onnxruntime.InferenceSession(standard, options, providers)
        ours = ortact.session(model, providers)
        feeds = comparison.sample_inputs(stock)
        want, got = (comparison.outputs_of(session, feeds)[-1] for session in (stock, ours))
        error = np.quantile(abs(got - want), _SHARE_COMPARED) / abs(want).max()
        if not error <= _TOLERANCE:
            raise OrtactError(f"{name}: the results differ by {error:.2g} of their size")
        runs = {"stock": comparison.runner(stock, feeds), "ours": comparison.runner(ours, feeds)}
        slow, fast = comparison.median_seconds(runs, _SECONDS).values()
        times = f"{1e3 * slow:11.2f} ms{1e3 * fast:9.2f} ms{slow / fast:7.1f}x"
        print(f"{name:<18}{times}{error:15.0e}")
    print("\nThe results agree. Try your own model: ortact bench MODEL.onnx")
    return 0

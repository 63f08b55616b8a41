"""Forward pass plus input gradient, through `ortact.gradient`, beside PyTorch eager.

    python -m benchmarks.gradients --provider cpu --memory
    python -m benchmarks.gradients --provider cuda --memory --profile 8 cspdarknet53

Ours starts from the file in standard operators. PyTorch runs in both layouts, and its better
figure counts. Memory is all that a contender holds at its peak,
weights included: resident memory on the CPU, and what the driver has handed out on CUDA.
Errors are relative to PyTorch in float64, for the first image.
"""

from __future__ import annotations

import argparse
import ctypes
import gc
import json
import multiprocessing
import re
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

import ortact
from benchmarks.models import Case, common_parser, matching, print_kernels
from models import networks, pytorch
from ortact.runtime import comparison
from ortact.runtime.providers import CPU, CUDA

CASES = {
    CPU: [
        Case(network, batch=batch)
        for network, batch in zip(networks.NETWORKS, (1, 16, 8), strict=True)
    ],
    CUDA: [
        Case(network, dtype, batch)
        for network, batch in zip(networks.NETWORKS, (16, 128, 128), strict=True)
        for dtype in ("float16", "float32")
    ],
}

# One run, and the input's gradient for the first image.
Contender = tuple[Callable[[], object], np.ndarray]


class Contest:
    """One case's files and inputs. It can be sent to another process."""

    def __init__(self, case: Case, args: argparse.Namespace, folder: Path) -> None:
        self.case, self.args, self.path = case, args, folder / f"{case}.onnx"
        self.device = "cuda" if args.provider == CUDA else "cpu"
        forward = case.build("ortact" if args.weights else "")
        weights = forward.graph.initializers if args.weights else []
        model = ortact.gradient(forward, "y", ["x", *weights], trainable=args.weights)
        ortact.save(model, self.path)
        random = np.random.default_rng(0)
        shapes: dict[Any, Any] = {
            v.name: v.shape for v in model.graph.inputs if not v.is_initializer()
        }
        self.feeds = {
            name: random.standard_normal(tuple(shape), np.float32).astype(case.dtype)
            for name, shape in shapes.items()
        }

    def contenders(self) -> dict[str, Callable[[], Contender]]:
        return {
            "ortact": self.ours,
            "PyTorch": partial(self._pytorch, torch.contiguous_format),
            "PyTorch NHWC": partial(self._pytorch, torch.channels_last),
        }

    def session(self, **settings: Any) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.args.threads, 3
        for name, value in settings.items():
            setattr(options, name, value)
        return ortact.session(self.path, self.args.provider, options)

    def ours(self) -> Contender:
        session = self.session()
        return comparison.runner(session, self.feeds), session.run(None, self.feeds)[1][0].copy()

    def exact(self) -> np.ndarray:
        """The first image's gradient in float64."""
        torch.backends.cudnn.benchmark = False
        x, upstream = (
            torch.from_numpy(a[:1]).to(self.device).double() for a in self.feeds.values()
        )
        self._module().double()(x.requires_grad_()).backward(upstream)
        assert x.grad is not None
        return x.grad[0].cpu().numpy()

    def _module(self) -> torch.nn.Module:
        return pytorch.to_module(self.case.build("ortact")).to(self.device).requires_grad_(False)

    def _pytorch(self, layout: torch.memory_format) -> Contender:
        torch.set_num_threads(self.args.threads)
        torch.backends.cudnn.benchmark = True
        torch.backends.cuda.matmul.allow_tf32 = True  # as ONNX Runtime does
        placed: dict[str, Any] = {"device": self.device, "memory_format": layout}
        module = self._module().to(**placed).requires_grad_(self.args.weights)
        x = torch.from_numpy(self.feeds["x"]).to(**placed).requires_grad_()
        wrt = [x, *(weight for weight in module.parameters() if weight.requires_grad)]
        upstream = torch.empty_like(module(x)).copy_(torch.from_numpy(self.feeds["y_grad"]))

        def run() -> torch.Tensor:
            gradient, *_ = torch.autograd.grad(module(x), wrt, upstream)
            if self.device == "cuda":
                torch.cuda.synchronize()
            return gradient

        return run, run()[0].cpu().numpy().copy()


def peak_resident_bytes(start: Callable[[], Contender]) -> int:
    """Call it in a new process. What setting up needed only in passing does not count."""

    def status(field: str) -> int:
        return 1024 * int(
            re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        )

    def settle() -> int:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        return status("VmRSS")

    before = settle()
    run, _ = start()
    settle()
    for _ in range(3):
        run()
    return status("VmHWM") - before


def peak_device_bytes(runs: dict[str, Callable[[], object]], name: str) -> int:
    """What dropping a contender frees: both allocators keep all that they have once needed."""
    gc.collect()
    torch.cuda.empty_cache()  # of the other layout, and of the search for algorithms
    for _ in range(3):
        runs[name]()
    free = torch.cuda.mem_get_info()[0]
    del runs[name]
    gc.collect()
    torch.cuda.empty_cache()
    return int(torch.cuda.mem_get_info()[0] - free)


def measure(contest: Contest) -> None:
    starts, runs, gradients = contest.contenders(), {}, {}
    for name, start in starts.items():
        runs[name], gradients[name] = start()
    seconds = comparison.median_seconds(runs, contest.args.seconds)
    ratio = min(seconds["PyTorch"], seconds["PyTorch NHWC"]) / seconds["ortact"]
    times = ", ".join(f"{name} {1e3 * value:.2f}" for name, value in seconds.items())
    print(f"{contest.case}: {ratio:.2f}x; ms: {times}", flush=True)
    if contest.args.memory:
        if contest.args.provider == CUDA:
            peaks = [peak_device_bytes(runs, name) for name in starts]
        else:
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                peaks = pool.map(peak_resident_bytes, starts.values(), chunksize=1)
        sizes = (f"{name} {peak / 1e6:.0f}" for name, peak in zip(starts, peaks, strict=True))
        print(f"  peak MB: {', '.join(sizes)}")
    # A near tie in a maximum moves single elements a long way, so compare norms.
    exact = contest.exact()
    errors = {
        n: np.linalg.norm(got - exact) / np.linalg.norm(exact) for n, got in gradients.items()
    }
    print(f"  error: {', '.join(f'{name} {error:.1e}' for name, error in errors.items())}")


def print_operators(contest: Contest) -> None:
    """The runtime's own profile: which operators take the time on the CPU."""
    prefix = str(contest.path.with_name("profile"))
    session = contest.session(enable_profiling=True, profile_file_prefix=prefix)
    for _ in range(3):
        session.run(None, contest.feeds)
    events = json.loads(Path(session.end_profiling()).read_text())
    last = [event["ts"] for event in events if event["name"] == "model_run"][-1]
    times, counts = Counter[str](), Counter[str]()
    for event in events:
        if event["ts"] >= last and event.get("args", {}).get("provider") == CPU:
            times[event["args"]["op_name"]] += event["dur"]
            counts[event["args"]["op_name"]] += 1
    for name, microseconds in times.most_common(contest.args.profile):
        print(f"  {microseconds:6} us {counts[name]:3}x {name}")


def main() -> int:
    parser = common_parser(__doc__)
    parser.add_argument("--weights", action="store_true", help="add every weight's gradient")
    parser.add_argument("--memory", action="store_true", help="measure peak memory too")
    parser.add_argument("--profile", type=int, default=0, metavar="N", help="list N kernels")
    args = parser.parse_args()
    args.provider = {"cpu": CPU, "cuda": CUDA}[args.provider]
    chosen = matching(CASES[args.provider], args.cases)
    measured = []
    with tempfile.TemporaryDirectory() as folder:
        for case in chosen:
            try:
                measure(contest := Contest(case, args, Path(folder)))
                measured.append(contest)
            except Exception:  # go on with the other cases
                print(f"{case}: {traceback.format_exc(limit=-2)}")
        # Last, as CUDA's profiler slows all later launches.
        for contest in measured if args.profile else []:
            print(contest.case)
            if args.provider == CUDA:
                print_kernels(contest.ours()[0], args.profile)
            else:
                print_operators(contest)
    return int(not chosen or len(measured) < len(chosen))


if __name__ == "__main__":
    raise SystemExit(main())

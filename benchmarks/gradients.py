"""Forward pass plus input gradient, through `ortact.gradient`, beside PyTorch eager.

    python -m benchmarks.gradients --provider cpu --memory
    python -m benchmarks.gradients --provider cuda --memory --profile 8 cspdarknet53

Ours starts from the file in standard operators. PyTorch runs in both layouts, with no gradients
for the weights, and its better figure counts. Memory is all that a contender holds at its peak,
weights included: resident memory on the CPU, and what the driver has handed out on CUDA.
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
from benchmarks.models import Case, print_kernels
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

# One run, and the input's gradient.
Contender = tuple[Callable[[], object], np.ndarray]


class Contest:
    """One case's files and inputs. It can be sent to another process."""

    def __init__(self, case: Case, args: argparse.Namespace, folder: Path) -> None:
        self.case, self.args, self.path = case, args, folder / "gradient.onnx"
        model = ortact.gradient(case.build(), "y", "x")
        ortact.save(model, self.path)
        random = np.random.default_rng(0)
        shapes: dict[Any, Any] = {value.name: value.shape for value in model.graph.inputs}
        self.feeds = {
            name: random.standard_normal(tuple(shape), np.float32).astype(case.dtype)
            for name, shape in shapes.items()
        }

    def contenders(self) -> dict[str, Callable[[], Contender]]:
        return {
            "ortact": self._ours,
            "PyTorch": partial(self._pytorch, torch.contiguous_format),
            "PyTorch NHWC": partial(self._pytorch, torch.channels_last),
        }

    def session(self, **settings: Any) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.args.threads, 3
        for name, value in settings.items():
            setattr(options, name, value)
        return ortact.session(self.path, self.args.provider, options)

    def _ours(self) -> Contender:
        session = self.session()
        return comparison.runner(session, self.feeds), session.run(["x_grad"], self.feeds)[0]

    def _pytorch(self, layout: torch.memory_format) -> Contender:
        torch.set_num_threads(self.args.threads)
        torch.backends.cudnn.benchmark = True
        torch.backends.cuda.matmul.allow_tf32 = True  # as ONNX Runtime does
        device = "cuda" if self.args.provider == CUDA else "cpu"
        placed: dict[str, Any] = {"device": device, "memory_format": layout}
        module = pytorch.to_module(self.case.build("ortact")).to(**placed).requires_grad_(False)
        x = torch.from_numpy(self.feeds["x"]).to(**placed).requires_grad_()
        upstream = torch.empty_like(module(x)).copy_(torch.from_numpy(self.feeds["y_grad"]))

        def run() -> torch.Tensor:
            (gradient,) = torch.autograd.grad(module(x), x, upstream)
            if device == "cuda":
                torch.cuda.synchronize()
            return gradient

        return run, run().cpu().numpy()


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


def peak_device_bytes(start: Callable[[], Contender]) -> int:
    """Both allocators keep what they have once needed, so the end state is the peak."""
    gc.collect()
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    run, _ = start()
    for _ in range(3):
        run()
    return int(free - torch.cuda.mem_get_info()[0])


def print_times(contest: Contest) -> Callable[[], object]:
    """Returns our run."""
    started = {name: start() for name, start in contest.contenders().items()}
    runs = {name: run for name, (run, _) in started.items()}
    seconds = comparison.median_seconds(runs, contest.args.seconds)
    ratio = min(seconds["PyTorch"], seconds["PyTorch NHWC"]) / seconds["ortact"]
    times = ", ".join(f"{name} {1e3 * value:.2f}" for name, value in seconds.items())
    # A near tie in a maximum moves single elements a long way, so compare norms.
    ours, want, other = (gradient.astype(np.float32) for _, gradient in started.values())
    error, noise = (np.linalg.norm(each - want) / np.linalg.norm(want) for each in (ours, other))
    print(f"{contest.case}: {ratio:.2f}x; ms: {times}")
    print(f"  difference from PyTorch {error:.1e}; between its layouts {noise:.1e}", flush=True)
    return runs["ortact"]


def print_memory(contest: Contest) -> None:
    starts = contest.contenders()
    if contest.args.provider == CUDA:
        peaks = list(map(peak_device_bytes, starts.values()))
    else:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            peaks = pool.map(peak_resident_bytes, starts.values(), chunksize=1)
    sizes = (f"{name} {peak / 1e6:.0f}" for name, peak in zip(starts, peaks, strict=True))
    print(f"  peak MB: {', '.join(sizes)}", flush=True)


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
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("cases", nargs="*", help="run the cases whose names contain one of these")
    parser.add_argument("--provider", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.0, help="timing per contender")
    parser.add_argument("--memory", action="store_true", help="measure peak memory too")
    parser.add_argument("--profile", type=int, default=0, metavar="N", help="list N kernels")
    args = parser.parse_args()
    args.provider = {"cpu": CPU, "cuda": CUDA}[args.provider]
    chosen = [c for c in CASES[args.provider] if any(part in str(c) for part in args.cases or [""])]
    failed, to_profile = not chosen, {}
    for case in chosen:
        try:
            with tempfile.TemporaryDirectory() as folder:
                contest = Contest(case, args, Path(folder))
                run = print_times(contest)
                if args.memory:
                    print_memory(contest)
                if args.profile and args.provider == CUDA:
                    to_profile[case] = run
                elif args.profile:
                    print_operators(contest)
        except Exception:  # go on with the other cases
            print(f"{case}: {traceback.format_exc(limit=-2)}")
            failed = True
    for case, run in to_profile.items():  # last, as CUDA's profiler slows all later launches
        print(case)
        print_kernels(run, args.profile)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())

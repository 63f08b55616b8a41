"""Whole models through `ortact.session`, beside stock ONNX Runtime and other peers.

    python -m benchmarks.models --provider cpu --peers
    python -m benchmarks.models --provider cuda --peers --layouts --profile 8 cspdarknet53

Every contender's output is compared with stock's. The floor is the same graph, rewritten and laid
out as ours is, with our activations and LRN deleted.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime
import torch

import ortact
from benchmarks import zoo
from models import networks, pytorch
from ortact.operators import DOMAIN
from ortact.rewrite import recognize
from ortact.runtime import comparison
from ortact.runtime.providers import CPU, CUDA, choose


@dataclasses.dataclass(frozen=True)
class Case:
    """A `variant` is a network's spelling, or the activation that replaces ResNet-50's Relu."""

    network: str
    dtype: str = "float32"
    batch: int = 1
    variant: str = ""

    def __str__(self) -> str:
        return "-".join(filter(None, (self.network, self.variant, self.dtype, f"b{self.batch}")))

    def build(self, variant: str = "") -> ir.Model:
        if not variant and self.variant == "exported":
            return self._exported()
        if self.network in networks.NETWORKS:
            variant = variant or self.variant or "standard"
            return networks.build(self.network, variant, dtype=self.dtype, batch=self.batch)
        if self.network == "transformer":
            return zoo.transformer(self.dtype, self.batch)
        model = zoo.zoo_model(self.network, self.dtype, self.batch)
        for node in model.graph:
            if node.op_type == "Relu" and self.variant:
                node.op_type = self.variant
                if self.variant == "Clip":
                    node.attributes.update(
                        min=ir.AttrFloat32("min", 0), max=ir.AttrFloat32("max", 6)
                    )
        return model

    def _exported(self) -> ir.Model:
        """The network as `torch.onnx.export` writes it."""
        model = self.build("ortact")
        x = torch.from_numpy(networks.sample_input(model))
        module = pytorch.to_module(model)
        program = torch.onnx.export(module, (x,), input_names=["x"], dynamo=True, verbose=False)
        assert program is not None
        return program.model


_WITH_FLOOR = ("cspdarknet53", "alexnet", "googlenet", "zfnet")
_BOTH = ("float16", "float32")
CASES = {
    CPU: [
        *map(Case, (*networks.NETWORKS, *zoo.GRAPHS, "transformer")),
        Case("alexnet", variant="exported"),
    ],
    CUDA: [
        *(Case("cspdarknet53", dtype, batch) for batch in (16, 1) for dtype in _BOTH),
        *(Case("lightcnn9", dtype, 128) for dtype in _BOTH),
        *(Case("alexnet", dtype, 128, variant) for variant in ("exported", "") for dtype in _BOTH),
        *(Case(name, dtype, 32) for name in (*zoo.GRAPHS, "transformer") for dtype in _BOTH),
        *(Case("resnet50", dtype) for dtype in _BOTH),
        *(Case("resnet50", "float16", 32, op) for op in ("Clip", "LeakyRelu", "Sigmoid", "Tanh")),
    ],
}

# A run, and its outputs unless they are not meant to match.
Contender = tuple[Callable[[], object], list[Any] | None]
Results = dict[str, dict[str, float | None]]


class Contest:
    """One case, in every runtime."""

    def __init__(self, case: Case, args: argparse.Namespace, folder: Path) -> None:
        self.case, self.args, self.path = case, args, folder / "model.onnx"
        model = case.build()
        self.feeds = {str(model.graph.inputs[0].name): networks.sample_input(model)}
        ortact.save(model, self.path)

    def contenders(self) -> Iterator[tuple[str, Callable[[], Contender]]]:
        yield "stock", self._stock
        if self.args.provider == CUDA:
            yield "stock NHWC", partial(self._stock, prefer_nhwc=1)
        yield "ortact", self._ours
        if self.args.layouts and self.args.provider == CUDA:
            yield "ortact NCHW", partial(self._ours, prefer_nhwc=0)
        if self.args.floor and self.case.network in _WITH_FLOOR:
            yield "floor", self._floor
        if self.args.peers and self.args.provider == CPU:
            yield "OpenVINO", self._openvino
        elif self.args.peers and self.case.network in networks.NETWORKS:
            yield "torch.compile", self._compiled

    def _options(self) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self.args.threads, 3
        return options

    def _of(self, session: onnxruntime.InferenceSession) -> Contender:
        return comparison.runner(session, self.feeds), comparison.outputs_of(session, self.feeds)

    def _stock(self, **settings: int) -> Contender:
        providers = {self.args.provider: settings}
        return self._of(comparison.plain_session(self.path, providers, self._options()))

    def _ours(self, **settings: int) -> Contender:
        return self._of(
            ortact.session(self.path, [(self.args.provider, settings)], self._options())
        )

    def _floor(self) -> Contender:
        model = ir.load(self.path)
        recognize(model)
        for node in model.graph:
            if node.domain == DOMAIN:
                node.domain, node.op_type = "", "Identity"
                node.attributes.clear()
        return self._of(ortact.session(model, self.args.provider, self._options()))[0], None

    def _openvino(self) -> Contender:
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # no reports
        import openvino

        settings = {"INFERENCE_NUM_THREADS": self.args.threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = openvino.Core().compile_model(self.path, "CPU", settings).create_infer_request()
        return partial(request.infer, self.feeds), list(request.infer(self.feeds).values())

    def _compiled(self) -> Contender:
        torch.backends.cudnn.benchmark = True
        layout: dict[str, Any] = {"device": "cuda", "memory_format": torch.channels_last}
        module = torch.compile(
            pytorch.to_module(self.case.build("ortact")).to(**layout), dynamic=False
        )
        x = torch.from_numpy(self.feeds["x"]).to(**layout)

        @torch.no_grad()
        def run() -> torch.Tensor:
            y = module(x)
            torch.cuda.synchronize()
            return y

        return run, [run().cpu().numpy()]


def measure(case: Case, args: argparse.Namespace) -> tuple[Results, Callable[[], object]]:
    """Each contender's time and difference from stock, and a run of ours."""
    runs, outputs = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name, start in Contest(case, args, Path(folder)).contenders():
            try:
                runs[name], outputs[name] = start()
            except Exception:  # the other contenders' results still count
                print(f"{case}, {name}: {traceback.format_exc(limit=-2)}")
    seconds = comparison.median_seconds(runs, args.seconds)
    want = outputs["stock"] or []
    if not all(np.isfinite(array).all() for array in want):
        print(f"{case}: stock's output is not finite everywhere")
    results = {
        name: {
            "ms": 1e3 * seconds[name],
            "difference": None if got is None else comparison.difference(got, want).relative,
        }
        for name, got in outputs.items()
    }
    best = min(seconds[name] for name in seconds if name.startswith("stock"))
    times = ", ".join(f"{name} {1e3 * value:.2f}" for name, value in seconds.items())
    worst = max(results[name]["difference"] or 0 for name in results if name.startswith("ortact"))
    print(
        f"{case}: {best / seconds['ortact']:.2f}x; ms: {times}; difference {worst:.1e}", flush=True
    )
    return results, runs["ortact"]


def print_kernels(run: Callable[[], object], count: int) -> None:
    """The CUDA kernels that take most of one run."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run()
    kernels = sorted(profile.key_averages(), key=lambda kernel: -kernel.device_time_total)
    for kernel in kernels[:count]:
        name = kernel.key.removeprefix("void ").replace("onnxruntime::cuda::", "")
        print(f"  {kernel.device_time_total:6.0f} us {kernel.count:3}x {name[:72]}")


def common_parser(doc: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=(doc or "").partition("\n")[0])
    parser.add_argument("cases", nargs="*", help="run the cases whose names contain one of these")
    parser.add_argument("--provider", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.0, help="timing per contender")
    return parser


def matching(cases: list[Case], parts: list[str]) -> list[Case]:
    return [case for case in cases if any(part in str(case) for part in parts or [""])]


def main() -> int:
    parser = common_parser(__doc__)
    parser.add_argument("--peers", action="store_true", help="add OpenVINO or torch.compile")
    parser.add_argument("--floor", action="store_true", help="add the graph without the operators")
    parser.add_argument("--layouts", action="store_true", help="add ours in NCHW on CUDA")
    parser.add_argument("--profile", type=int, default=0, metavar="N", help="list N CUDA kernels")
    parser.add_argument("--json", type=Path, help="write the results here after every case")
    args = parser.parse_args()
    (args.provider,) = choose({"cpu": CPU, "cuda": CUDA}[args.provider])
    chosen = matching(CASES[args.provider], args.cases)
    results: dict[str, Results] = {}
    profiled: dict[Case, Callable[[], object]] = {}
    for case in chosen:
        try:
            results[str(case)], run = measure(case, args)
            profiled |= {case: run} if args.profile else {}
        except Exception:  # go on with the other cases
            print(f"{case}: {traceback.format_exc(limit=-2)}")
        if args.json:
            args.json.write_text(json.dumps(results, indent=1))
    for case, run in profiled.items():  # last, as the profiler slows every later launch
        print(case)
        print_kernels(run, args.profile)
    return int(len(results) < len(chosen) or not chosen)


if __name__ == "__main__":
    raise SystemExit(main())

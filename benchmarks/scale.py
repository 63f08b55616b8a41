"""How the time and memory of `optimize` and `session` grow with the model.

    python -m benchmarks.scale --nodes 10000 100000 --gigabytes 3

Each figure comes from a fresh process, and includes loading the model and importing the libraries.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

_WIDTH = 4096  # a square float32 weight of this width takes 64 MiB
_PROGRAMS = {
    "optimize and save": "import ortact; ortact.save(ortact.optimize(path).model, path + '.out')",
    "stock session": "import onnxruntime; session = onnxruntime.InferenceSession(path)",
    "ortact.session": "import ortact; session = ortact.session(path, 'CPUExecutionProvider')",
}
_MEMORY = """
status = dict(line.split(":") for line in open("/proc/self/status"))
print(*(int(status[key].split()[0]) // 1024 for key in ("VmHWM", "VmRSS")))
"""


def write_model(path: Path, layers: int, width: int, mish: bool, external: bool) -> None:
    """Gemm layers, each followed by Mish in three nodes, or by three nodes that are no Mish."""
    random, nodes, weights = np.random.default_rng(0), [], []
    matrix = random.standard_normal((width, width), np.float32) / width**0.5
    with open(f"{path}.data", "wb") as file:
        for i in range(layers):
            data = (matrix + i * 1e-4).tobytes()  # the runtime would share equal weights
            weight = onnx.TensorProto(name=f"w{i}", dims=[width] * 2, data_type=1, raw_data=data)
            if external:
                onnx.external_data_helper.set_external_data(
                    weight, f"{path.name}.data", file.tell(), len(data)
                )
                weight.ClearField("raw_data")
                file.write(data)
            bias = onnx.numpy_helper.from_array(random.random(width, np.float32), f"b{i}")
            weights += [weight, bias]
            nodes += [
                helper.make_node("Gemm", [f"x{i}", f"w{i}", f"b{i}"], [f"z{i}"]),
                helper.make_node("Softplus" if mish else "Softsign", [f"z{i}"], [f"s{i}"]),
                helper.make_node("Tanh", [f"s{i}"], [f"t{i}"]),
                helper.make_node("Mul", [f"z{i}", f"t{i}"], [f"x{i + 1}"]),
            ]
    x, y = (helper.make_tensor_value_info(f"x{i}", 1, ["N", width]) for i in (0, layers))
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def report(label: str, programs: list[str], **model: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_model(path := Path(folder, "model.onnx"), **model)  # type: ignore[arg-type]
        for name in programs:
            code = f"import sys; path = sys.argv[1]; {_PROGRAMS[name]}{_MEMORY}"
            start = time.perf_counter()
            peak, held = subprocess.check_output([sys.executable, "-c", code, path]).split()
            seconds = time.perf_counter() - start
            print(f"{label}, {name}: {seconds:.2f} s, peak {int(peak)} MB, then {int(held)} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--nodes", type=int, nargs="*", default=[])
    parser.add_argument("--gigabytes", type=float, nargs="*", default=[], help="external weights")
    parser.add_argument("--sessions", type=float, nargs="*", default=[], metavar="GIGABYTES")
    args = parser.parse_args()
    optimize, *sessions = _PROGRAMS
    for count in args.nodes:
        small = {"layers": count // 4, "width": 8, "external": False}
        report(f"{count} nodes, Mish", [optimize], mish=True, **small)
        if args.sessions:
            report(f"{count} nodes", sessions, mish=False, **small)
    for size in args.gigabytes:
        layers = round(16 * size)
        report(f"{size} GB", [optimize], layers=layers, width=_WIDTH, mish=True, external=True)
    for size in args.sessions:
        for external in (False, True):
            for mish in (False, True):
                label = f"{size} GB{', external' * external}{', Mish' * mish}"
                layers = round(16 * size)
                report(label, sessions, layers=layers, width=_WIDTH, mish=mish, external=external)


if __name__ == "__main__":
    main()

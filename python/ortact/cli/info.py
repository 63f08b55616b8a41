"""Show versions, the library, its instruction set, and whether CUDA is usable."""

from __future__ import annotations

import argparse
import importlib.metadata
import platform

from ortact.cli import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    import onnx
    import onnxruntime

    from ortact import library
    from ortact.runtime import explaining
    from ortact.runtime.providers import cuda_status

    with explaining("the library does not load"):
        build = library.build()
    status = cuda_status()
    cuda = "usable"
    if status.provider_problem:
        cuda = f"not usable: {status.provider_problem}"
    elif status.kernel_problem:
        cuda = f"usable, but only with standard operators: {status.kernel_problem}"
    rows = {
        "ortact": importlib.metadata.version("ortact"),
        "ONNX Runtime": onnxruntime.__version__,
        "ONNX": onnx.__version__,
        "Python": platform.python_version(),
        "library": library.library_path(),
        "instruction set": build.instruction_set,
        "CUDA kernels": "built in" if build.has_cuda else "not built",
        "CUDA": cuda,
    }
    for name, value in rows.items():
        print(f"{name:<17}{printable(value)}")
    return 0

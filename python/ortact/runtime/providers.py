"""Choosing execution providers, and finding out whether CUDA really works."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import io
import os
import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
import onnxruntime

from ortact import library
from ortact.errors import OrtactError
from ortact.operators import DOMAIN, VERSION

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Provider: TypeAlias = str | tuple[str, dict[str, Any]]
Choice: TypeAlias = dict[str, dict[str, Any]]

_PROBE = """
    <ir_version: 8, opset_import: ["": 17, "{domain}": {version}]>
    probe (float[1, 1, 1, 1] x) => (float[1, 1, 1, 1] y) {{ y = {node} }}
"""
_probing = threading.Lock()


class CudaStatus(NamedTuple):
    """Why the CUDA provider, and why our kernels on it, cannot run. None means that they can."""

    provider_problem: str | None
    kernel_problem: str | None


def choose(providers: Provider | Sequence[Provider] | None) -> Choice:
    """The providers by priority, each with its options. Raises if a named one cannot start."""
    if not providers:
        return {CPU: {}} if cuda_status().provider_problem else {CUDA: {}, CPU: {}}
    single = not isinstance(providers, list | tuple) or isinstance(providers[-1], dict)
    entries: Any = [providers] if single else providers
    choice: Choice = {}
    for entry in entries:
        name, options = _name_and_options(entry)
        if name == CUDA and (problem := cuda_status(device_of(options)).provider_problem):
            raise OrtactError(f"{CUDA} cannot start: {problem}")
        if name not in (available := onnxruntime.get_available_providers()):
            raise OrtactError(f"this ONNX Runtime has no {name!r}, only {', '.join(available)}")
        choice.setdefault(name, dict(options))
    return choice


def _name_and_options(entry: object) -> tuple[str, dict[str, Any]]:
    match entry:
        case str():
            return entry, {}
        case [str(name), dict(options)]:
            return name, options
    raise OrtactError(
        f"a provider is a name or a (name, options) pair, not a {type(entry).__name__}; "
        "the arguments are session(model, providers, options)"
    )


def device_of(options: dict[str, Any]) -> int:
    return int(options.get("device_id", 0))


def cuda_status(device: int = 0) -> CudaStatus:
    """Try CUDA once in this process, without any output."""
    with _probing:
        return _probe(device)


def one_line(error: object) -> str:
    """ONNX Runtime's message without its status codes, source locations and colours."""
    text = re.sub(r"\x1b\[[\d;]*m|\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    text = re.sub(r"\S*/onnxruntime\S*\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? ", "", text)
    return " ".join(text.split())


@functools.cache
def _probe(device: int) -> CudaStatus:
    if problem := _missing_prerequisite(device):
        return CudaStatus(problem, problem)
    with contextlib.redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()
    if problem := _failure_of("Conv(x, x)", device):
        return CudaStatus(problem, problem)
    if not library.build().has_cuda:
        return CudaStatus(None, "the library was built without CUDA")
    return CudaStatus(None, _failure_of(f"{DOMAIN}.Mish(x)", device))


def _missing_prerequisite(device: int) -> str | None:
    if CUDA not in onnxruntime.get_available_providers():
        return "this ONNX Runtime was built without it; install onnxruntime-gpu"
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "there is no NVIDIA driver (libcuda.so.1)"
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return "the NVIDIA driver finds no GPU"
    return None if 0 <= device < count.value else f"there is no GPU {device}"


def _failure_of(node: str, device: int) -> str | None:
    model = onnx.parser.parse_model(_PROBE.format(domain=DOMAIN, version=VERSION, node=node))
    options = library.register(onnxruntime.SessionOptions())
    options.intra_op_num_threads = 1
    with _captured_stderr() as log:
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(),
                options,
                [(CUDA, {"device_id": device})],
                enable_fallback=0,
            )
            if CUDA in session.get_providers():
                session.run(None, {"x": np.ones((1, 1, 1, 1), np.float32)})
                return None
        except Exception as error:  # the runtime's errors have no common base
            return one_line(error)
        # A provider whose libraries are missing is only logged, and then skipped.
        log.seek(0)
        missing = re.search(r"with error: (.*)", log.read().decode(errors="replace"))
    cause = one_line(missing[1]) if missing else "its libraries do not load"
    return f"{cause}; ortact's `cuda` extra installs CUDA and cuDNN"


@contextlib.contextmanager
def _captured_stderr() -> Iterator[Any]:
    """The runtime logs from C++, past `sys.stderr`."""
    with tempfile.TemporaryFile() as log:
        original = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            os.dup2(original, 2)
            os.close(original)

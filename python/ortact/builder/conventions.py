"""LRN as each framework writes it, with that framework's names and defaults, in our attributes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Literal, TypedDict

from ortact.errors import OrtactError
from ortact.operators import LRN

Convention = Literal["onnx", "caffe", "pytorch", "paddle", "tensorflow"]


class Parameters(TypedDict, total=False):
    """The parameters of all conventions."""

    size: int
    local_size: int
    n: int
    depth_radius: int
    alpha: float
    beta: float
    bias: float
    k: float
    axis: int
    before: int
    data_format: Literal["NCHW", "NHWC"]


def caffe(*, local_size: int = 5, alpha: float = 1.0, beta: float = 0.75, k: float = 1.0) -> LRN:
    return LRN(size=local_size, alpha=alpha, beta=beta, bias=k)


def pytorch(*, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> LRN:
    return LRN(size=size, alpha=alpha, beta=beta, bias=k, before=size // 2)


def paddle(
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: str = "NCHW",
) -> LRN:
    if n % 2 == 0:
        raise OrtactError(f"LRN: Paddle's n must be odd, not {n}")
    if data_format not in ("NCHW", "NHWC"):
        raise OrtactError(f"LRN: data_format must be 'NCHW' or 'NHWC', not {data_format!r}")
    return LRN(size=n, alpha=alpha * n, beta=beta, bias=k, axis=1 if data_format == "NCHW" else -1)


def tensorflow(
    *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> LRN:
    size = 2 * depth_radius + 1
    return LRN(size=size, alpha=alpha * size, beta=beta, bias=bias, axis=-1)


CONVENTIONS: dict[str, Callable[..., LRN]] = {
    "onnx": LRN,
    "caffe": caffe,
    "pytorch": pytorch,
    "paddle": paddle,
    "tensorflow": tensorflow,
}


def lrn_attributes(convention: Convention, parameters: Parameters) -> dict[str, Any]:
    if convention not in CONVENTIONS:
        raise OrtactError(f"LRN has the conventions {', '.join(CONVENTIONS)}, not {convention!r}")
    signature = inspect.signature(CONVENTIONS[convention])
    try:
        signature.bind_partial(**parameters)  # names a misspelled parameter before a missing one
        signature.bind(**parameters)
        return vars(CONVENTIONS[convention](**parameters))
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise OrtactError(f"LRN in the {convention} convention takes {names}: {error}") from None

"""cuDNN's LRN and activations, on PyTorch's tensors."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch

_TYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 9}
ACTIVATIONS = {"Sigmoid": 0, "Relu": 1, "Tanh": 2, "Relu6": 3}
_CROSS_CHANNEL, _PROPAGATE_NAN = 0, 1


def _call(name: str, *arguments: Any) -> None:
    def convert(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return ctypes.c_void_p(value.data_ptr())
        return ctypes.c_double(value) if isinstance(value, float) else value

    if status := getattr(_library(), f"cudnn{name}")(*map(convert, arguments)):
        raise RuntimeError(f"cudnn{name} returned status {status}")


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcudnn.so.9")


@functools.cache
def _handle() -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    _call("Create", ctypes.byref(handle))
    return handle


def _descriptor(kind: str, *settings: Any, setter: str | None = None) -> ctypes.c_void_p:
    descriptor = ctypes.c_void_p()
    _call(f"Create{kind}Descriptor", ctypes.byref(descriptor))
    _call(f"Set{setter or kind}Descriptor", descriptor, *settings)
    return descriptor


def runner(
    name: str, x: torch.Tensor, dy: torch.Tensor | None = None, **attributes: Any
) -> Callable[[], torch.Tensor]:
    """A function that runs the operator on the image `x`, or with `dy`, its gradient at `x`."""
    channels_last = attributes.get("axis", 1) != 1
    sides = x.movedim(-1, 1).shape if channels_last else x.shape
    layout = _descriptor("Tensor", int(channels_last), _TYPES[x.dtype], *sides, setter="Tensor4d")
    if name == "LRN":
        given = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0, **attributes}
        settings = _descriptor("LRN", *(given[key] for key in ("size", "alpha", "beta", "bias")))
        function, head = "LRNCrossChannel", [_handle(), settings, _CROSS_CHANNEL]
    else:
        settings = _descriptor("Activation", ACTIVATIONS[name], _PROPAGATE_NAN, 6.0)
        function, head = "Activation", [_handle(), settings]
    scalar = ctypes.c_double if x.dtype == torch.float64 else ctypes.c_float
    one, zero = ctypes.pointer(scalar(1)), ctypes.pointer(scalar(0))
    y, dx = torch.empty_like(x), torch.empty_like(x)

    def forward() -> torch.Tensor:
        _call(f"{function}Forward", *head, one, layout, x, zero, layout, y)
        return y

    def backward() -> torch.Tensor:
        _call(f"{function}Backward", *head, one, layout, y, layout, dy, layout, x, zero, layout, dx)
        return dx

    forward()
    return forward if dy is None else backward

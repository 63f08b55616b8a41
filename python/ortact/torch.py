"""PyTorch: the two layers that it lacks, and an export that keeps our operators whole."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnxscript.values import Opset
from torch.nn import functional
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function_unary
from torch.utils._pytree import tree_leaves

from ortact import files, nodes, operators, portable, schemas
from ortact.builder import conventions
from ortact.errors import OrtactError
from ortact.operators import DOMAIN, OPERATORS, VERSION

__all__ = ["Maxout", "SoftRelu", "export", "maxout", "soft_relu"]

_SOFTPLUS_IS_LINEAR = 40  # from here on, also in float64


def soft_relu(x: torch.Tensor, threshold: float = operators.SoftRelu.threshold) -> torch.Tensor:
    """softplus(clip(x, -threshold, threshold))."""
    if has_torch_function_unary(x):
        return handle_torch_function(soft_relu, (x,), x, threshold)
    if not threshold >= 0:  # these checks are plain Python, so that torch.compile traces them
        raise OrtactError(f"SoftRelu: threshold must be at least 0, not {threshold}")
    clipped = functional.hardtanh(_widened(x), -threshold, threshold)  # clamp has slope 1 at a clip
    return functional.softplus(clipped, threshold=_SOFTPLUS_IS_LINEAR).to(x.dtype)


def maxout(x: torch.Tensor, groups: int, axis: int = 1, strided: bool = False) -> torch.Tensor:
    """The maximum of each `groups` channels: neighbours, or with `strided` C/groups apart."""
    if has_torch_function_unary(x):
        return handle_torch_function(maxout, (x,), x, groups, axis, strided)
    if not -x.dim() <= axis < x.dim():
        raise OrtactError(f"Maxout: axis={axis} is out of range for an input of rank {x.dim()}")
    axis %= x.dim()
    if groups < 1 or x.shape[axis] % groups:
        raise OrtactError(f"Maxout: groups={groups} does not divide the {x.shape[axis]} channels")
    outputs = x.shape[axis] // groups
    # Unlike amax, max gives all of the gradient to the first maximum.
    if strided:
        return x.unflatten(axis, (groups, outputs)).max(axis).values
    return x.unflatten(axis, (outputs, groups)).max(axis + 1).values


class SoftRelu(torch.nn.Module):
    """softplus(clip(x, -threshold, threshold))."""

    def __init__(self, threshold: float = operators.SoftRelu.threshold) -> None:
        super().__init__()
        nodes.complete_attributes(OPERATORS["SoftRelu"], {"threshold": threshold})
        self.threshold = threshold

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return soft_relu(x, self.threshold)

    def extra_repr(self) -> str:
        return f"threshold={self.threshold}"


class Maxout(torch.nn.Module):
    """The maximum of each `groups` channels: neighbours, or with `strided` C/groups apart."""

    def __init__(self, groups: int, axis: int = 1, strided: bool = False) -> None:
        super().__init__()
        attributes = {"groups": groups, "axis": axis, "strided": strided}
        nodes.complete_attributes(OPERATORS["Maxout"], attributes)
        self.groups, self.axis, self.strided = groups, axis, bool(strided)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return maxout(x, self.groups, self.axis, self.strided)

    def extra_repr(self) -> str:
        return f"groups={self.groups}, axis={self.axis}, strided={self.strided}"


def export(module: torch.nn.Module, args: Any, path: files.PathSource, **options: Any) -> None:
    """Write `module` to `path` as a portable model. `options` are those of `torch.onnx.export`.

    `SoftRelu`, `Maxout`, and PyTorch's Mish, LocalResponseNorm, Softplus and Hardshrink, as modules
    or functions, become one node each.
    """
    if not options.get("dynamo", True):
        raise OrtactError(
            "export needs dynamo=True; give a file from the TorchScript exporter to ortact.optimize"
        )
    schemas.register()
    verify = options.pop("verify", False)  # PyTorch would check the model before it has its bodies
    translations = _TRANSLATIONS | (options.pop("custom_translation_table", None) or {})
    options = {"external_data": False, "verbose": False, **options}
    with files.staging_folder(path) as folder:
        staged = Path(folder, "model.onnx")
        try:
            with _Swapping(_WHOLE):
                program = torch.onnx.export(
                    module, args, staged, custom_translation_table=translations, **options
                )
        except torch.onnx.OnnxExporterError as error:
            if isinstance(error.__cause__, OrtactError):  # it would be buried under general advice
                raise error.__cause__ from None
            raise
        if verify:
            _verify(program, module, args, options.get("kwargs") or {})
        files.save(staged, path)


def _verify(program: Any, module: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
    args = (args,) if isinstance(args, torch.Tensor) else args
    portable.attach(program.model)
    program.initialize_inference_session(
        partial(onnxruntime.InferenceSession, providers=["CPUExecutionProvider"])
    )
    with torch.no_grad(), _Swapping({functional.local_response_norm: _wide_lrn}):
        expected = [y for y in tree_leaves(module(*args, **kwargs)) if y is not None]
    for got, want in zip(program(*args, **kwargs), expected, strict=True):
        tolerance = torch.finfo(got.dtype).eps ** 0.5 if got.is_floating_point() else 0
        if not torch.allclose(got.cpu(), want.cpu(), tolerance, tolerance, equal_nan=True):
            raise OrtactError("the exported model's outputs differ from the module's")


def _wide_lrn(x: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """On the CPU, PyTorch has no LRN for half types."""
    return functional.local_response_norm(_widened(x), *args, **kwargs).to(x.dtype)


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


# Mish and Softplus reach the exporter whole, wherever they are called from.


def _translate_mish(x: Any) -> Any:
    return Opset(DOMAIN, VERSION).Mish(x)


def _translate_softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    return Opset(DOMAIN, VERSION).Softplus(x, beta=float(beta), threshold=float(threshold))


_TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.mish.default: _translate_mish,
    torch.ops.aten.softplus.default: _translate_softplus,
}

# The others would be traced into their pieces, so a placeholder takes the place of each call.


def _placeholder(name: str, x: torch.Tensor, shape: Any, **attributes: Any) -> torch.Tensor:
    return torch.onnx.ops.symbolic(
        f"{DOMAIN}::{name}", (x,), attributes, dtype=x.dtype, shape=shape, version=VERSION
    )


def _whole_soft_relu(x: torch.Tensor, threshold: float) -> torch.Tensor:
    return _placeholder("SoftRelu", x, x.shape, threshold=float(threshold))


def _whole_hardshrink(input: torch.Tensor, lambd: float = 0.5) -> torch.Tensor:
    return _placeholder("HardShrink", input, input.shape, threshold=float(lambd))


def _whole_maxout(x: torch.Tensor, groups: int, axis: int, strided: bool) -> torch.Tensor:
    shape = maxout(x, groups, axis, strided).shape
    return _placeholder("Maxout", x, shape, groups=groups, axis=axis, strided=int(strided))


def _whole_lrn(x: torch.Tensor, size: int, **parameters: float) -> torch.Tensor:
    return _placeholder("LRN", x, x.shape, **vars(conventions.pytorch(size=size, **parameters)))


_WHOLE: dict[Callable[..., Any], Callable[..., Any]] = {
    soft_relu: _whole_soft_relu,
    maxout: _whole_maxout,
    functional.local_response_norm: _whole_lrn,
    functional.hardshrink: _whole_hardshrink,
    torch.Tensor.hardshrink: _whole_hardshrink,
}


class _Swapping(TorchFunctionMode):
    """Swaps the calls while it is entered, and on this thread only: nothing is patched."""

    def __init__(self, swaps: dict[Callable[..., Any], Callable[..., Any]]) -> None:
        super().__init__()
        self._swaps = swaps

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self._swaps.get(func, func)(*args, **(kwargs or {}))

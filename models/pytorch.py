"""The networks of `models.networks` as ordinary PyTorch modules, with the same weights."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import to_torch_dtype
from torch import fx
from torch.nn import functional


def to_module(model: ir.Model) -> torch.nn.Module:
    """A module for a network in the "ortact" variant. Weight `conv1.bias` becomes `conv1_bias`."""
    root, graph = torch.nn.Module(), fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)
    values = {x: fx.Proxy(graph.placeholder(str(x.name)), tracer) for x in model.graph.inputs}
    for name, value in model.graph.initializers.items():
        assert value.const_value is not None
        name = name.replace(".", "_")
        weights = torch.tensor(value.const_value.numpy().astype(np.float32, copy=False))
        dtype = to_torch_dtype(value.const_value.dtype)
        root.register_parameter(name, torch.nn.Parameter(weights.to(dtype)))
        values[value] = fx.Proxy(graph.get_attr(name), tracer)
    for node in model.graph:
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        inputs = [values[value] for value in node.inputs if value is not None]
        values[node.outputs[0]] = _LAYERS[node.op_type](*inputs, **attributes)
    graph.output(values[model.graph.outputs[0]].node)
    return fx.GraphModule(root, graph).eval()


def _conv(x: Any, weight: Any, bias: Any, strides: Any, pads: Any, **_: Any) -> Any:
    return functional.conv2d(x, weight, bias, tuple(strides), tuple(pads[:2]))


def _max_pool(x: Any, kernel_shape: Any, strides: Any) -> Any:
    return functional.max_pool2d(x, tuple(kernel_shape), tuple(strides))


def _lrn(x: Any, size: int, alpha: float, beta: float, bias: float, **_: Any) -> Any:
    return functional.local_response_norm(x, size, alpha, beta, bias)


def _max_feature_map(x: Any, axis: int, **_: Any) -> Any:
    halves = x.chunk(2, axis)
    return torch.maximum(halves[0], halves[1])


_LAYERS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "Flatten": lambda x: x.flatten(1),
    "Gemm": lambda x, weight, bias, **_: functional.linear(x, weight, bias),
    "LRN": _lrn,
    "MaxPool": _max_pool,
    "Maxout": _max_feature_map,
    "Mish": lambda x, **_: functional.mish(x),
    "Relu": functional.relu,
}

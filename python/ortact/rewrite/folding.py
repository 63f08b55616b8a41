"""The contents of one node's outputs, for the operators that exporters compute parameters with.

The same NumPy calls serve constants and shape arithmetic, whose arrays hold `Size` objects.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from ortact.rewrite import sizes
from ortact.rewrite.facts import MAX_KNOWN_ELEMENTS, Facts, attribute

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if object in (x.dtype, y.dtype):
        return x // y
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


_SYMBOLIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
}
_NUMERIC: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Where": np.where,
}
_MOVES = ("Cast", "Concat", "ConstantOfShape", "Expand", "Gather", "Slice", "Split", "Transpose")
_FOLDED = frozenset((*RESHAPES, *_SYMBOLIC, *_NUMERIC, *_MOVES, "Mod"))


def evaluate(facts: Facts, node: ir.Node) -> None:
    """Record the contents of `node`'s outputs if they are small and follow from what is known."""
    if node.domain or not node.outputs:
        return
    try:
        results = _results(facts, node)
    except (IndexError, ValueError, ZeroDivisionError):
        return  # a faulty node stays, for the runtime to report if it is ever reached
    for value, result in zip(node.outputs, results, strict=False):
        array = np.asarray(result)
        if array.shape != facts.shape(value) or value.dtype is None:
            continue
        if array.dtype != object or not any(isinstance(dim, sizes.Size) for dim in array.flat):
            facts.contents[value] = array.astype(value.dtype.numpy(), copy=False)
        elif value.dtype in (ir.DataType.INT64, ir.DataType.INT32):
            facts.contents[value] = array


def _results(facts: Facts, node: ir.Node) -> list[Any]:
    op_type = node.op_type
    if op_type in ("Shape", "Size") and (shape := facts.shape(node.inputs[0])) is not None:
        dims = shape[attribute(node, "start") : attribute(node, "end")]
        return [np.array(dims if op_type == "Shape" else sizes.count(dims), object)]
    if op_type not in _FOLDED:
        return []
    static: Any = facts.shape(node.outputs[0])
    if not sizes.is_static(static) or np.prod(static, dtype=float) > MAX_KNOWN_ELEMENTS:
        return []
    inputs = [value for value in node.inputs if value is not None]
    if not all(value in facts.contents or value.const_value is not None for value in inputs):
        return []
    arrays: list[Any] = [facts.known(value) for value in inputs]
    if any(array is None for array in arrays):
        return []
    symbolic = any(array.dtype == object for array in arrays)
    with np.errstate(all="ignore"):
        if op_type in _SYMBOLIC:
            operands = [array.astype(object) for array in arrays] if symbolic else arrays
            return [_SYMBOLIC[op_type](*operands)]
        if op_type in _NUMERIC:
            return [] if symbolic else [_NUMERIC[op_type](*arrays)]
        if op_type == "Mod":
            return [] if symbolic else [(np.fmod if attribute(node, "fmod") else np.mod)(*arrays)]
        return _moved(facts, node, arrays, static)


def _moved(facts: Facts, node: ir.Node, arrays: list[Any], shape: tuple[int, ...]) -> list[Any]:
    data, axis = arrays[0], attribute(node, "axis", 0)
    match node.op_type:
        case "Cast":  # runtimes differ from NumPy on strings and on the narrow types
            to = ir.DataType(attribute(node, "to"))
            plain = to == ir.DataType.BOOL or (to != ir.DataType.STRING and to.bitwidth >= 16)
            return [data] if plain else []
        case "Concat":
            return [np.concatenate(arrays, axis)]
        case "ConstantOfShape":
            fill = attribute(node, "value")
            return [np.broadcast_to(0 if fill is None else fill.numpy().reshape(()), shape)]
        case "Expand":
            return [np.broadcast_to(data, shape)]
        case "Gather":
            return [] if arrays[1].dtype == object else [np.take(data, arrays[1], axis)]
        case "Slice":
            if (cuts := facts.slices(node)) is None:
                return []
            return [data[tuple(cuts.get(a, slice(None)) for a in range(data.ndim))]]
        case "Split":
            parts: list[Any] = [facts.shape(value) for value in node.outputs]
            return np.split(data, np.cumsum([part[axis] for part in parts[:-1]], dtype=int), axis)
        case "Transpose":
            return [data.transpose(attribute(node, "perm"))]
    return [data.reshape(shape)]

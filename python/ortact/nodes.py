"""Making and checking nodes of the `ortact` domain."""

from __future__ import annotations

import difflib
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortact.errors import OrtactError
from ortact.operators import (
    DOMAIN,
    ELEMENT_TYPES,
    LRN,
    OPERATORS,
    Attribute,
    Maxout,
    MaxPool,
    Operator,
)

DATA_TYPES = tuple(ir.DataType.from_numpy(np.dtype(name)) for name in ELEMENT_TYPES)

# What function bodies read at old opsets. `portable.attach` derives them; kernels ignore them.
BODY_PREFIX = "body_"
BODY_TYPE = f"{BODY_PREFIX}type"

_LESS_THAN: dict[type, dict[str, str]] = {
    LRN: {"before": "size"},
    MaxPool: {"pad_h": "kernel_h", "pad_w": "kernel_w"},
}


def make_node(name: str, inputs: Sequence[ir.Value], **attributes: Any) -> ir.Node:
    """A checked node with every attribute written, and its output's type and shape where known."""
    operator = find_operator(name)
    values = complete_attributes(operator, attributes)
    dtype, shape = infer_output(operator, inputs, values)
    output = ir.Value(type=None if dtype is None else ir.TensorType(dtype), shape=shape)
    return ir.Node(DOMAIN, name, inputs, to_ir_attributes(values), outputs=[output])


def attributes(node: ir.Node) -> dict[str, Any]:
    """Every attribute of one of our nodes: checked, and with the defaults filled in."""
    operator = find_operator(node.op_type)
    given = {}
    for name, attribute in node.attributes.items():
        if attribute.is_ref():
            raise OrtactError(f"{operator.name}: {name!r} is set by the enclosing function")
        if not name.startswith(BODY_PREFIX):
            given[name] = attribute.value
    return complete_attributes(operator, given)


def find_operator(name: str) -> Operator:
    if name not in OPERATORS:
        raise OrtactError(f"the {DOMAIN} domain has no operator {name!r}{_hint(name, OPERATORS)}")
    return OPERATORS[name]


def to_ir_attributes(values: Mapping[str, float]) -> list[ir.Attr]:
    return [
        ir.AttrInt64(name, value) if isinstance(value, int) else ir.AttrFloat32(name, value)
        for name, value in values.items()
    ]


def complete_attributes(operator: Operator, given: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a node stores for `given`, in the table's order. None means the default."""
    names = [attribute.name for attribute in operator.attributes]
    for name in given:
        if name not in names:
            hint = _hint(name, names) or f"; it has {', '.join(names) or 'none'}"
            raise OrtactError(f"{operator.name} has no attribute {name!r}{hint}")
    values: dict[str, Any] = {}
    for attribute in operator.attributes:
        value: Any = given.get(attribute.name)
        if value is None:
            value = (values["size"] - 1) // 2 if attribute.derived else attribute.default
        if problem := _problem_with(attribute, value):
            raise OrtactError(f"{operator.name}: attribute {attribute.name!r} {problem}")
        values[attribute.name] = int(value) if attribute.type is int else _as_float32(value)
    for name, limit in _LESS_THAN.get(operator.formula, {}).items():
        if values[name] >= values[limit]:
            raise OrtactError(
                f"{operator.name}: attribute {name!r} must be less than {limit}={values[limit]}, "
                f"not {values[name]}"
            )
    return values


def infer_output(
    operator: Operator, inputs: Sequence[ir.Value | None], values: Mapping[str, Any]
) -> tuple[ir.DataType | None, ir.Shape | None]:
    """The output's type and shape, as far as they are known. Raises if the inputs do not fit."""
    present = [value for value in inputs if value is not None]
    if not len(present) == len(inputs) == len(operator.inputs):
        raise OrtactError(
            f"{operator.name} takes the inputs ({', '.join(operator.inputs)}), "
            f"but got {len(present)}"
        )
    shapes = {name: value.shape for name, value in zip(operator.inputs, present, strict=True)}
    return _common_type(operator, present), _output_shape(operator, shapes, values)


def _hint(name: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, choices, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def _as_float32(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def _problem_with(attribute: Attribute, value: Any) -> str | None:
    if value is None:
        return "is required"
    if attribute.type is int:
        if not isinstance(value, numbers.Integral | np.bool_) or not -(2**63) <= int(value) < 2**63:
            return f"must be a 64-bit integer, not {_describe(value)}"
    elif not isinstance(value, numbers.Real) or math.isnan(value):
        return f"must be a number, not {_describe(value)}"
    stored = int(value) if attribute.type is int else _as_float32(float(value))
    if attribute.minimum is not None and stored < attribute.minimum:
        return f"must be at least {attribute.minimum}, not {value}"
    if attribute.maximum is not None and stored > attribute.maximum:
        return f"must be at most {attribute.maximum}, not {value}"
    if attribute.nonzero and stored == 0:
        return "must not be 0"
    if attribute.finite and math.isinf(stored):
        return f"must be finite as a float32, not {value}"
    return None


def _describe(value: Any) -> str:
    return repr(value) if isinstance(value, str | numbers.Real) else f"a {type(value).__name__}"


def _common_type(operator: Operator, inputs: Sequence[ir.Value]) -> ir.DataType | None:
    types = list(dict.fromkeys(value.dtype for value in inputs if value.dtype))
    if len(types) > 1 or (types and types[0] not in DATA_TYPES):
        raise OrtactError(
            f"{operator.name} takes tensors of one type out of {', '.join(ELEMENT_TYPES)}, "
            f"not {' and '.join(dtype.numpy().name for dtype in types)}"
        )
    return types[0] if types else None


def _output_shape(
    operator: Operator, shapes: Mapping[str, ir.Shape | None], values: Mapping[str, Any]
) -> ir.Shape | None:
    first = operator.inputs[0]
    shape = shapes[first]
    if shape is None:
        return None
    result = shape.copy()
    expected: dict[str, ir.Shape] = {"R": shape, "dY": result}
    if "axis" in values:
        axis = values["axis"]
        if not -len(shape) <= axis < len(shape):
            raise OrtactError(
                f"{operator.name}: axis={axis} is out of range for {first} of rank {len(shape)}"
            )
        expected["B"] = ir.Shape([shape[axis]])
        if operator.formula is Maxout and values["groups"] > 1:
            channels, groups = shape[axis], values["groups"]
            known = isinstance(channels, int) and channels >= 0
            if known and channels % groups:
                raise OrtactError(
                    f"{operator.name}: groups={groups} does not divide the {channels} channels "
                    f"on axis {axis} of {shape}"
                )
            result[axis] = channels // groups if known else None
        if operator.formula is MaxPool or "pool" in operator.fused:
            if len(shape) != 4 or axis not in (1, 3, -1):
                raise OrtactError(
                    f"{operator.name} takes images of rank 4 with axis 1 or 3, "
                    f"not {shape} with axis={axis}"
                )
            for side in {1, 2, 3} - {axis % 4}:  # in a gradient, dY tells the number of windows
                pixels = None if operator.is_gradient else shape[side]
                known = isinstance(pixels, int) and pixels >= 0
                result[side] = pixels // values["size"] if known else None
    for name in operator.inputs[1:]:
        if (actual := shapes[name]) is not None and _conflict(actual, expected[name]):
            raise OrtactError(
                f"{operator.name}: {name} has the shape {actual}, "
                f"but {first} of shape {shape} needs {expected[name]}"
            )
    return shape.copy() if operator.is_gradient else result


def _conflict(first: ir.Shape, second: ir.Shape) -> bool:
    # Some exporters write -1 for an unknown dimension.
    return len(first) != len(second) or any(
        isinstance(a, int) and isinstance(b, int) and a != b and min(a, b) >= 0
        for a, b in zip(first, second, strict=True)
    )

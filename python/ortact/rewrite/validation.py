"""Refuse malformed standard nodes, so that the rules can rely on inputs and attributes."""

from __future__ import annotations

import functools
from typing import NamedTuple

import onnx
import onnx_ir as ir

from ortact.errors import OrtactError

_DATA_TYPES = frozenset(ir.DataType) - {ir.DataType.UNDEFINED}


class _Signature(NamedTuple):
    inputs: range
    outputs: range
    required_inputs: list[int]
    integer_inputs: list[int]
    required_attributes: frozenset[str]
    attribute_types: dict[str, int]


@functools.cache
def find_schema(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None


def check_node(node: ir.Node, opset: int) -> None:
    signature = None if node.domain else _signature(node.op_type, opset)
    if signature is not None and (problem := _problem(node, signature)):
        name = node.name or next((value.name for value in node.outputs), "")
        raise OrtactError(f"the {node.op_type} node {name!r} is invalid: {problem}")


def _problem(node: ir.Node, signature: _Signature) -> str | None:
    if len(node.inputs) not in signature.inputs or len(node.outputs) not in signature.outputs:
        return f"it has {len(node.inputs)} inputs and {len(node.outputs)} outputs"
    if any(node.inputs[index] is None for index in signature.required_inputs):
        return "a required input is empty"
    for index in signature.integer_inputs:
        value = node.inputs[index] if index < len(node.inputs) else None
        if value is not None and value.dtype and not value.dtype.is_integer():
            return f"its input {value.name!r} must hold integers"
    if missing := signature.required_attributes.difference(node.attributes):
        return f"it lacks the attribute {min(missing)!r}"
    for name, attribute in node.attributes.items():
        if signature.attribute_types.get(name) not in (None, attribute.type):
            return f"its attribute {name!r} has the wrong type"
    target = node.attributes.get("to") if node.op_type == "Cast" else None
    if target and target.type == ir.AttributeType.INT and target.value not in _DATA_TYPES:
        return f"there is no data type {target.value}"
    return None


@functools.cache
def _signature(op_type: str, opset: int) -> _Signature | None:
    if (schema := find_schema(op_type, opset)) is None:
        return None
    single = schema.FormalParameterOption.Single
    integers = {"tensor(int32)", "tensor(int64)"}
    return _Signature(
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        [index for index, formal in enumerate(schema.inputs) if formal.option == single],
        [index for index, formal in enumerate(schema.inputs) if formal.types <= integers],
        frozenset(name for name, formal in schema.attributes.items() if formal.required),
        {name: int(formal.type) for name, formal in schema.attributes.items()},  # type: ignore[call-overload]
    )

"""Each of our operators in standard operators: as a function, or in place of one node.

A body widens its inputs to the working type, computes, and rounds once.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import onnx_ir as ir

from ortact import nodes, operators
from ortact.errors import OrtactError
from ortact.operators import DOMAIN, OPERATORS, Operator
from ortact.portable import channels, pooling
from ortact.portable.tensor import INT64, Tensor, Trace

OLDEST_OPSET = 9
_SCALAR_CONSTANT_OPSET = 12  # Constant gets value_float and value_int
CAST_LIKE_OPSET = 15
_EXACT_IN_FLOAT32 = 2**24
_UNKNOWN = ir.DataType.UNDEFINED
_CHANNEL_FORMULAS: dict[type, Any] = {
    operators.Maxout: channels.Maxout,
    operators.LRN: channels.LRN,
    operators.MaxPool: pooling.MaxPool,
}


def function(operator: Operator, opset: int, calls: Collection[ir.Node]) -> ir.Function:
    """The one function that serves all `calls`: `onnx.reference` does not know overloads."""
    trace = Trace(opset, _working_type({call.outputs[0].dtype for call in calls}))
    inputs = [Tensor(trace, ir.Value(name=name), _UNKNOWN) for name in operator.inputs]
    attributes = {
        attribute.name: _read_attribute(trace, attribute) for attribute in operator.attributes
    }
    result = _compute(operator, inputs, attributes, {_order(call) for call in calls})
    if opset >= CAST_LIKE_OPSET:
        result = trace.apply("CastLike", _UNKNOWN, result, inputs[0])
    else:
        to = ir.RefAttr("to", nodes.BODY_TYPE, ir.AttributeType.INT)
        result = trace.apply("Cast", _UNKNOWN, result, to=to)
    result.value.name = operator.output
    graph = ir.Graph(
        [tensor.value for tensor in inputs],
        [result.value],
        nodes=trace.nodes_for(result),
        opset_imports={"": opset},
    )
    for node in graph:
        node.name = None
    declared = [ir.Attr(a.name, a.type, None) for a in next(iter(calls)).attributes.values()]
    return ir.Function(DOMAIN, operator.name, graph=graph, attributes=declared)


def call_attributes(
    values: Mapping[str, float], dtype: ir.DataType | None, opset: int
) -> list[ir.Attr]:
    """A node's attributes, and what its function cannot otherwise learn at an old opset."""
    result = nodes.to_ir_attributes(values)
    if opset < CAST_LIKE_OPSET and dtype is not None:
        result.append(ir.AttrInt64(nodes.BODY_TYPE, int(dtype)))
    if opset < _SCALAR_CONSTANT_OPSET:
        for name, value in values.items():
            if isinstance(value, int):
                if abs(value) > _EXACT_IN_FLOAT32:
                    raise OrtactError(f"{name}={value} needs opset {_SCALAR_CONSTANT_OPSET}")
                result.append(ir.AttrFloat32(nodes.BODY_PREFIX + name, float(value)))
    return result


def expansion(node: ir.Node, opset: int) -> list[ir.Node]:
    """Unnamed standard nodes for `node`'s own type and attributes. The last gives its result."""
    operator, dtype = OPERATORS[node.op_type], node.outputs[0].dtype
    trace = Trace(opset, _working_type({dtype}))
    inputs = [Tensor(trace, value, dtype or _UNKNOWN) for value in node.inputs if value is not None]
    attributes = {
        name: trace.constant(value, INT64 if isinstance(value, int) else trace.working)
        for name, value in nodes.attributes(node).items()
    }
    result = _compute(operator, inputs, attributes, {_order(node)})
    if dtype is None:
        return trace.nodes_for(trace.apply("CastLike", _UNKNOWN, result, inputs[0]))
    return trace.nodes_for(result.cast(dtype))


def _working_type(types: set[ir.DataType | None]) -> ir.DataType:
    return ir.DataType.DOUBLE if types & {ir.DataType.DOUBLE, None} else ir.DataType.FLOAT


def _order(node: ir.Node) -> int:
    return node.attributes.get_int("order", 1)


def _read_attribute(trace: Trace, attribute: operators.Attribute) -> Tensor:
    if trace.opset < _SCALAR_CONSTANT_OPSET:
        # Constant could read a tensor attribute, but not in onnx.reference. Selu(1) is its gamma.
        name = nodes.BODY_PREFIX + attribute.name if attribute.type is int else attribute.name
        reference = ir.RefAttr("gamma", name, ir.AttributeType.FLOAT)
        one = trace.constant(1, ir.DataType.FLOAT)
        value = trace.apply("Selu", ir.DataType.FLOAT, one, gamma=reference)
    elif attribute.type is int:
        reference = ir.RefAttr("value_int", attribute.name, ir.AttributeType.INT)
        value = trace.apply("Constant", INT64, value_int=reference)
    else:
        reference = ir.RefAttr("value_float", attribute.name, ir.AttributeType.FLOAT)
        value = trace.apply("Constant", ir.DataType.FLOAT, value_float=reference)
    return value.cast(INT64 if attribute.type is int else trace.working)


def _compute(
    operator: Operator, inputs: list[Tensor], attributes: dict[str, Tensor], orders: set[int]
) -> Tensor:
    widened = [tensor.cast(tensor.trace.working) for tensor in inputs]
    x, named = widened[0], dict(zip(operator.inputs, widened, strict=True))
    if "bias" in operator.fused:
        x = channels.add_bias(x, named["B"], attributes["axis"])
    if "add_before" in operator.fused:
        x = x + named["R"]
    if "relu" in operator.fused:
        x = operators.Relu().value(x)

    own: dict[str, Any] = {a.name: attributes[a.name] for a in operator.formula.attributes()}
    if not issubclass(operator.formula, operators.Activation):
        formula = _CHANNEL_FORMULAS[operator.formula](x, **own)
        result = formula.gradient(named["dY"]) if operator.is_gradient else formula.value()
    elif operator.is_gradient:
        slopes = [x.lift(slope) for slope in operator.formula(**own).slopes(x)]
        lowest, *higher = sorted(orders)
        slope = slopes[lowest - 1]
        for order in higher:
            slope = attributes["order"].equals(order).where(slopes[order - 1], slope)
        result = named["dY"] * slope
    else:
        result = operator.formula(**own).value(x)
    if "pool" in operator.fused:
        return pooling.largest_of_tiles(result, attributes["axis"], attributes["size"])
    return result + named["R"] if "add_after" in operator.fused else result

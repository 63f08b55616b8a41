"""The types and shapes of one node's outputs.

ONNX's own inference does most of it. It knows no arithmetic on dynamic dimensions, so the
operators that the rules must see through have rules here.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

import onnx
import onnx_ir as ir

from ortact import nodes
from ortact.operators import DOMAIN, OPERATORS, Maxout
from ortact.rewrite import sizes
from ortact.rewrite.facts import Facts, attribute, is_op, operand
from ortact.rewrite.sizes import Dim, Size
from ortact.rewrite.validation import find_schema

Form: TypeAlias = tuple[Dim | None, ...] | Size | None
Inferred: TypeAlias = tuple[ir.DataType | None, Form]

COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
ELEMENTWISE = frozenset(
    (
        *("Abs", "Neg", "Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Identity", "Cast", "Clip"),
        *("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Softplus", "Mish", "Shrink", "HardSwish"),
        *("Add", "Sub", "Mul", "Div", "Pow", "Sum", "Max", "Min", "Where", "Not", "And", "Or"),
        *COMPARISONS,
    )
)


def infer(facts: Facts, node: ir.Node) -> None:
    """Record the shapes of `node`'s outputs, and set their types."""
    for value, (dtype, form) in zip(
        node.outputs, itertools.chain(_outputs(facts, node), _nothing()), strict=False
    ):
        if dtype and value.type is None:
            value.type = ir.TensorType(dtype)
        facts.record(value, form)


def _nothing() -> Iterator[Inferred]:
    return itertools.repeat((None, None))


def _outputs(facts: Facts, node: ir.Node) -> list[Inferred]:
    if not node.inputs or (first := node.inputs[0]) is None:
        return []
    if node.domain == DOMAIN:
        return [(first.dtype, _our_shape(facts, node, first))]
    if node.domain:
        return []
    if node.op_type in ELEMENTWISE and isinstance(first.type, ir.TensorType | None):
        return [(_elementwise_type(node), _broadcast(facts, node))]
    if node.op_type == "GroupNormalization":  # for which ONNX infers nothing
        return [(first.dtype, facts.forms[first])]
    if node.op_type in ("If", "Loop", "Scan"):
        return _control_flow(facts, node)
    if node.op_type == "Reshape":
        return [(first.dtype, _reshaped(facts, node))]
    if node.op_type in ("Expand", "ConstantOfShape"):
        target = facts.known(node.inputs[-1])
        if target is not None and target.dtype == object:
            if node.op_type == "Expand":
                return [(first.dtype, _broadcast_forms([facts.forms[first], tuple(target.flat)]))]
            fill = attribute(node, "value")
            return [(ir.DataType.FLOAT if fill is None else fill.dtype, tuple(target.flat))]
    if is_op(node, "Conv", "MaxPool", "AveragePool") and (shape := _windowed(facts, node)):
        return [(first.dtype or node.inputs[-1].dtype, shape), (ir.DataType.INT64, shape)]  # type: ignore[union-attr]
    if is_op(node, "ConvTranspose") and attribute(node, "auto_pad", "").startswith("SAME"):
        facts.disputed = True  # the runtime and ONNX disagree on the sizes
        return [
            (
                dtype,
                (*form[:2], *(sizes.new() for _ in form[2:])) if isinstance(form, tuple) else None,
            )
            for dtype, form in _by_onnx(facts, node)
        ]
    return _by_onnx(facts, node)


def _our_shape(facts: Facts, node: ir.Node, first: ir.Value) -> Form:
    operator, shape = OPERATORS[node.op_type], facts.shape(first)
    if operator.formula is not Maxout or operator.is_gradient:
        return facts.forms[first]
    values = nodes.attributes(node)
    if shape is None or not -len(shape) <= values["axis"] < len(shape):
        return None
    dims = list(shape)
    dims[values["axis"]] //= values["groups"]
    if "pool" in operator.fused:
        for side in set(range(1, len(shape))) - {values["axis"] % len(shape)}:
            dims[side] //= values["size"]
    return tuple(dims)


def _elementwise_type(node: ir.Node) -> ir.DataType | None:
    if node.op_type == "Cast":
        return ir.DataType(attribute(node, "to", 0))
    if node.op_type in COMPARISONS:
        return ir.DataType.BOOL
    alike = {"Where": node.inputs[1:], "Pow": node.inputs[:1]}.get(node.op_type, node.inputs)
    return next((value.dtype for value in alike if value is not None and value.dtype), None)


def _broadcast(facts: Facts, node: ir.Node) -> Form:
    inputs = node.inputs[:1] if node.op_type == "Clip" else node.inputs
    return _broadcast_forms([facts.forms[value] for value in inputs if value is not None])


def _broadcast_forms(forms: list[sizes.Shape | Size]) -> Form:
    distinct = set(forms) - {()}
    if len(distinct) <= 1:
        return next(iter(distinct), ())
    shapes = [form for form in distinct if isinstance(form, tuple)]
    if len(shapes) < len(distinct):
        return None
    dims: list[Dim | None] = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        choices = set(column) - {1} or {1}
        static = (dim for dim in choices if isinstance(dim, int))
        dims.append(choices.pop() if len(choices) == 1 else next(static, None))
    return tuple(reversed(dims))


def _control_flow(facts: Facts, node: ir.Node) -> list[Inferred]:
    if node.op_type != "If":
        results = attribute(node, "body").outputs[node.op_type == "Loop" :]
        return [(_tensor_type(value), None) for value in results]
    outputs: list[Inferred] = []
    branches = (attribute(node, name).outputs for name in ("then_branch", "else_branch"))
    for pair in zip(*branches, strict=False):
        first, second = map(facts.shape, pair)
        common = None
        if first is not None and second is not None and len(first) == len(second):
            common = tuple(a if a == b else None for a, b in zip(first, second, strict=True))
        outputs.append((_tensor_type(pair[0]), common))
    return outputs


def _tensor_type(value: ir.Value) -> ir.DataType | None:
    return value.dtype if isinstance(value.type, ir.TensorType) else None


def _reshaped(facts: Facts, node: ir.Node) -> Form:
    source, target = facts.shape(node.inputs[0]), facts.known(operand(node, 1))
    if target is None:
        length = facts.shape(operand(node, 1))
        return (None,) * length[0] if length and isinstance(length[0], int) else None
    dims = target.ravel().tolist()
    if not attribute(node, "allowzero"):
        copied = dict(enumerate(source or ()))
        dims = [copied.get(axis) if dim == 0 else dim for axis, dim in enumerate(dims)]
    if -1 in dims:
        others = tuple(dim for dim in dims if dim != -1)
        solvable = source is not None and None not in others and 0 not in others
        rest = sizes.count(source or ()) // sizes.count(others) if solvable else None
        dims = [rest if dim == -1 else dim for dim in dims]
    return tuple(dims)


def _windowed(facts: Facts, node: ir.Node) -> Form:
    shape, weights = facts.shape(node.inputs[0]), facts.shape(operand(node, 1))
    if shape is None or (node.op_type == "Conv" and not weights):
        return None
    kernel = weights[2:] if weights else attribute(node, "kernel_shape", ())
    rank = len(shape) - 2
    strides, dilations = (attribute(node, name, [1] * rank) for name in ("strides", "dilations"))
    pads, auto_pad = attribute(node, "pads", [0] * 2 * rank), attribute(node, "auto_pad", "NOTSET")
    if {len(kernel), len(strides), len(dilations), len(pads) / 2} != {rank} or 0 in strides:
        return None
    dims = [shape[0], weights[0] if weights else shape[1]]
    for axis, stride in enumerate(strides):
        reach = (kernel[axis] - 1) * dilations[axis]
        padding = reach if auto_pad.startswith("SAME") else pads[axis] + pads[axis + rank]
        if attribute(node, "ceil_mode") and not weights and not auto_pad.startswith("SAME"):
            # The runtime drops a window that starts in the padding; ONNX does so from opset 22.
            rounded_up, within = padding + stride - 1, pads[axis] + reach
            facts.disputed |= within < rounded_up
            padding = min(rounded_up, within)
        dims.append((shape[axis + 2] + (padding - reach - 1 + stride)) // stride)
    return tuple(dims)


def _by_onnx(facts: Facts, node: ir.Node) -> list[Inferred]:
    if (schema := find_schema(node.op_type, facts.opset)) is None:
        return []
    proto = onnx.NodeProto(op_type=node.op_type)
    proto.output.extend(f"y{index}" for index in range(len(node.outputs)))
    for item in node.attributes.values():
        ir.serde.serialize_attribute_into(proto.attribute.add(), item)
    names: dict[Dim, str] = {}
    types, data = {}, {}
    for index, value in enumerate(node.inputs):
        name = "" if value is None else f"x{index}"
        proto.input.append(name)
        if value is None:
            continue
        if not (dtype := _tensor_type(value)) and node.op_type not in ("Shape", "Size"):
            return []
        dims: Any = (shape := facts.shape(value)) and [
            dim
            if isinstance(dim, int) and abs(dim) < 2**63
            else names.setdefault(dim, str(len(names)))
            for dim in shape
        ]
        types[name] = onnx.helper.make_tensor_type_proto(dtype or ir.DataType.FLOAT, dims)
        small = shape is not None and len(shape) <= 1 and sizes.count(shape) in range(65)
        if small and (array := facts.constant(value)) is not None:
            data[name] = onnx.numpy_helper.from_array(array)
    try:
        results = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return []  # the runtime judges the node; here it is only opaque
    named = {name: dim for dim, name in names.items()}
    return [_read_type(results.get(name, onnx.TypeProto()), named) for name in proto.output]


def _read_type(proto: onnx.TypeProto, named: dict[str, Dim]) -> Inferred:
    tensor = proto.tensor_type
    dims = tuple(
        dim.dim_value if dim.HasField("dim_value") else named.get(dim.dim_param)
        for dim in tensor.shape.dim
    )
    return ir.DataType(tensor.elem_type), dims if tensor.HasField("shape") else None

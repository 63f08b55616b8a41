"""ONNX schemas for our operators, so that ONNX's shape inference sees through them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import inspect

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema
from onnx_ir.passes.common import ShapeInferencePass

from ortact import nodes
from ortact.errors import OrtactError
from ortact.operators import DOMAIN, OPERATORS, VERSION, Attribute, Operator


@functools.cache
def register() -> None:
    """Tell the `onnx` package about our operators, for the rest of this process."""
    # Its import fails once two domains have an operator of one name, and onnxscript needs it.
    importlib.import_module("onnx.reference")
    for operator in OPERATORS.values():
        onnx.defs.register_schema(_schema(operator))
        # The registry outlives the interpreter, and so must not keep a Python callback.
        atexit.register(onnx.defs.deregister_schema, operator.name, VERSION, DOMAIN)


def infer_shapes(model: ir.Model) -> None:
    """Fill in the types and shapes that can be inferred. Declared output shapes are kept."""
    register()
    declared = [(output, output.shape) for output in model.graph.outputs]
    imported = DOMAIN in model.opset_imports
    model.opset_imports.setdefault(DOMAIN, VERSION)
    ShapeInferencePass(check_type=False, strict_mode=False)(model)
    if not imported:
        del model.opset_imports[DOMAIN]
    for output, shape in declared:
        if shape is not None:
            output.shape = shape


def _schema(operator: Operator) -> OpSchema:
    kinds = OpSchema.AttrType
    schema = OpSchema(
        operator.name,
        DOMAIN,
        VERSION,
        inspect.getdoc(operator.formula) or "",
        inputs=[OpSchema.FormalParameter(name, "T") for name in operator.inputs],
        outputs=[OpSchema.FormalParameter(operator.output, "T")],
        type_constraints=[("T", [f"tensor({t.name.lower()})" for t in nodes.DATA_TYPES], "")],
        attributes=[
            *map(_attribute_schema, operator.attributes),
            OpSchema.Attribute(nodes.BODY_TYPE, kinds.INT, required=False),
            *(
                OpSchema.Attribute(nodes.BODY_PREFIX + attribute.name, kinds.FLOAT, required=False)
                for attribute in operator.attributes
                if attribute.type is int
            ),
        ],
    )
    schema.set_type_and_shape_inference_function(functools.partial(_infer, operator))
    return schema


def _attribute_schema(attribute: Attribute) -> OpSchema.Attribute:
    if attribute.default is not None:
        default = onnx.helper.make_attribute(attribute.name, attribute.type(attribute.default))
        return OpSchema.Attribute(attribute.name, default)
    kind = OpSchema.AttrType.INT if attribute.type is int else OpSchema.AttrType.FLOAT
    return OpSchema.Attribute(attribute.name, kind, required=not attribute.derived)


def _infer(operator: Operator, context: onnx.shape_inference.InferenceContext) -> None:
    inputs = [_value_of(context.get_input_type(i)) for i in range(context.get_num_inputs())]
    given = {
        attribute.name: onnx.helper.get_attribute_value(proto)
        for attribute in operator.attributes
        if (proto := context.get_attribute(attribute.name)) is not None
    }
    with contextlib.suppress(OrtactError):  # `portable.attach` reports it, with the node's name
        values = nodes.complete_attributes(operator, given)
        dtype, shape = nodes.infer_output(operator, inputs, values)
        if dtype is not None and context.get_num_outputs():
            output = ir.serde.serialize_type(ir.TensorType(dtype))
            if shape is not None:
                ir.serde.serialize_shape_into(output, shape)
            context.set_output_type(0, output)


def _value_of(proto: onnx.TypeProto | None) -> ir.Value:
    if proto is None:
        return ir.Value()
    return ir.Value(
        type=ir.serde.deserialize_type_proto_for_type(proto),
        shape=ir.serde.deserialize_type_proto_for_shape(proto),
    )

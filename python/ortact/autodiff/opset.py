"""Raising a model to the oldest opset that the rules are written for."""

from __future__ import annotations

import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes.common._c_api_utils import call_onnx_api

from ortact.errors import OrtactError

# From here on no operator that a rule emits changes its signature, and CUDA has them all.
OLDEST_OPSET = 18
_OLDEST_IR_VERSION = 8
_BOUNDS_AS_INPUTS_OPSET = 11


def raise_opset(model: ir.Model) -> None:
    """Convert a model without local functions in place. Large weights are not read."""
    model.ir_version = max(model.ir_version, _OLDEST_IR_VERSION)
    opset = model.opset_imports.setdefault("", OLDEST_OPSET)
    if opset >= OLDEST_OPSET:
        return
    try:
        converted = ir.from_proto(call_onnx_api(_convert, model)).graph
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise OrtactError(
            f"cannot convert the model from opset {opset} to {OLDEST_OPSET}: {cause}"
        ) from error
    for value in converted.inputs:  # the weights went through the converter as inputs
        if weight := model.graph.initializers.get(value.name or ""):
            value.const_value = weight.const_value
            converted.register_initializer(value)
    del converted.inputs[len(model.graph.inputs) :]
    for old, new in zip(model.graph.outputs, converted.outputs, strict=True):
        new.shape = old.shape
    converted.metadata_props.update(model.graph.metadata_props)
    model.graph = converted


def _convert(proto: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.version_converter.convert_version(proto, OLDEST_OPSET)

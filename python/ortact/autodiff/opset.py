"""Raising a model to the oldest opset that the rules are written for."""

from __future__ import annotations

import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes.common._c_api_utils import call_onnx_api

from ortact.errors import OrtactError
from ortact.rewrite.facts import attribute, is_op
from ortact.rewrite.normalize import normalize

# From here on no operator that a rule emits changes its signature, and CUDA has them all.
OLDEST_OPSET = 18
_OLDEST_IR_VERSION = 8
# Before it, ONNX's shape inference counts pooling windows that runtimes leave out.
_EXACT_CEIL_MODE_OPSET = 22
_CHANGED_SINCE_OLDEST = ("DFT", "GridSample", "GroupNormalization")


def raise_opset(model: ir.Model) -> None:
    """Convert a model without local functions in place. Large weights are not read."""
    model.ir_version = max(model.ir_version, _OLDEST_IR_VERSION)
    if model.opset_imports.setdefault("", OLDEST_OPSET) < OLDEST_OPSET:
        _convert(model)
    every = list(model.graph.all_nodes())
    if (
        model.opset_imports[""] < _EXACT_CEIL_MODE_OPSET
        and any(attribute(node, "ceil_mode") for node in every)
        and not any(is_op(node, *_CHANGED_SINCE_OLDEST) for node in every)
        and normalize(model).disputed
    ):
        model.opset_imports[""] = _EXACT_CEIL_MODE_OPSET


def _convert(model: ir.Model) -> None:
    # The converter stops at any size that it would infer otherwise, and runtimes do not.
    declared = {value.name: value.shape for node in model.graph for value in node.outputs}
    for value in (value for node in model.graph for value in node.outputs):
        value.shape = value.shape and ir.Shape([None] * len(value.shape))
    try:
        converted = ir.from_proto(call_onnx_api(_convert_proto, model)).graph
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise OrtactError(
            f"cannot convert the model from opset {model.opset_imports['']} "
            f"to {OLDEST_OPSET}: {cause}"
        ) from error
    for value in converted.inputs:  # the weights went through the converter as inputs
        if weight := model.graph.initializers.get(value.name or ""):
            value.const_value = weight.const_value
            converted.register_initializer(value)
    del converted.inputs[len(model.graph.inputs) :]
    for value in (value for node in converted for value in node.outputs):
        value.shape = declared.get(value.name)
    converted.metadata_props.update(model.graph.metadata_props)
    model.graph = converted


def _convert_proto(proto: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.version_converter.convert_version(proto, OLDEST_OPSET)

"""Raising a model to the oldest opset that the rules are written for."""

from __future__ import annotations

import re

import numpy as np
import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes.common._c_api_utils import call_onnx_api

from ortact.errors import OrtactError
from ortact.operators import DOMAIN, VERSION
from ortact.rewrite.editing import Editor, use_count
from ortact.rewrite.facts import Facts, attribute, is_op
from ortact.rewrite.normalize import normalize, tidy

# From here on no operator that a rule emits changes its signature, and CUDA has them all.
OLDEST_OPSET = 18
_OLDEST_IR_VERSION = 8
_RESIZE_ROUNDING_OPSET = 11
# Before it, ONNX's shape inference counts pooling windows that runtimes leave out.
_EXACT_CEIL_MODE_OPSET = 22
_CHANGED_SINCE_OLDEST = ("DFT", "GridSample", "GroupNormalization")


def raise_opset(model: ir.Model) -> None:
    """Convert a model in place. Large weights are not read."""
    if model.opset_imports.setdefault("", OLDEST_OPSET) < OLDEST_OPSET:
        _convert(model)
    model.ir_version = max(model.ir_version, _OLDEST_IR_VERSION)
    if (
        model.opset_imports[""] < _EXACT_CEIL_MODE_OPSET
        and any(attribute(node, "ceil_mode") for node in model.graph)
        and normalize(model).disputed
        and not any(is_op(node, *_CHANGED_SINCE_OLDEST) for node in model.graph.all_nodes())
    ):
        model.opset_imports[""] = _EXACT_CEIL_MODE_OPSET


def _convert(model: ir.Model) -> None:
    facts = normalize(model)  # the converter knows no local functions
    for node in model.graph.all_nodes():
        _make_convertible(node)
    tidy(model)
    model.opset_imports.setdefault(DOMAIN, VERSION)
    # It also stops at any size that it would infer otherwise, where runtimes go on.
    declared = {value.name: value.shape for node in model.graph for value in node.outputs}
    for value in (value for node in model.graph for value in node.outputs):
        value.shape = value.shape and ir.Shape([None] * len(value.shape))
    try:
        converted = ir.from_proto(call_onnx_api(_convert_proto, model)).graph
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        cause = re.sub(r"^\S+:\d+: .*? failed: ", "", str(error).strip().partition("\n")[0])
        raise OrtactError(
            f"cannot convert the model from opset {facts.opset} to {OLDEST_OPSET}: {cause}"
        ) from error
    for value in converted.inputs:  # the weights went through the converter as inputs
        if weight := model.graph.initializers.get(value.name or ""):
            value.const_value = weight.const_value
            converted.register_initializer(value)
    converted.inputs[:] = converted.inputs[: len(model.graph.inputs)]
    for value in (value for node in converted for value in node.outputs):
        value.shape = declared.get(value.name)
    converted.metadata_props.update(model.graph.metadata_props)
    model.graph = converted
    if facts.opset < _RESIZE_ROUNDING_OPSET:
        for node in list(converted.all_nodes()):
            _keep_old_rounding(node)


def _convert_proto(proto: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.version_converter.convert_version(proto, OLDEST_OPSET)


def _make_convertible(node: ir.Node) -> None:
    if is_op(node, "Dropout") and not any(map(use_count, node.outputs[1:])):
        node.resize_outputs(1)  # the mask's type has changed
    settings = ("coordinate_transformation_mode", "nearest_mode")
    if [attribute(node, name) for name in settings] == ["tf_half_pixel_for_nn", "floor"]:
        for name, same in zip(settings, ("half_pixel", "round_prefer_ceil"), strict=True):
            node.attributes[name] = ir.AttrString(name, same)


def _keep_old_rounding(node: ir.Node) -> None:
    """The first Resize rounds up along the axes that it shrinks, which the converter forgets."""
    if not is_op(node, "Resize") or attribute(node, "mode", "nearest") != "nearest":
        return
    x, roi, scales = node.inputs[:3]
    assert scales is not None
    known = ir.convenience.get_const_tensor(scales)
    if known is not None and known.numpy().min() >= 1:
        return
    editor = Editor(Facts(OLDEST_OPSET), node)
    one = editor.constant(np.ones((), np.float32))
    shrinking = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil"}
    smaller = ir.node("Resize", [x, roi, editor.standard("Min", scales, one)], shrinking)
    node.replace_input_with(0, editor.add(smaller))
    node.replace_input_with(2, editor.standard("Max", scales, one))

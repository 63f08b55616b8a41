"""Finding the bias that a value includes, taking it out, and putting it back."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ortact.rewrite.editing import Editor, only_reader
from ortact.rewrite.facts import Facts, attribute, is_op, operand

_OPTIONAL_GEMM_BIAS_OPSET = 11


class Bias(NamedTuple):
    """`node` adds `vector` along `axis` to its input `source`, or else to its own product."""

    node: ir.Node
    vector: ir.Value
    axis: int
    source: ir.Value | None = None


def find_bias(facts: Facts, value: ir.Value, axis: int | None) -> Bias | None:
    """The bias that `value` includes, if it lies along `axis` where that is given."""
    node, shape = value.producer(), facts.shape(value)
    if node is None or not shape:
        return None
    vector, candidates = operand(node, 2), []
    if vector is not None and _can_drop_bias(facts, node, vector):
        candidates.append(Bias(node, vector, 1))
    elif is_op(node, "Add"):
        for source, vector in (node.inputs, node.inputs[::-1]):
            if source is None or vector is None or facts.constant(vector) is None:
                continue
            along = _axis_of(facts, vector, value)
            if along is not None and facts.same_shape(source, value):
                candidates.append(Bias(node, vector, along, source))
    fitting = (bias for bias in candidates if axis in (None, bias.axis, bias.axis - len(shape)))
    return next(fitting, None)


def take_bias(facts: Facts, bias: Bias) -> tuple[ir.Value, ir.Value]:
    """The value without its bias, and the bias as a vector. Its readers must all take it over."""
    editor, vector, source = Editor(facts, bias.node), bias.vector, bias.source
    if is_op(bias.node, "BatchNormalization"):
        return _fold_normalization(editor, bias.node)
    if is_op(bias.node, "Add", "Gemm") and len(facts.shape(vector) or ()) != 1:
        vector = editor.reshaped(vector, [-1])
    return source or _without_bias(bias.node), vector


def add_bias(editor: Editor, x: ir.Value, vector: ir.Value, axis: int) -> ir.Value:
    """x + vector along `axis`, inside the layer that computes x if all its readers add it."""
    layer, shape = x.producer(), editor.facts.shape(x)
    if layer is not None and is_op(layer, "Conv", "ConvTranspose", "Gemm"):
        on_channels = axis == 1 or (shape is not None and axis == 1 - len(shape))
        unshared = not x.is_graph_output() and all(
            reader.graph is layer.graph and index == 0 and operand(reader, 1) is vector
            for reader, index in x.uses()
        )
        vacant = operand(layer, 2) is None and attribute(layer, "beta", 1) == 1
        if on_channels and unshared and vacant:
            inputs = [*layer.inputs[:2], vector]  # a new node, as the bias may be computed later
            return editor.add(ir.Node("", layer.op_type, inputs, layer.attributes.values()))
    if axis < 0 or shape is not None:
        trailing = -axis - 1 if axis < 0 else len(shape or ()) - axis - 1
        return editor.standard("Add", x, editor.reshaped(vector, [-1] + [1] * trailing))
    # The rank is unknown until the model runs.
    rank = editor.standard("Shape", editor.standard("Shape", x))
    trailing_axes = editor.standard("Sub", rank, editor.constant(np.array([axis + 1])))
    ones = editor.standard("ConstantOfShape", trailing_axes, value=ir.tensor(np.array([1])))
    column = editor.standard("Concat", editor.constant(np.array([-1])), ones, axis=0)
    return editor.standard("Add", x, editor.standard("Reshape", vector, column))


def _can_drop_bias(facts: Facts, node: ir.Node, vector: ir.Value) -> bool:
    if is_op(node, "Gemm"):
        optional = facts.opset >= _OPTIONAL_GEMM_BIAS_OPSET and attribute(node, "beta", 1) == 1
        return optional and _axis_of(facts, vector, node.outputs[0]) == 1
    if is_op(node, "BatchNormalization"):
        return _folds_into_conv(facts, node)
    return is_op(node, "Conv", "ConvTranspose")


def _axis_of(facts: Facts, vector: ir.Value, value: ir.Value) -> int | None:
    """The one axis of `value` that `vector` spans when it is broadcast."""
    own, shape = facts.shape(vector) or (), facts.shape(value) or ()
    spanned = [axis - len(own) for axis, dim in enumerate(own) if dim != 1]
    if len(spanned) != 1 or len(own) > len(shape) or own[spanned[0]] != shape[spanned[0]]:
        return None
    return spanned[0] + len(shape)


def _without_bias(layer: ir.Node) -> ir.Value:
    layer.resize_inputs(2)
    layer.outputs[0].name = f"{layer.outputs[0].name}/unbiased"
    return layer.outputs[0]


def _folds_into_conv(facts: Facts, normalization: ir.Node) -> bool:
    """The runtime would fold such a node itself, and then add the bias in a pass of its own."""
    x: Any = normalization.inputs[0]
    conv = x.producer()
    if len(normalization.outputs) > 1 or attribute(normalization, "training_mode"):
        return False
    if not is_op(conv, "Conv") or only_reader(x) is None:
        return False
    weights, vectors = conv.inputs[1], [*normalization.inputs[1:], *filter(None, conv.inputs[2:])]
    stored = (
        weights.const_value is not None and not weights.is_graph_input() and only_reader(weights)
    )
    return bool(stored) and all(
        (array := facts.constant(vector)) is not None
        and array.shape == weights.const_value.shape[:1]
        for vector in vectors
    )


def _fold_normalization(editor: Editor, normalization: ir.Node) -> tuple[ir.Value, ir.Value]:
    x: Any = normalization.inputs[0]
    conv, dtype = x.producer(), x.dtype.numpy()
    scale, shift, mean, variance, *own = (
        np.asarray(editor.facts.constant(vector), np.float64)
        for vector in filter(None, [*normalization.inputs[1:], *conv.inputs[2:]])
    )
    with np.errstate(all="ignore"):
        scale = scale / np.sqrt(variance + attribute(normalization, "epsilon", 1e-5))
        shift = (shift + (sum(own) - mean) * scale).astype(dtype)
    weights = conv.inputs[1]
    original = weights.const_value

    def scaled() -> ir.TensorProtocol:
        product = (original.numpy().T * scale).T.astype(dtype, order="C")
        if isinstance(original, ir.ExternalTensor):
            original.release()
        return ir.Tensor(product)

    # Lazy, so that external weights are read only as they are saved, one at a time.
    weights.const_value = ir.LazyTensor(scaled, x.dtype, original.shape, name=weights.name)
    if (constant := weights.producer()) is not None:  # Paddle keeps weights in Constant nodes
        constant.attributes.clear()
        constant.attributes.add(ir.AttrTensor("value", weights.const_value))
    editor.facts.contents.pop(weights, None)
    return _without_bias(conv), editor.constant(shift)

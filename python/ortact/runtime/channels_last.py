"""Keep CUDA's channels-last layout across our nodes.

With `prefer_nhwc` the runtime wraps each convolution and pool in Transposes, and cancels those
that meet. Our nodes are wrapped here in the same way, so theirs cancel too.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ortact import nodes
from ortact.operators import DOMAIN, OPERATORS
from ortact.portable.bodies import OLDEST_OPSET
from ortact.rewrite import sizes
from ortact.rewrite.editing import Editor, only_reader, use_count
from ortact.rewrite.facts import Facts, attribute, is_op
from ortact.rewrite.maxout import tiling_window

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_CONVERTED = (
    *("Conv", "ConvTranspose", "BatchNormalization"),
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"),
)
_FEW_CHANNELS = (2, 3, 4)
_PADDED = 0
_CONVERTED_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


def pays(facts: Facts, graph: ir.Graph) -> bool:
    """Whether the graph has convolutions, and all that would be converted works on images."""
    converted = [node for node in graph.all_nodes() if is_op(node, *_CONVERTED)]
    return any(is_op(node, "Conv") for node in converted) and all(
        # The runtime does not convert MaxPool's indices.
        _is_image(facts, node.outputs[0]) and not any(map(use_count, node.outputs[1:]))
        for node in converted
    )


def wrap(facts: Facts, graph: ir.Graph) -> None:
    """Make each of our nodes channels-last whose input the runtime will hold so."""
    transposed: set[ir.Value | None] = set()
    for node in list(graph.all_nodes()):
        if not is_op(node, *_CONVERTED) and transposed.isdisjoint(node.inputs):
            continue
        if node.graph is None or is_op(node, "Transpose", "Reshape"):
            continue
        images = [value for value in node.outputs if _is_image(facts, value)]
        if node.domain == DOMAIN and images:
            pool = _tiling_pool(facts, node)
            images = [_wrap_pooled(facts, node, pool) if pool else _wrap(Editor(facts, node))]
        elif is_op(node, "Conv") and images and node.inputs[0] not in transposed:
            _interleave_input(Editor(facts, node))
        transposed.update(images)


def _is_image(facts: Facts, value: ir.Value) -> bool:
    return value.dtype in _CONVERTED_TYPES and len(facts.shape(value) or ()) == 4


def _wrap(editor: Editor) -> ir.Value:
    node, attributes = editor.anchor, nodes.attributes(editor.anchor)
    if "axis" in attributes:
        attributes["axis"] = _TO_FIRST[attributes["axis"]]
    inputs = [
        value if name == "B" else editor.standard("Transpose", value, perm=_TO_LAST)
        for name, value in zip(OPERATORS[node.op_type].inputs, node.inputs, strict=True)
        if value is not None
    ]
    return _finish(editor, editor.ours(node.op_type, *inputs, **attributes))


def _finish(editor: Editor, channels_last: ir.Value) -> ir.Value:
    result = editor.standard("Transpose", channels_last, perm=_TO_FIRST)
    editor.replace(result)
    return result


def _tiling_pool(facts: Facts, node: ir.Node) -> ir.Node | None:
    """The MaxPool that alone reads a strided Maxout of channels, if its windows tile the image."""
    strided = node.op_type in ("Maxout", "BiasMaxout") and attribute(node, "strided")
    pool, shape = only_reader(node.outputs[0]), (facts.shape(node.outputs[0]) or ())[1:]
    if not strided or attribute(node, "axis") not in (1, -3) or not sizes.is_static(shape):
        return None
    if pool is None or (window := tiling_window(pool)) is None or len(window) != 2:
        return None
    return None if any(dim % size for dim, size in zip(shape[1:], window, strict=True)) else pool  # type: ignore[operator]


def _wrap_pooled(facts: Facts, node: ir.Node, pool: ir.Node) -> ir.Value:
    """Neighbouring pixels lie side by side, so they are only more groups of the same Maxout."""
    editor, (rows, columns) = Editor(facts, pool), attribute(pool, "kernel_shape")
    x, *bias = filter(None, node.inputs)
    _, channels, _, width = facts.shape(node.outputs[0]) or ()
    groups = attribute(node, "groups") * columns
    x = editor.standard("Transpose", x, perm=_TO_LAST)
    x = editor.reshaped(x, [0, 0, width // columns, groups * channels])  # type: ignore[list-item]
    bias = [editor.standard("Concat", *[vector] * columns, axis=0) for vector in bias]
    x = editor.ours(node.op_type, x, *bias, groups=groups, axis=3, strided=1)
    return _finish(editor, editor.ours("Maxout", x, groups=rows, axis=1) if rows > 1 else x)


def _interleave_input(editor: Editor) -> None:
    """Transpose an input of very few channels by Split and Concat.

    The runtime's Transpose works in tiles of 32 channels, and is several times slower on an image.
    """
    conv, facts = editor.anchor, editor.facts
    x, weights = conv.inputs[:2]
    channels = (facts.shape(x) or (0, 0))[1]
    if x is None or channels not in _FEW_CHANNELS or is_op(x.producer(), "Transpose"):
        return
    if facts.opset < OLDEST_OPSET or attribute(conv, "group", 1) != 1 or not only_reader(x):
        return
    x = _with_axis(editor, "Unsqueeze", x, 4)
    counted = {"num_outputs": channels} if facts.opset >= 18 else {}
    split = ir.node("Split", [x], {"axis": 1, **counted}, num_outputs=channels)
    editor.add(split)
    planes = list(split.outputs)
    kernel = facts.shape(weights)
    if _PADDED > channels and sizes.is_static(kernel):
        dtype = conv.outputs[0].dtype.numpy()
        zero = ir.tensor(np.zeros(1, dtype))
        blank = editor.standard("ConstantOfShape", editor.standard("Shape", planes[0]), value=zero)
        planes += [blank] * (_PADDED - channels)
        extra = editor.constant(np.zeros((kernel[0], _PADDED - channels, *kernel[2:]), dtype))
        conv.replace_input_with(1, editor.standard("Concat", weights, extra, axis=1))
    x = _with_axis(editor, "Squeeze", editor.standard("Concat", *planes, axis=4), 1)
    conv.replace_input_with(0, editor.standard("Transpose", x, perm=_TO_FIRST))


def _with_axis(editor: Editor, op_type: str, x: ir.Value, axis: int) -> ir.Value:
    if editor.facts.opset < 13:
        return editor.standard(op_type, x, axes=[axis])
    return editor.standard(op_type, x, editor.constant(np.array([axis], np.int64)))

"""Keep CUDA's channels-last layout across our nodes.

With `prefer_nhwc` the runtime wraps each convolution and pool in Transposes, and cancels those
that meet. Our nodes are wrapped here in the same way, so theirs cancel too.
"""

from __future__ import annotations

import onnx_ir as ir

from ortact import nodes
from ortact.operators import DOMAIN, OPERATORS
from ortact.rewrite.editing import Editor, use_count
from ortact.rewrite.facts import Facts, is_op

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_CONVERTED = (
    *("Conv", "ConvTranspose", "BatchNormalization"),
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"),
)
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
        if is_op(node, "Transpose", "Reshape"):
            continue
        images = [value for value in node.outputs if _is_image(facts, value)]
        if node.domain == DOMAIN and images:
            images = [_wrap(Editor(facts, node))]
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
    result = editor.ours(node.op_type, *inputs, **attributes)
    result = editor.standard("Transpose", result, perm=_TO_FIRST)
    editor.replace(result)
    return result

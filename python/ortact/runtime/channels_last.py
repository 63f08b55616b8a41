"""Keep CUDA's channels-last layout across our nodes.

With `prefer_nhwc` the runtime wraps each convolution and pool in Transposes, and cancels those
that meet. Our nodes are wrapped here in the same way, so theirs cancel too.
"""

from __future__ import annotations

import onnx_ir as ir

from ortact import nodes
from ortact.operators import DOMAIN, OPERATORS
from ortact.rewrite.editing import Editor, only_reader, use_count
from ortact.rewrite.facts import Facts, attribute, is_op
from ortact.rewrite.fusion import TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from ortact.rewrite.maxout import tiling_window
from ortact.runtime import first_layer

_CONVERTED = (
    *("Conv", "ConvTranspose", "BatchNormalization"),
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"),
)
_PACK = 8  # channels that a thread loads at once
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
            images = [_wrap(facts, node)]
        elif is_op(node, "Conv") and images and node.inputs[0] not in transposed:
            first_layer.interleave_input(Editor(facts, node))
        transposed.update(images)


def _is_image(facts: Facts, value: ir.Value) -> bool:
    return value.dtype in _CONVERTED_TYPES and len(facts.shape(value) or ()) == 4


def _wrap(facts: Facts, node: ir.Node) -> ir.Value:
    name, attributes, pool = node.op_type, nodes.attributes(node), _fusible_pool(facts, node)
    editor = Editor(facts, pool or node)
    if "axis" in attributes:
        attributes["axis"] = TO_CHANNELS_FIRST[attributes["axis"]]
    if pool is not None:
        name, attributes["size"] = "BiasMaxoutPool", attribute(pool, "kernel_shape")[0]
    inputs = [
        value if role == "B" else editor.standard("Transpose", value, perm=TO_CHANNELS_LAST)
        for role, value in zip(OPERATORS[name].inputs, node.inputs, strict=True)
        if value is not None
    ]
    result = editor.standard(
        "Transpose", editor.ours(name, *inputs, **attributes), perm=TO_CHANNELS_FIRST
    )
    editor.replace(result)
    return result


def _fusible_pool(facts: Facts, node: ir.Node) -> ir.Node | None:
    """The MaxPool that alone reads a Maxout, where the kernel that does both is fast."""
    if node.op_type != "BiasMaxout" or (pool := only_reader(node.outputs[0])) is None:
        return None
    channels, window = (facts.shape(node.outputs[0]) or ())[1], tiling_window(pool)
    fast = attribute(node, "strided") and isinstance(channels, int) and channels % _PACK == 0
    square = window is not None and window == window[:1] * 2
    padded = attribute(pool, "ceil_mode") or attribute(pool, "auto_pad", "").startswith("SAME")
    return pool if fast and square and not padded and attribute(node, "axis") in (1, -3) else None

"""Keep the CPU provider's blocked (NCHWc) layout across our nodes.

The runtime leaves that layout before any node that it does not know. So it lays the graph out
first, and then the nodes that work on blocked tensors as they are move inside the reorders.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from ortact import nodes
from ortact.operators import DOMAIN, OPERATORS, Maxout
from ortact.rewrite.editing import remove_unused
from ortact.rewrite.facts import attribute, is_op
from ortact.rewrite.sizes import Shape

NCHWC = "com.microsoft.nchwc"
# A block has 8 or 16 channels, by instruction set.
_WHOLE_BLOCKS = 16
_ELEMENTWISE = (
    *("Add", "Sum", "Sub", "Mul"),
    *("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish"),
)


def pays(graph: ir.Graph) -> bool:
    """Whether there are convolutions to block, and nodes of ours that can stay blocked."""
    floats = [n for n in graph.all_nodes() if n.outputs and n.outputs[0].dtype == ir.DataType.FLOAT]
    return any(is_op(node, "Conv") for node in floats) and any(
        node.domain == DOMAIN and ("axis" not in node.attributes or attribute(node, "strided"))
        for node in floats
    )


def keep(graph: ir.Graph, shapes: Mapping[str | None, Shape | None]) -> None:
    """Change a graph that the runtime has laid out. `shapes` are by the original's names."""
    shapes = dict(shapes)
    for node in list(graph.all_nodes()):
        if is_op(node, *_ELEMENTWISE, "Concat") and node.outputs[0].name not in shapes:
            # The runtime renames a result when it moves a Transpose past its node.
            shapes[node.outputs[0].name] = _result_shape(node, shapes)
        sources = [_blocked(value) for value in node.inputs]
        if _is_reorder(node, "ReorderInput") and sources[0] is not None:
            node.outputs[0].replace_all_uses_with(sources[0])
        elif sources and _can_move(node, sources, shapes):
            _move(node, sources, shapes)
    remove_unused(node for node in list(graph.all_nodes()) if node.domain == NCHWC)


def _result_shape(node: ir.Node, shapes: Mapping[str | None, Shape | None]) -> Shape | None:
    first, *others = (shapes.get(value.name) or () for value in filter(None, node.inputs))
    if node.op_type != "Concat":
        return first if all(other == first for other in others) else None
    if attribute(node, "axis") not in (1, -3) or any(len(s) != 4 for s in (first, *others)):
        return None
    return (first[0], sum((other[1] for other in others), first[1]), *first[2:])


def _is_reorder(node: ir.Node, op_type: str) -> bool:
    return (node.domain, node.op_type) == (NCHWC, op_type) and not attribute(node, "channels_last")


def _blocked(value: ir.Value | None) -> ir.Value | None:
    node = None if value is None else value.producer()
    return node.inputs[0] if node is not None and _is_reorder(node, "ReorderOutput") else None


def _can_move(
    node: ir.Node, sources: list[ir.Value | None], shapes: Mapping[str | None, Shape | None]
) -> bool:
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    if is_op(node, "Split"):
        sources, values = sources[:1], [values[0], *node.outputs]
    found = [shapes.get(value.name) or () for value in values]
    if None in sources or not all(len(s) == 4 and isinstance(s[1], int) for s in found):
        return False
    whole = all(shape[1] % _WHOLE_BLOCKS == 0 for shape in found)  # type: ignore[operator]
    on_channels = whole and attribute(node, "axis") in (1, -3)
    if node.domain == DOMAIN:
        if OPERATORS[node.op_type].formula is Maxout:  # its groups are then runs of whole blocks
            return on_channels and bool(nodes.attributes(node)["strided"])
        return "axis" not in node.attributes
    if is_op(node, "Concat", "Split"):
        return on_channels
    return is_op(node, *_ELEMENTWISE) and len(set(found)) == 1


def _move(
    node: ir.Node, sources: list[ir.Value | None], shapes: Mapping[str | None, Shape | None]
) -> None:
    assert node.graph is not None
    for index, source in enumerate(sources):
        if source is not None:
            node.replace_input_with(index, source)
    for value in node.outputs:
        plain = ir.Value(name=value.name, type=value.type, shape=value.shape)
        value.replace_all_uses_with(plain, replace_graph_outputs=True)
        channels = (shapes[value.name] or ())[1]
        value.name, value.shape, value.dtype = f"{value.name}/blocked", None, ir.DataType.FLOAT
        attributes: Any = {"channels": channels}
        reorder = ir.node("ReorderOutput", [value], attributes, domain=NCHWC, outputs=[plain])
        node.graph.insert_after(node, reorder)

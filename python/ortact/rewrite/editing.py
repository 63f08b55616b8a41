"""Small changes to a graph that keep its facts up to date."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortact import nodes
from ortact.operators import DOMAIN
from ortact.rewrite import shapes
from ortact.rewrite.facts import Facts


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [item.value for item in node.attributes.values() if item.type == ir.AttributeType.GRAPH]


def use_count(value: ir.Value) -> int:
    """How often `value` is read, as an output too."""
    # `uses()` copies them all, which is quadratic for a constant that every block shares.
    return len(value._uses) + value.is_graph_output()


def only_reader(value: ir.Value) -> ir.Node | None:
    """The node in the same graph that reads `value`, if nothing else does."""
    if use_count(value) != 1 or value.is_graph_output():
        return None
    (reader,) = value.consumers()
    return reader if reader.graph is value.graph else None


def remove_unused(candidates: Iterable[ir.Node | None]) -> int:
    """Remove the nodes that nothing reads, then those that only they read. Returns how many."""
    pending, removed = list(candidates), 0
    while pending:
        node = pending.pop()
        if node is None or node.graph is None:
            continue
        if any(map(use_count, node.outputs)):
            continue
        for member in (node, *(inner for graph in subgraphs(node) for inner in graph.all_nodes())):
            for index, value in enumerate(member.inputs):
                if value is not None:
                    pending.append(value.producer())
                    member.replace_input_with(index, None)
        node.graph.remove(node)
        removed += node.op_type != "Constant"
    return removed


class Editor:
    """Adds nodes just before `anchor`, naming their values after its output."""

    def __init__(self, facts: Facts, anchor: ir.Node) -> None:
        assert anchor.graph is not None
        self.facts, self.anchor, self.graph = facts, anchor, anchor.graph

    def standard(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return self.add(ir.node(op_type, inputs, attributes))

    def ours(self, name: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        values = nodes.complete_attributes(nodes.find_operator(name), attributes)
        return self.add(ir.Node(DOMAIN, name, inputs, nodes.to_ir_attributes(values)))

    def constant(self, array: np.ndarray) -> ir.Value:
        value = self.standard("Constant", value=ir.tensor(array))
        value.type = ir.TensorType(ir.DataType.from_numpy(array.dtype))
        self.facts.record(value, array.shape)
        self.facts.contents[value] = array
        return value

    def reshaped(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        if (array := self.facts.constant(value)) is not None:
            return self.constant(array.reshape(shape))
        return self.standard("Reshape", value, self.constant(np.array(shape, np.int64)))

    def add(self, node: ir.Node) -> ir.Value:
        node.name = f"{self.anchor.outputs[0].name}/{node.op_type}"
        for value in node.outputs:
            value.name = node.name  # `tidy` makes them unique
        self.graph.insert_before(self.anchor, node)
        shapes.infer(self.facts, node)
        return node.outputs[0]

    def replace(self, new: ir.Value) -> int:
        """Give `new` the name and the readers of the anchor's output. Returns the nodes removed."""
        old, producer = self.anchor.outputs[0], new.producer()
        assert producer is not None
        producer.name, producer.doc_string = self.anchor.name, self.anchor.doc_string
        producer.metadata_props.update(self.anchor.metadata_props)
        new.name, new.type, new.shape, new.doc_string = (
            old.name,
            old.type,
            old.shape,
            old.doc_string,
        )
        new.metadata_props.update(old.metadata_props)
        self.facts.forms[new] = self.facts.forms[old]
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        return remove_unused([self.anchor])

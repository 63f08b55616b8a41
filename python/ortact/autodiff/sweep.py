"""The reverse sweep. It knows no operator: all of those are in the table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir

from ortact.autodiff.table import pull_back
from ortact.autodiff.tensor import Emitter, Tensor
from ortact.errors import OrtactError

# Shapes and indices. Narrow integers are missing on purpose: they hold quantised data, and a path
# through them must end in an error that names the operator.
_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.STRING)


def backward(
    op: Emitter, of: ir.Value, seed: Tensor, wrt: Mapping[str, ir.Value]
) -> dict[str, Tensor]:
    """The gradients of `wrt`, by the user's names, given the gradient `seed` of `of`."""
    forward = list(op.graph)
    active = _descendants(forward, wrt.values())
    reached, gradients = {of}, {of: seed}
    for node in reversed(forward):
        if reached.isdisjoint(node.outputs):
            continue
        upstream = [gradients.get(value) for value in node.outputs]
        for index, value in _reads(node):
            if value not in active:
                continue
            reached.add(value)
            if value.dtype == ir.DataType.BOOL or all(each is None for each in upstream):
                continue
            if (term := pull_back(op, node, index, upstream)) is not None:
                op.facts.forms[term.value] = op.facts.forms[value]  # inference may know less
                gradients[value] = gradients[value] + term if value in gradients else term
    for name, value in wrt.items():
        if value not in reached:
            raise OrtactError(
                f"{of.name!r} does not depend on {name!r}, or only through integer tensors"
            )
    return {
        name: gradients.get(value) or op.full_like(op.wrap(value), 0) for name, value in wrt.items()
    }


def _descendants(nodes: Sequence[ir.Node], sources: Iterable[ir.Value]) -> set[ir.Value]:
    found = set(sources)
    for node in nodes:
        if any(value in found for _, value in _reads(node)):
            found.update(value for value in node.outputs if value.dtype not in _INDEX_TYPES)
    return found


def _reads(node: ir.Node) -> Iterator[tuple[int | None, ir.Value]]:
    """The node's inputs with their positions, then what its subgraphs use, with none."""
    yield from ((index, value) for index, value in enumerate(node.inputs) if value is not None)
    for attribute in node.attributes.values():
        if attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            is_one = attribute.type == ir.AttributeType.GRAPH
            for graph in [attribute.value] if is_one else attribute.value:
                yield from ((None, value) for value in graph.outputs)
                yield from ((None, value) for inner in graph for _, value in _reads(inner))

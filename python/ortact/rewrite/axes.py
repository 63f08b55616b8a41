"""Following one axis through operators that only reshape."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from ortact.rewrite import sizes
from ortact.rewrite.facts import is_op
from ortact.rewrite.folding import RESHAPES
from ortact.rewrite.sizes import Shape
from ortact.rewrite.terms import MAX_STEPS


def reshape_sources(value: ir.Value | None) -> Iterator[ir.Value]:
    """`value`, then the values behind it that hold the same elements in the same order."""
    for _ in range(MAX_STEPS):
        if value is None:
            return
        yield value
        node = value.producer()
        value = node.inputs[0] if node is not None and is_op(node, *RESHAPES) else None


def unreshaped(value: ir.Value | None) -> ir.Value:
    *_, source = reshape_sources(value)
    return source


def same_axis(shape: Shape, axis: int, other: Shape) -> int | None:
    """The axis of `other`, a reshape of `shape`, that runs over the same elements as `axis`."""
    if axis >= len(shape):
        return None
    before, after = sizes.count(shape[:axis]), sizes.count(shape[axis + 1 :])
    for candidate, dim in enumerate(other):
        # The totals are equal, so two of the three counts settle the third.
        agree = (
            sizes.count(other[:candidate]) == before,
            dim == shape[axis],
            sizes.count(other[candidate + 1 :]) == after,
        )
        if sum(agree) >= 2:
            return candidate
    return None

"""What is known about a graph's values before it runs: their shapes, and small contents."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import onnx_ir as ir

from ortact.errors import OrtactError
from ortact.rewrite import sizes
from ortact.rewrite.sizes import Dim, Shape, Size

# Enough for any bias. Weights beyond it are never read.
MAX_KNOWN_ELEMENTS = 2**16
# Exporters write this, or more, for "to the end".
_LONGEST_AXIS = 2**31 - 1


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    """Whether `node` is one of these standard operators."""
    return node is not None and node.op_type in op_types and node.domain == ""


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


class Facts:
    """Shapes and contents by value. Contents that hold dynamic sizes are arrays of objects."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        # Where the rank is unknown, one new size stands for the whole shape.
        self.forms: defaultdict[ir.Value, Shape | Size] = defaultdict(sizes.new)
        self.contents: dict[ir.Value, np.ndarray] = {}
        # Once set, ONNX's inference may contradict ours, so no sizes are written into the model.
        self.disputed = False
        self._named: dict[str, Dim] = {}

    def shape(self, value: ir.Value | None) -> Shape | None:
        form = None if value is None else self.forms[value]
        return form if isinstance(form, tuple) else None

    def same_shape(self, first: ir.Value, second: ir.Value) -> bool:
        return self.forms[first] == self.forms[second]

    def known(self, value: ir.Value | None, limit: float = MAX_KNOWN_ELEMENTS) -> np.ndarray | None:
        """The contents. An initializer that is also an input can be overridden, so has none."""
        if value is None or value.is_graph_input():
            return None
        if value not in self.contents:
            tensor = value.const_value
            if tensor is None or tensor.size > limit or tensor.dtype == ir.DataType.STRING:
                return None
            try:
                self.contents[value] = np.array(tensor.numpy())
            except ValueError as error:
                raise OrtactError(f"the tensor {value.name!r} is damaged: {error}") from error
            if isinstance(tensor, ir.ExternalTensor):
                tensor.release()  # each mapped tensor holds a file descriptor
        return self.contents[value]

    def constant(
        self, value: ir.Value | None, limit: float = MAX_KNOWN_ELEMENTS
    ) -> np.ndarray | None:
        array = self.known(value, limit)
        return None if array is None or array.dtype == object else array

    def parameter(self, node: ir.Node, name: str, index: int, default: Any = None) -> Any:
        """A list that old opsets give as an attribute and new ones as an input; None if unknown."""
        if name in node.attributes:
            return np.ravel(node.attributes[name].value).tolist()
        if operand(node, index) is None:
            return default
        array = self.constant(node.inputs[index])
        return None if array is None else array.ravel().tolist()

    def slices(self, node: ir.Node) -> dict[int, slice] | None:
        """What a Slice takes from each axis that it does not take whole."""
        shape = self.shape(node.inputs[0])
        starts, ends = self.parameter(node, "starts", 1), self.parameter(node, "ends", 2)
        if not shape or starts is None or ends is None:
            return None
        axes = self.parameter(node, "axes", 3, range(len(starts)))
        steps = self.parameter(node, "steps", 4, [1] * len(starts))
        if axes is None or steps is None or 0 in steps:
            return None
        cuts = {}
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=False):
            dim = shape[axis % len(shape)]
            whole = range(dim if isinstance(dim, int) else _LONGEST_AXIS)
            if step < 0 and (start < -len(whole) or end >= _LONGEST_AXIS):
                return None  # Python, ONNX and the runtime each clamp these in their own way
            if whole[start:end:step] != whole:
                cuts[axis % len(shape)] = slice(start, end, step)
        return cuts

    def record(self, value: ir.Value, form: tuple[Dim | None, ...] | Size | None) -> None:
        """Note an inferred shape. The declared one only fills its gaps, as it may be stale."""
        declared = value.shape if isinstance(value.type, ir.TensorType) else None
        if not isinstance(form, tuple):
            if declared is None:
                self.forms[value] = form or sizes.new()
                return
            form = (None,) * len(declared)
        labels = declared.dims if declared and len(declared) == len(form) else [None] * len(form)
        shape = self.forms[value] = tuple(map(self._dim, form, labels))
        if value.is_graph_input() or value.is_graph_output():
            return
        if self.disputed:
            value.shape = declared or ir.Shape([None] * len(shape))
        else:
            shown = tuple(
                dim if isinstance(dim, int) else None if isinstance(label, int) else label
                for dim, label in zip(shape, labels, strict=True)
            )
            value.shape = ir.Shape(shown)

    def _dim(self, inferred: Dim | None, label: int | ir.SymbolicDim | None) -> Dim:
        if inferred is None and isinstance(label, int) and label >= 0:
            return label
        dim = sizes.new() if inferred is None else inferred
        name = label.value if isinstance(label, ir.SymbolicDim) else None
        if name in (None, "", "?", "None", "-1"):  # these say "any size", not "the same size"
            return dim
        named = self._named.setdefault(str(name), dim)
        return named if inferred is None and isinstance(named, Size) else dim

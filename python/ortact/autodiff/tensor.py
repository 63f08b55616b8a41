"""What rules are written with: tensors that support arithmetic, and an emitter of nodes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from ortact import nodes
from ortact.errors import OrtactError
from ortact.rewrite import folding, shapes
from ortact.rewrite.facts import Facts
from ortact.rewrite.sizes import Shape

Dim: TypeAlias = "int | Tensor"
"""A size: a number where it is known in advance, else an int64 tensor of one element."""

Operand: TypeAlias = "Tensor | float"


def _binary(op_type: str, reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        return self.op.emit(op_type, *((other, self) if reflected else (self, other)))

    return method


class Tensor:
    """A value of the graph. Arithmetic and comparisons on it add nodes."""

    def __init__(self, op: Emitter, value: ir.Value) -> None:
        self.op = op
        self.value = value

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    # For sizes only: ONNX's integer division rounds towards zero.
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__ = _binary("And")

    def __neg__(self) -> Tensor:
        return self.op.Neg(self)

    @property
    def dtype(self) -> ir.DataType:
        if self.value.dtype is None:
            raise OrtactError(f"the type of {self.value.name!r} is unknown")
        return self.value.dtype

    @property
    def has_rank(self) -> bool:
        return self.op.facts.shape(self.value) is not None

    @property
    def shape(self) -> Shape:
        """The shape as known in advance. Dynamic sizes compare equal where they provably are."""
        if (shape := self.op.facts.shape(self.value)) is None:
            lost = self._where_rank_was_lost()
            maker = f", which {node.op_type} makes," if (node := lost.producer()) else ""
            raise OrtactError(f"the rank of {lost.name!r}{maker} is unknown: declare its shape")
        return shape

    def _where_rank_was_lost(self) -> ir.Value:
        forms = self.op.facts.forms
        value = next(other for other in forms if forms[other] == forms[self.value])
        while (node := value.producer()) and (
            vague := [each for each in node.inputs if each and not self.op.wrap(each).has_rank]
        ):
            value = vague[0]
        return value

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dims(self) -> list[Dim]:
        return [
            size if isinstance(size, int) else self.op.Shape(self, start=axis, end=axis + 1)
            for axis, size in enumerate(self.shape)
        ]

    @property
    def constant(self) -> np.ndarray | None:
        """The contents, if no caller can change them."""
        return self.op.facts.constant(self.value)

    def integers(self) -> list[int]:
        """The contents of a tensor that has to be constant, such as a list of axes."""
        if (array := self.constant) is None:
            raise OrtactError(f"{self.value.name!r} must be a constant")
        return [int(each) for each in array.flat]

    def cast(self, dtype: ir.DataType) -> Tensor:
        return self if dtype == self.dtype else self.op.Cast(self, to=dtype)

    def widened(self) -> Tensor:
        """In float32 if it has a half type, for sums that would lose their small terms."""
        return self if self.dtype == ir.DataType.DOUBLE else self.cast(ir.DataType.FLOAT)

    def where(self, condition: Tensor) -> Tensor:
        """The tensor where `condition` holds, and 0 elsewhere."""
        return self.op.Where(condition, self, 0)

    def transpose(self, *perm: int) -> Tensor:
        """Permute the first axes; the others stay."""
        full = [*perm, *range(len(perm), self.rank)]
        return self if full == sorted(full) else self.op.Transpose(self, perm=full)

    def reshape(self, dims: Sequence[Dim]) -> Tensor:
        if self.has_rank and list(self.shape) == list(dims):
            return self
        target, unknown = dims, [size for size in dims if isinstance(size, Tensor)]
        if len(unknown) == 1 and 0 not in dims:  # reading that size would keep its tensor alive
            target = [-1 if isinstance(size, Tensor) else size for size in dims]
        result = self.op.Reshape(self, target, allowzero=int(-1 not in target))
        return self.op.declare(result, dims)

    def expand(self, dims: Sequence[Dim]) -> Tensor:
        return self.op.declare(self.op.Expand(self, dims), dims)

    def sum(self, axes: Sequence[int], keepdims: bool = True) -> Tensor:
        return self.op.ReduceSum(self, list(axes), keepdims=int(keepdims)) if axes else self


class Emitter:
    """Appends nodes to a graph: `op.Conv(x, w, group=2)`. A repeated call reuses its node.

    A number among the inputs takes the type of the last tensor there; a list is of int64 sizes.
    """

    def __init__(self, graph: ir.Graph, facts: Facts, taken: set[str]) -> None:
        self.graph = graph
        self.facts = facts
        self._names = (name for n in itertools.count() if (name := f"backward/{n}") not in taken)
        self._made: dict[Hashable, list[Tensor]] = {}
        self._nodes: dict[ir.Node, None] = {}  # an ordered set

    def __getattr__(self, op_type: str) -> Callable[..., Tensor]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.emit, op_type)

    def wrap(self, value: ir.Value) -> Tensor:
        return Tensor(self, value)

    def emit(self, op_type: str, *inputs: Any, **attributes: Any) -> Tensor:
        return self.emit_many(op_type, 1, *inputs, **attributes)[0]

    def emit_many(
        self, op_type: str, outputs: int, *inputs: Any, domain: str = "", **attributes: Any
    ) -> list[Tensor]:
        values = [self._as_value(each, inputs) for each in inputs]
        key = (domain, op_type, outputs, *values, repr(sorted(attributes.items())))
        if key not in self._made:
            self.graph.opset_imports.setdefault(domain, 1)
            self._made[key] = self._append(
                ir.node(op_type, values, attributes, domain=domain, num_outputs=outputs)
            )
        return self._made[key]

    def ours(self, op_type: str, *inputs: Tensor, **attributes: Any) -> Tensor:
        """A node of the `ortact` domain."""
        values = [each.value for each in inputs]
        return self._append(nodes.make_node(op_type, values, **attributes))[0]

    def require_output(self, node: ir.Node, index: int) -> Tensor:
        """An optional output of a forward node, which is added if the model leaves it out."""
        node.resize_outputs(max(len(node.outputs), index + 1))
        node.outputs[index].name = node.outputs[index].name or next(self._names)
        shapes.infer(self.facts, node)
        return self.wrap(node.outputs[index])

    def constant(self, contents: ArrayLike, dtype: ir.DataType = ir.DataType.INT64) -> Tensor:
        array = np.asarray(contents).astype(dtype.numpy())
        key = (dtype, array.shape, array.tobytes())
        if key not in self._made:
            tensor = ir.tensor(array)
            value = ir.Value(type=ir.TensorType(dtype), const_value=tensor)
            self.facts.forms[value] = array.shape
            node = ir.node("Constant", [], {"value": tensor}, outputs=[value])
            self._made[key] = self._append(node)
        return self._made[key][0]

    def sizes(self, dims: Sequence[Dim]) -> Tensor:
        """`dims` as one int64 vector."""
        if not any(isinstance(size, Tensor) for size in dims):
            return self.constant(np.array(dims, dtype=np.int64))
        return self.Concat(*(each if isinstance(each, Tensor) else [each] for each in dims), axis=0)

    def full(self, dims: Sequence[Dim], fill: float, dtype: ir.DataType) -> Tensor:
        return self.constant(fill, dtype).expand(dims)

    def full_like(self, like: Tensor, fill: float) -> Tensor:
        if not like.has_rank:
            return self.Expand(self.constant(fill, like.dtype), self.Shape(like))
        return self.full(like.dims, fill, like.dtype)

    def arange(self, size: Dim) -> Tensor:
        if isinstance(size, int):
            return self.constant(np.arange(size))
        return self.declare(self.Range(0, self.Squeeze(size), 1), [size])

    def declare(self, tensor: Tensor, dims: Sequence[Dim | None]) -> Tensor:
        """Record the shape of `tensor`, which inference cannot tell from computed sizes."""
        inferred = self.facts.shape(tensor.value) or [None] * len(dims)
        known = []
        for size, otherwise in zip(dims, inferred, strict=True):
            if isinstance(size, Tensor):
                contents = self.facts.known(size.value)
                known.append(otherwise if contents is None else contents.item())
            else:
                known.append(otherwise if size is None else size)
        self.facts.record(tensor.value, tuple(known))
        return tensor

    def export(self, tensor: Tensor, name: str) -> ir.Value:
        """`tensor` under `name`, to be an output of the graph."""
        value = tensor.value
        if value.producer() not in self._nodes or value.is_graph_output():
            value = self._append(ir.node("Identity", [value]))[0].value
        value.name = name
        return value

    def remove_unused(self) -> None:
        """Remove the emitted nodes that no output needs."""
        for node in reversed(self._nodes):
            if not any(value.uses() or value.is_graph_output() for value in node.outputs):
                self.graph.remove(node, safe=True)

    def _as_value(self, given: Any, siblings: Sequence[Any]) -> ir.Value | None:
        if given is None:
            return None
        if isinstance(given, Tensor):
            return given.value
        if isinstance(given, list | tuple):
            return self.sizes(given).value
        dtype = next(each.dtype for each in reversed(siblings) if isinstance(each, Tensor))
        return self.constant(given, dtype).value

    def _append(self, node: ir.Node) -> list[Tensor]:
        for value in node.outputs:
            value.name = next(self._names)
        node.name = node.outputs[0].name
        self.graph.append(node)
        self._nodes[node] = None
        if node.op_type != "Constant":
            shapes.infer(self.facts, node)
            folding.evaluate(self.facts, node)
        return [self.wrap(value) for value in node.outputs]

"""Symbolic tensors: arithmetic on them records standard ONNX nodes that are valid at any opset.

Only operators that ONNX Runtime has for both float32 and float64 are used, and none whose
treatment of NaN differs between runtimes (Max, Min, Clip, Relu).
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

BOOL, INT64 = ir.DataType.BOOL, ir.DataType.INT64


class Trace:
    """The nodes recorded so far, each distinct one once. `working` is the type of arithmetic."""

    def __init__(self, opset: int, working: ir.DataType) -> None:
        self.opset = opset
        self.working = working
        self._nodes: dict[Hashable, ir.Node] = {}

    def apply(self, op: str, dtype: ir.DataType, *inputs: Tensor, **attributes: Any) -> Tensor:
        values = [tensor.value for tensor in inputs]
        key = (op, *values, repr(attributes))
        if key not in self._nodes:
            self._nodes[key] = ir.node(op, values, attributes)
        return Tensor(self, self._nodes[key].outputs[0], dtype)

    def constant(self, value: Any, dtype: ir.DataType) -> Tensor:
        array = np.array(value, dtype.numpy())
        key = (dtype, array.shape, array.tobytes())
        if key not in self._nodes:
            self._nodes[key] = ir.node("Constant", [], {"value": ir.tensor(array)})
        return Tensor(self, self._nodes[key].outputs[0], dtype, known=array)

    def nodes_for(self, output: Tensor) -> list[ir.Node]:
        """The nodes that `output` needs, in order. The others let go of their inputs."""
        for node in reversed(self._nodes.values()):
            if node.outputs[0] is not output.value and not node.outputs[0].uses():
                node.resize_inputs(0)
        return [
            node
            for node in self._nodes.values()
            if node.outputs[0] is output.value or node.outputs[0].uses()
        ]


def _binary(
    op: str, dtype: ir.DataType | None = None, *, swap: bool = False
) -> Callable[[Tensor, Tensor | float], Tensor]:
    def method(self: Tensor, other: Tensor | float) -> Tensor:
        operands = (self.lift(other), self) if swap else (self, self.lift(other))
        return self.trace.apply(op, dtype or self.dtype, *operands)

    return method


def _unary(op: str, dtype: ir.DataType | None = None) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        return self.trace.apply(op, dtype or self.dtype, self)

    return method


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a trace. A Python number beside it takes its type."""

    trace: Trace
    value: ir.Value
    dtype: ir.DataType
    known: np.ndarray | None = None  # a constant's value

    __add__, __radd__ = _binary("Add"), _binary("Add", swap=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swap=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swap=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swap=True)
    __lt__, __gt__ = _binary("Less", BOOL), _binary("Greater", BOOL)
    __and__, __or__, __invert__ = _binary("And"), _binary("Or"), _unary("Not")
    __pow__, __neg__, __abs__ = _binary("Pow"), _unary("Neg"), _unary("Abs")
    exp, log, tanh = _unary("Exp"), _unary("Log"), _unary("Tanh")
    is_nan = _unary("IsNaN", BOOL)
    equals = _binary("Equal", BOOL)  # for integers: floats have it only from opset 11
    shape = _unary("Shape", INT64)

    def __bool__(self) -> bool:
        raise TypeError("a symbolic tensor has no truth value: use where")

    def lift(self, other: Tensor | float) -> Tensor:
        return other if isinstance(other, Tensor) else self.trace.constant(other, self.dtype)

    def cast(self, dtype: ir.DataType) -> Tensor:
        return self if dtype == self.dtype else self.trace.apply("Cast", dtype, self, to=int(dtype))

    def where(self, if_true: Tensor | float, if_false: Tensor | float) -> Tensor:
        typed = (choice for choice in (if_true, if_false) if isinstance(choice, Tensor))
        like = next(typed, self.trace.constant(0, self.trace.working))
        return self.trace.apply("Where", like.dtype, self, like.lift(if_true), like.lift(if_false))

    def clip(self, low: Tensor | float, high: Tensor | float) -> Tensor:
        return (self < low).where(low, (self > high).where(high, self))

    def log1p(self) -> Tensor:
        """ln(1 + x) for finite x: the second term takes back the rounding of 1 + x."""
        rounded = 1 + self
        return rounded.log() - ((rounded - 1) - self) / rounded

    def reduce(self, op: str, axis: int, *, keep: bool = True) -> Tensor:
        if self.trace.opset < (13 if op == "ReduceSum" else 18):
            return self.trace.apply(op, self.dtype, self, axes=[axis], keepdims=int(keep))
        axes = self.trace.constant([axis], INT64)
        return self.trace.apply(op, self.dtype, self, axes, keepdims=int(keep))

    def take(self, indices: Tensor, axis: int = 0) -> Tensor:
        return self.trace.apply("Gather", self.dtype, self, indices, axis=axis)

    def first_maximum(self, axis: int) -> Tensor:
        return self.trace.apply("ArgMax", INT64, self.cast(ir.DataType.FLOAT), axis=axis)

    def positions(self) -> Tensor:
        """0, 1, … up to the one integer in this vector, exclusive."""
        trace = self.trace
        if trace.opset >= 11:
            count = self.take(self.lift(0))
            return trace.apply("Range", INT64, self.lift(0), count, self.lift(1))
        one = ir.tensor(np.ones(1, np.float32))
        ones = trace.apply("ConstantOfShape", one.dtype, self, value=one)
        return trace.apply("NonZero", INT64, ones).take(self.lift(0))

    def view(self, *dims: int) -> Tensor:
        """Reshape to constant dimensions, none of them 0."""
        return self.trace.apply("Reshape", self.dtype, self, self.trace.constant(dims, INT64))

    def reshape(self, shape: Tensor) -> Tensor:
        """Reshape to a computed shape, in which 0 means an empty dimension."""
        if self.trace.opset >= 14:
            return self.trace.apply("Reshape", self.dtype, self, shape, allowzero=1)
        # Here Reshape reads 0 as "copy". Let it work out one empty dimension, and Tile the rest.
        smallest = shape.shape().positions().equals((0 - shape).first_maximum(0))
        nonzero = smallest.where(-1, shape.equals(0).where(1, shape))
        repeats = shape.equals(0).where(shape, 1)
        reshaped = self.trace.apply("Reshape", self.dtype, self, nonzero)
        return self.trace.apply("Tile", self.dtype, reshaped, repeats)


def concat(*tensors: Tensor, axis: int = 0) -> Tensor:
    return tensors[0].trace.apply("Concat", tensors[0].dtype, *tensors, axis=axis)

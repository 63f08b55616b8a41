"""Reading a graph backwards as algebra, whatever the order and grouping of its operands."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ortact import nodes
from ortact.operators import DOMAIN, Formula
from ortact.rewrite.facts import Facts, attribute, is_op
from ortact.rewrite.folding import RESHAPES
from ortact.rewrite.sizes import Shape

# No spelling needs more steps of one kind, and the bound keeps long chains linear.
MAX_STEPS = 8
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


class Refusal(Exception):
    """The nodes resemble `formula`, but replacing them might change the result."""

    def __init__(self, formula: type[Formula], reason: str) -> None:
        super().__init__(reason)
        self.formula = formula


class Term:
    """A value as a rule's root sees it: through Transposes, and Casts that only round.

    `perm` transposes the value into the root's layout; None leaves it. `value` is what the graph
    names, and `node` is the first producer behind it that computes something.
    """

    def __init__(
        self, facts: Facts, value: ir.Value, dtype: Any, perm: tuple[int, ...] | None = None
    ) -> None:
        self.facts, self.value, self.dtype, self.perm = facts, value, dtype, perm
        node = value.producer()
        for _ in range(MAX_STEPS):
            if node is None or not node.inputs or (source := node.inputs[0]) is None:
                break
            if is_op(node, "Transpose") and (inner := attribute(node, "perm")):
                if perm and len(perm) != len(inner):
                    break
                perm = tuple(inner[axis] for axis in perm or range(len(inner)))
                perm = None if perm == tuple(sorted(perm)) else perm
            elif not (is_op(node, "Cast") and self._holds(source) and self._holds(value)):
                break
            value, node = source, source.producer()
        self.node, self.identity = node, (value, perm)
        self.op = "" if node is None else f"{node.domain}.{node.op_type}".lstrip(".")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def _holds(self, value: ir.Value) -> bool:
        """Whether `value`'s type is a float at least as precise as the root's."""
        if value.dtype not in nodes.DATA_TYPES or self.dtype is None:
            return False
        return value.dtype == self.dtype or value.dtype.bitwidth > self.dtype.bitwidth

    def at(self, value: ir.Value | None) -> Term:
        """Another value that is laid out like this term's producer."""
        assert value is not None
        return Term(self.facts, value, self.dtype, self.identity[1])

    def args(self, *ops: str) -> list[Term]:
        """The operands, if one of `ops` computes this term."""
        if self.op not in ops or self.node is None:
            return []
        return [self.at(value) for value in self.node.inputs if value is not None]

    def arg(self, *ops: str) -> Term | None:
        return next(iter(self.args(*ops)), None)

    def pairs(self, *ops: str) -> list[tuple[Term, Term]]:
        """Both orders of a commutative operator's two operands."""
        args = self.args(*ops)
        return [(args[0], args[1]), (args[1], args[0])] if len(args) == 2 else []

    def attribute(self, name: str, default: Any = None) -> Any:
        assert self.node is not None
        if self.node.domain == DOMAIN:
            return nodes.attributes(self.node)[name]
        return attribute(self.node, name, default)

    @property
    def number(self) -> float | None:
        """The one number that fills this term, if it is constant."""
        value = self.identity[0]
        for _ in range(MAX_STEPS):
            node = value.producer()
            if node is None or not is_op(node, "Expand", "Transpose", *RESHAPES):
                break
            value = node.inputs[0] or value
        if node is not None and is_op(node, "ConstantOfShape"):
            fill = attribute(node, "value")
            return 0.0 if fill is None else float(fill.numpy().item())
        if node is not None and is_op(node, "Exp"):  # how logaddexp(x, 0) spells its 1
            inner = self.at(node.inputs[0])
            return 1.0 if inner.op != "Exp" and inner.number == 0 else None
        array = self.facts.constant(value)
        if array is None or not array.size or not (array == array.flat[0]).all():
            return None
        return float(array.flat[0])

    @property
    def shape(self) -> Shape | None:
        """The shape in the root's layout."""
        shape = self.facts.shape(self.value)
        if self.perm is None:
            return shape
        fits = shape is not None and len(shape) == len(self.perm)
        return tuple(shape[axis] for axis in self.perm) if shape and fits else None


@dataclass(frozen=True)
class Match:
    """The root equals `formula` of `x`. An `axis` attribute counts in the root's layout."""

    formula: type[Formula]
    x: Term
    attributes: dict[str, Any]


class Affine(NamedTuple):
    inner: Term
    scale: float
    shift: float


def affine_readings(term: Term) -> Iterator[Affine]:
    """`term` as scale·inner + shift, for ever deeper `inner`."""
    scale, shift = 1.0, 0.0
    for _ in range(MAX_STEPS):
        yield Affine(term, scale, shift)
        if (step := _affine_step(term)) is None or not math.isfinite(step.scale * step.shift):
            return
        term, scale, shift = step.inner, scale * step.scale, shift + scale * step.shift


def affine(term: Term) -> Affine:
    *_, deepest = affine_readings(term)
    return deepest


def _affine_step(term: Term) -> Affine | None:
    if inner := term.arg("Neg"):
        return Affine(inner, -1, 0)
    for index, (inner, other) in enumerate(term.pairs("Add", "Sum", "Sub", "Mul", "Div")):
        if (number := other.number) is None:
            continue
        match term.op, index:
            case "Add" | "Sum", _:
                return Affine(inner, 1, number)
            case "Sub", _:
                return Affine(inner, -1, number) if index else Affine(inner, 1, -number)
            case "Mul", _:
                return Affine(inner, number, 0)
            case "Div", 0 if number:
                return Affine(inner, 1 / number, 0)
    return None


def multiple_of(term: Term, x: Term) -> float | None:
    """The c for which `term` is c·x."""
    readings = affine_readings(term)
    return next((scale for inner, scale, shift in readings if inner == x and not shift), None)


def power(term: Term) -> tuple[Term, float]:
    """`term` as a base and a constant exponent."""
    exponent = 1.0
    for _ in range(MAX_STEPS):
        args = term.args("Sqrt", "Reciprocal", "Pow", "Mul", "Div")
        step = {"Sqrt": 0.5, "Reciprocal": -1.0}.get(term.op)
        if term.op == "Pow":
            step = args[1].number
        elif term.op == "Mul" and args[0] == args[1]:
            step = 2
        elif term.op == "Div" and args[0].number == 1:
            args, step = args[1:], -1
        # An inner even power drops the sign, so (x²)^0.5 is not x.
        if step is None or (step % 2 == 0 and exponent % 1):
            break
        term, exponent = args[0], exponent * step
    return term, exponent


def close(first: float, second: float, dtype: ir.DataType | None) -> bool:
    """Whether two numbers differ by no more than rounding them to `dtype`."""
    eps = (dtype if dtype in nodes.DATA_TYPES else ir.DataType.DOUBLE).eps  # type: ignore[union-attr]
    return first == second or abs(first - second) < float(eps) * min(abs(first), abs(second))


def float32(number: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(number))

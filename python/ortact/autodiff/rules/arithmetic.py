"""Elementwise arithmetic, with broadcasting."""

from __future__ import annotations

import functools
import math
import operator

from ortact.autodiff.arrays import sum_to
from ortact.autodiff.table import Step, rule
from ortact.autodiff.tensor import Tensor
from ortact.errors import OrtactError


@rule("Sign", "Floor", "Ceil", "Round")
def piecewise_constant(s: Step) -> None:
    return None


@rule("Add", "Sum", input=None)
@rule("Sub", "Expand")
def add(s: Step) -> Tensor:
    return sum_to(s.dy, s.x)


@rule("Sub", input=1)
@rule("Neg")
def subtract(s: Step) -> Tensor:
    return -sum_to(s.dy, s.x)


@rule("Mean", input=None)
def mean(s: Step) -> Tensor:
    return sum_to(s.dy, s.x) / len(s.node.inputs)


@rule("Mul", input=None)
def multiply(s: Step) -> Tensor:
    return sum_to(s.dy * s.input(1 - s.index), s.x)


@rule("Div")
def dividend(s: Step) -> Tensor:
    return sum_to(s.dy / s.input(1), s.x)


@rule("Div", input=1)
@rule("Reciprocal")
def divisor(s: Step) -> Tensor:
    return -sum_to(s.dy * (s.y / s.x), s.x)


@rule("Pow")
def power_base(s: Step) -> Tensor:
    exponent = s.input(1).cast(s.x.dtype)
    # x⁰ has the slope 0 at 0 too, where 0·x⁻¹ is NaN.
    lowered = exponent - s.op.Not(s.op.Equal(exponent, 0)).cast(s.x.dtype)
    return sum_to(s.dy * (exponent * s.op.Pow(s.x, lowered)), s.x)


@rule("Pow", input=1)
def power_exponent(s: Step) -> Tensor:
    base = s.input(0)
    logarithm = s.op.Log(s.op.Where(s.op.Equal(base, 0), 1, base))
    return sum_to(s.dy * s.y * logarithm, s.x).cast(s.x.dtype)


@rule("Sqrt")
def square_root(s: Step) -> Tensor:
    return s.dy / (2 * s.y)


@rule("Exp")
def exponential(s: Step) -> Tensor:
    return s.dy * s.y


@rule("Log")
def logarithm(s: Step) -> Tensor:
    return s.dy / s.x


@rule("Erf")
def error_function(s: Step) -> Tensor:
    return s.dy * (2 / math.sqrt(math.pi) * s.op.Exp(-(s.x * s.x)))


@rule("Sin")
def sine(s: Step) -> Tensor:
    return s.dy * s.op.Cos(s.x)


@rule("Cos")
def cosine(s: Step) -> Tensor:
    return -(s.dy * s.op.Sin(s.x))


@rule("Abs")
def absolute(s: Step) -> Tensor:
    return s.dy * s.op.Sign(s.x)


@rule("Max", "Min", input=None)
def extremum(s: Step) -> Tensor:
    """Inputs that tie share the gradient equally."""
    hits = [s.op.Equal(s.input(i), s.y).cast(s.y.dtype) for i in range(len(s.node.inputs))]
    return sum_to(s.dy / functools.reduce(operator.add, hits) * hits[s.index], s.x)


@rule("Clip")
def clip(s: Step) -> Tensor:
    bounds = [bound.constant if (bound := s.optional(index)) else None for index in (1, 2)]
    if bounds == [0, 6]:  # how exporters write Relu6
        return s.op.ours("Relu6Grad", s.y, s.dy)
    return s.dy.where(s.op.Equal(s.x, s.y))


@rule("Clip", input=1)
def clip_minimum(s: Step) -> Tensor:
    chosen = s.input(0) < s.x
    if high := s.optional(2):
        chosen &= s.x <= high
    return sum_to(s.dy.where(chosen), s.x)


@rule("Clip", input=2)
def clip_maximum(s: Step) -> Tensor:
    low = s.optional(1)
    raised = s.op.Max(s.input(0), low) if low else s.input(0)
    return sum_to(s.dy.where(raised > s.x), s.x)


@rule("Where", input=None)
def where(s: Step) -> Tensor:
    branches = (s.dy, 0) if s.index == 1 else (0, s.dy)
    return sum_to(s.op.Where(s.input(0), *branches), s.x)


@rule("Cast", "CastLike")
def cast(s: Step) -> Tensor:
    for tensor in (s.x, s.y):
        if not tensor.dtype.is_floating_point():
            raise OrtactError(f"{tensor.value.name!r} is an integer tensor")
    return s.dy.cast(s.x.dtype)


rule("CastLike", input=1)(piecewise_constant)


@rule("Dropout")
def dropout(s: Step) -> Tensor:
    training = s.optional(2)
    if training is None or (training.constant is not None and not training.constant):
        return s.dy
    ratio = s.optional(1) or s.op.constant(0.5, s.dy.dtype)
    scale = s.op.Where(training, 1 / (1 - ratio.cast(s.dy.dtype)), 1)
    return (s.dy * scale).where(s.op.require_output(s.node, 1))

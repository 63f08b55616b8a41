"""Reductions, the global pools among them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from ortact.autodiff.arrays import divided, product
from ortact.autodiff.table import Rule, Step, rule
from ortact.autodiff.tensor import Tensor


@dataclass(frozen=True)
class Reduction:
    """A reduction's tensors, with the reduced axes kept so that `y` and `dy` broadcast to `x`."""

    x: Tensor
    y: Tensor
    dy: Tensor
    axes: list[int]


def _reduction(*op_types: str) -> Callable[[Callable[[Reduction], Tensor]], Rule]:
    def enter(function: Callable[[Reduction], Tensor]) -> Rule:
        @rule(*op_types)
        @functools.wraps(function)
        def with_axes_kept(s: Step) -> Tensor:
            axes, y, dy = _axes(s), s.y, s.dy
            if axes and not s.attributes.get("keepdims", 1):
                y, dy = s.op.Unsqueeze(y, axes), s.op.Unsqueeze(dy, axes)
            return function(Reduction(s.x, y, dy, axes))

        return with_axes_kept

    return enter


def _axes(s: Step) -> list[int]:
    if s.node.op_type.startswith("Global"):
        return list(range(2, s.x.rank))
    if (given := s.optional(1)) and given.integers():
        return sorted(axis % s.x.rank for axis in given.integers())
    return [] if s.attributes["noop_with_empty_axes"] else list(range(s.x.rank))


@_reduction("ReduceSum")
def reduce_sum(r: Reduction) -> Tensor:
    return r.dy.expand(r.x.dims)


@_reduction("ReduceMean", "GlobalAveragePool")
def reduce_mean(r: Reduction) -> Tensor:
    dims = r.x.dims
    return divided(r.dy, product(dims[axis] for axis in r.axes)).expand(dims)


@_reduction("ReduceMax", "ReduceMin")
def reduce_extremum(r: Reduction) -> Tensor:
    """Elements that tie share the gradient equally."""
    hits, dy = r.x.op.Equal(r.x, r.y), r.dy.widened()
    return (dy / hits.cast(dy.dtype).sum(r.axes)).cast(r.dy.dtype).where(hits)


@_reduction("ReduceProd")
def reduce_product(r: Reduction) -> Tensor:
    """The product of the other elements, without dividing by a zero."""
    op = r.x.op
    is_zero = op.Equal(r.x, 0)
    count, zeros, nonzeros = is_zero.cast(r.x.dtype), r.x.where(is_zero), op.Where(is_zero, 1, r.x)
    other_zeros = count.sum(r.axes) - count
    # A single other zero stays a factor, rather than a constant 0, for the second derivative.
    factor = op.Where(other_zeros < 1, 1, (zeros.sum(r.axes) - zeros).where(other_zeros < 2))
    return r.dy * op.ReduceProd(nonzeros, r.axes, noop_with_empty_axes=1) / nonzeros * factor


@_reduction("ReduceSumSquare")
def reduce_sum_square(r: Reduction) -> Tensor:
    return 2 * r.dy * r.x


@_reduction("ReduceL1")
def reduce_l1(r: Reduction) -> Tensor:
    return r.dy * r.x.op.Sign(r.x)


@_reduction("ReduceL2")
def reduce_l2(r: Reduction) -> Tensor:
    return r.dy * (r.x / r.x.op.Where(r.y > 0, r.y, 1))


@_reduction("ReduceLogSum")
def reduce_log_sum(r: Reduction) -> Tensor:
    return (r.dy / r.x.sum(r.axes)).expand(r.x.dims)


@_reduction("ReduceLogSumExp")
def reduce_log_sum_exp(r: Reduction) -> Tensor:
    return r.dy * r.x.op.Exp(r.x - r.y)

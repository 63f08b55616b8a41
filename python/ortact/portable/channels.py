"""Maxout, LRN and the bias in standard operators, for a rank and attributes known only later.

Each views its input as [outer, channels, inner]. Sizes are vectors of one integer.
"""

from __future__ import annotations

import onnx_ir as ir

from ortact.portable.tensor import INT64, Tensor, concat

# Comparing slices is quicker than ONNX Runtime's reductions over a short middle axis.
_MAX_UNROLLED_GROUPS = 4


class Layout:
    """The dimensions of `x` around `axis`."""

    def __init__(self, x: Tensor, axis: Tensor) -> None:
        self.shape = x.shape()
        rank = self.shape.shape()
        axis = (axis < 0).where(axis + rank, axis)
        position = rank.positions()
        self.at_axis = position.equals(axis)
        self.outer = (position < axis).where(self.shape, 1).reduce("ReduceProd", 0)
        self.channels = self.shape.take(axis)
        self.inner = (position > axis).where(self.shape, 1).reduce("ReduceProd", 0)


def add_bias(x: Tensor, bias: Tensor, axis: Tensor) -> Tensor:
    layout = Layout(x, axis)
    return x + bias.reshape(layout.at_axis.where(layout.shape, 1))


def first_maximum_or_nan(rivals: Tensor, axis: int) -> Tensor:
    lost = rivals < rivals.reduce("ReduceMax", axis)
    return rivals.is_nan().where(2, lost.where(0, 1)).first_maximum(axis)


class Maxout:
    def __init__(self, x: Tensor, *, groups: Tensor, axis: Tensor, strided: Tensor) -> None:
        self._layout = layout = Layout(x, axis)
        self._groups, self._known_groups = groups.view(1), groups.known
        self._outputs = layout.channels / groups
        # The output channels count as outer ones if rivals are neighbours, else as inner ones.
        self._outer = (strided > 0).where(layout.outer, layout.outer * self._outputs)
        self._inner = (strided > 0).where(layout.inner * self._outputs, layout.inner)
        self._rivals = x.reshape(concat(self._outer, self._groups, self._inner))
        self._largest = self._rivals.reduce("ReduceMax", 1)

    def value(self) -> Tensor:
        return self._maximum().reshape(
            self._layout.at_axis.where(self._outputs, self._layout.shape)
        )

    def _maximum(self) -> Tensor:
        if self._known_groups is not None and self._known_groups <= _MAX_UNROLLED_GROUPS:
            indices = (self._groups.lift(index) for index in range(self._known_groups))
            best, *others = (self._rivals.take(index, axis=1) for index in indices)
            for rival in others:
                best = ((rival > best) | rival.is_nan()).where(rival, best)
            return best
        # Not every ReduceMax passes a NaN on. A sum of magnitudes does, and makes none itself.
        nan = abs(self._rivals).reduce("ReduceSum", 1)
        return nan.is_nan().where(nan, self._largest)

    def gradient(self, dy: Tensor) -> Tensor:
        wins = self._groups.positions().view(-1, 1).equals(first_maximum_or_nan(self._rivals, 1))
        dy = dy.reshape(concat(self._outer, dy.trace.constant([1], INT64), self._inner))
        return wins.where(dy, 0).reshape(self._layout.shape)


class LRN:
    def __init__(
        self,
        x: Tensor,
        *,
        size: Tensor,
        alpha: Tensor,
        beta: Tensor,
        bias: Tensor,
        axis: Tensor,
        before: Tensor,
    ) -> None:
        self._x, self._beta = x, beta
        self._layout = Layout(x, axis)
        self._before, self._after = before, size - 1 - before
        self._weight = alpha / size.cast(x.dtype)
        self._mass = bias + self._weight * self._window_sum(x * x, self._before, self._after)
        self._scale = self._mass**-beta

    def value(self) -> Tensor:
        return self._x * self._scale

    def gradient(self, dy: Tensor) -> Tensor:
        shares = self._window_sum(dy * self.value() / self._mass, self._after, self._before)
        return dy * self._scale - 2 * self._beta * self._weight * self._x * shares

    def _window_sum(self, terms: Tensor, before: Tensor, after: Tensor) -> Tensor:
        """Gathers each window, so that an infinity reaches only the windows that hold it."""
        layout, channels = self._layout, self._layout.channels
        before = (before < channels).where(before, channels)
        after = (after < channels).where(after, channels)
        index = channels.positions().view(-1, 1) + ((before + after + 1).positions() - before)
        index = ((index < 0) | (index > channels)).where(channels, index)  # the added zeros
        one = terms.trace.constant([1], INT64)
        zeros = terms.trace.apply(
            "ConstantOfShape", ir.DataType.FLOAT, concat(layout.outer, one, layout.inner)
        ).cast(terms.dtype)
        padded = concat(terms.reshape(concat(layout.outer, channels, layout.inner)), zeros, axis=1)
        return padded.take(index, axis=1).reduce("ReduceSum", 2).reshape(layout.shape)

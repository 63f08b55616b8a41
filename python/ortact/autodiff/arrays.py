"""Array operations that several rules share. Each works with static and with dynamic sizes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

from ortact.autodiff.tensor import Dim, Tensor


def product(dims: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, dims, 1)


def at_least(size: Dim, floor: int) -> Dim:
    return max(size, floor) if isinstance(size, int) else size.op.Max(size, floor)


def divided(tensor: Tensor, count: Dim) -> Tensor:
    """`tensor / count`, also where `count` is too large for a half type."""
    wide = tensor.widened()
    if isinstance(count, Tensor):
        return (wide / tensor.op.Squeeze(count).cast(wide.dtype)).cast(tensor.dtype)
    return (wide / count).cast(tensor.dtype)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """`vector` shaped to broadcast along `axis` of a tensor of `rank`."""
    return vector.reshape([vector.dims[0] if each == axis else 1 for each in range(rank)])


def with_size(dims: Sequence[Dim], axis: int, *sizes: Dim) -> list[Dim]:
    """`dims` with `sizes` in place of the one at `axis`."""
    return [*dims[:axis], *sizes, *dims[axis + 1 :]]


def sum_to(gradient: Tensor, like: Tensor) -> Tensor:
    """Undo a broadcast: sum `gradient` down to the shape of `like`."""
    if gradient.op.facts.same_shape(gradient.value, like.value):  # also where the rank is unknown
        return gradient
    extra = gradient.rank - like.rank
    pairs = list(enumerate(zip(gradient.shape[extra:], like.shape, strict=True), extra))
    spread = [axis for axis, (have, want) in pairs if want == 1 and have != 1]
    gradient = gradient.sum([*range(extra), *spread])
    for axis, (have, want) in pairs:
        if not isinstance(want, int) and have != want:  # either 1 or the full size, by the feed
            dims, size = gradient.dims, like.dims[axis - extra]
            parts = with_size(dims, axis, dims[axis] // at_least(size, 1), size)
            gradient = gradient.reshape(parts).sum([axis], keepdims=False)
    return gradient.op.Squeeze(gradient, list(range(extra))) if extra else gradient


def pad(tensor: Tensor, before: Sequence[Dim], after: Sequence[Dim]) -> Tensor:
    """Add zeros around the last axes; a negative amount cuts instead."""
    if all(amount == 0 for amount in (*before, *after)):
        return tensor
    rest = [0] * (tensor.rank - len(before))
    result = tensor.op.Pad(tensor, [*rest, *before, *rest, *after])
    grown = [
        size + a + b for size, a, b in zip(tensor.dims[len(rest) :], before, after, strict=True)
    ]
    return tensor.op.declare(result, [*tensor.dims[: len(rest)], *grown])


def crop(tensor: Tensor, starts: Sequence[Dim], sizes: Sequence[Dim]) -> Tensor:
    """`sizes` elements from `starts` on, along the last axes."""
    first = tensor.rank - len(sizes)
    if all(start == 0 for start in starts) and list(tensor.shape[first:]) == list(sizes):
        return tensor
    ends = [start + size for start, size in zip(starts, sizes, strict=True)]
    result = tensor.op.Slice(tensor, list(starts), ends, list(range(first, tensor.rank)))
    return tensor.op.declare(result, [*tensor.dims[:first], *sizes])


def scatter_add(updates: Tensor, indices: Tensor, axis: int, dims: Sequence[Dim]) -> Tensor:
    """Sum `updates` into zeros of the shape `dims`: the transpose of GatherElements."""
    op, wide = updates.op, updates.widened()  # the CPU has no such sum of half types
    zeros = op.full(dims, 0, wide.dtype)
    return op.ScatterElements(zeros, indices, wide, axis=axis, reduction="add").cast(updates.dtype)


def put_back(updates: Tensor, positions: Tensor, axis: int, size: Dim) -> Tensor:
    """Sum the slices of `updates` at `positions` of an axis of `size`: the transpose of Gather."""
    indices = along(positions, axis, updates.rank).expand(updates.dims)
    return scatter_add(updates, indices, axis, with_size(updates.dims, axis, size))

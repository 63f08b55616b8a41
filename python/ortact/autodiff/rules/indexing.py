"""Operators that pick elements. Where an element can be picked twice, its gradients add up."""

from __future__ import annotations

from ortact.autodiff.arrays import at_least, pad, product, put_back, scatter_add, with_size
from ortact.autodiff.table import Step, rule
from ortact.autodiff.tensor import Dim, Tensor
from ortact.errors import OrtactError


def _entries(vector: Tensor) -> list[Dim]:
    """The elements of a vector of positions or amounts."""
    if vector.constant is not None:
        return list(vector.integers())
    if not isinstance(length := vector.shape[0], int):
        raise OrtactError(f"the length of {vector.value.name!r} is unknown")
    wide = vector.cast(vector.op.constant(0).dtype)
    return [vector.op.Gather(wide, [index]) for index in range(length)]


def _axes(s: Step, index: int, count: int) -> list[int]:
    given = s.optional(index)
    return [axis % s.x.rank for axis in given.integers()] if given else list(range(count))


@rule("Slice")
def slice_(s: Step) -> Tensor:
    op, dims, gradient = s.op, s.x.dims, s.dy
    starts, ends = _entries(s.input(1)), _entries(s.input(2))
    steps = _entries(given) if (given := s.optional(4)) else [1] * len(starts)
    before: list[Dim] = [0] * len(dims)
    after = before.copy()
    for axis, start, end, step in zip(_axes(s, 3, len(starts)), starts, ends, steps, strict=True):
        size = dims[axis]
        if step == 1:
            before[axis] = _first_position(start, size)
            after[axis] = size - before[axis] - s.dy.dims[axis]
        else:
            positions = op.Slice(op.arange(size), [start], [end], [0], [step])
            gradient = put_back(gradient, positions, axis, size)
    return pad(gradient, before, after)


def _first_position(start: Dim, size: Dim) -> Dim:
    if isinstance(start, Tensor):
        start = start.op.Where(start < 0, start + size, start)
    elif start < 0:
        start = size + start
    elif start == 0:
        return 0
    return size - at_least(size - at_least(start, 0), 0)


@rule("Pad")
def pad_data(s: Step) -> Tensor:
    amounts, mode, gradient = _entries(s.input(1)), s.attributes["mode"], s.dy
    before: list[Dim] = [0] * s.x.rank
    after = before.copy()
    for index, axis in enumerate(_axes(s, 3, s.x.rank)):
        before[axis], after[axis] = amounts[index], amounts[index + len(amounts) // 2]
    if mode == "constant":
        return pad(gradient, [-amount for amount in before], [-amount for amount in after])
    for axis, size in enumerate(s.x.dims):
        if (before[axis], after[axis]) != (0, 0):
            # CUDA pads only floating-point tensors.
            ramp = s.op.arange(size).widened()
            positions = s.op.Pad(ramp, [before[axis], after[axis]], mode=mode)
            gradient = put_back(gradient, positions.cast(s.input(1).dtype), axis, size)
    return gradient


@rule("Pad", input=2)
def pad_value(s: Step) -> Tensor | None:
    if s.attributes["mode"] != "constant":
        return None
    inside = s.op.full_like(s.input(0), 0)
    border = s.op.Pad(inside, s.input(1), s.op.constant(1, s.x.dtype), s.optional(3))
    return s.op.ReduceSum(s.dy * border, keepdims=0).reshape(s.x.dims)


@rule("Gather")
def gather(s: Step) -> Tensor:
    axis, dims, indices = s.attributes["axis"] % s.x.rank, s.x.dims, s.input(1)
    count = product(indices.dims)
    updates = s.dy.reshape(with_size(dims, axis, count))
    return put_back(updates, indices.reshape([count]), axis, dims[axis])


@rule("GatherElements")
def gather_elements(s: Step) -> Tensor:
    return scatter_add(s.dy, s.input(1), s.attributes["axis"], s.x.dims)


@rule("TopK")
def top_k(s: Step) -> Tensor:
    return scatter_add(s.dy, s.op.require_output(s.node, 1), s.attributes["axis"], s.x.dims)


@rule("ScatterElements", "ScatterND", input=None)
def scatter(s: Step) -> Tensor:
    given, indices = s.attributes, s.input(1)
    reduction = given.pop("reduction")
    if reduction not in ("none", "add"):
        raise OrtactError(f"there is no gradient rule for reduction={reduction!r}")
    if s.index == 2:
        return s.op.emit(s.node.op_type.replace("Scatter", "Gather"), s.dy, indices, **given)
    if reduction == "add":
        return s.dy
    return s.op.emit(s.node.op_type, s.dy, indices, s.op.full_like(s.input(2), 0), **given)


@rule("GatherND")
def gather_nd(s: Step) -> Tensor:
    """Gathering from a table of positions tells where each slice came from."""
    indices, batch_dims, dims = s.input(1), s.attributes["batch_dims"], s.x.dims
    if not isinstance(depth := indices.shape[-1], int):
        raise OrtactError(f"the last size of {indices.value.name!r} is unknown")
    picked, rest = dims[: batch_dims + depth], dims[batch_dims + depth :]
    size, count = product(picked), product(indices.dims[:-1])
    positions = s.op.GatherND(s.op.arange(size).reshape(picked), indices, batch_dims=batch_dims)
    return put_back(s.dy.reshape([count, *rest]), positions.reshape([count]), 0, size).reshape(dims)

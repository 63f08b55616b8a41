"""Operators that rearrange, join or split tensors."""

from __future__ import annotations

import numpy as np

from ortact.autodiff.table import Step, rule
from ortact.autodiff.tensor import Tensor


@rule("Identity")
def identity(s: Step) -> Tensor:
    return s.dy


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def reshape(s: Step) -> Tensor:
    if not s.x.has_rank:
        return s.op.Reshape(s.dy, s.op.Shape(s.x), allowzero=1)
    return s.dy.reshape(s.x.dims)


@rule("Transpose")
def transpose(s: Step) -> Tensor:
    if "perm" not in s.attributes:
        return s.op.Transpose(s.dy)
    return s.op.Transpose(s.dy, perm=np.argsort(s.attributes["perm"]).tolist())


@rule("Concat", input=None)
def concatenate(s: Step) -> Tensor:
    axis = s.attributes["axis"]
    sizes = [s.input(index).dims[axis] for index in range(len(s.node.inputs))]
    return s.op.emit_many("Split", len(sizes), s.dy, sizes, axis=axis)[s.index]


@rule("Split")
def split(s: Step) -> Tensor:
    outputs = zip(s.upstream, s.node.outputs, strict=True)
    parts = [given or s.op.full_like(s.op.wrap(value), 0) for given, value in outputs]
    return s.op.Concat(*parts, axis=s.attributes["axis"])


@rule("Tile")
def tile(s: Step) -> Tensor:
    gradient, repeats = s.dy, s.input(1).constant
    for axis, size in enumerate(s.x.dims):
        if repeats is None or repeats[axis] != 1:
            dims = gradient.dims
            parts = [*dims[:axis], dims[axis] // size, size, *dims[axis + 1 :]]
            gradient = gradient.reshape(parts).sum([axis], keepdims=False)
    return gradient


@rule("SpaceToDepth")
def space_to_depth(s: Step) -> Tensor:
    return s.op.DepthToSpace(s.dy, **s.attributes)


@rule("DepthToSpace")
def depth_to_space(s: Step) -> Tensor:
    block = s.attributes["blocksize"]
    gathered = s.op.SpaceToDepth(s.dy, blocksize=block)
    if s.attributes["mode"] == "DCR":
        return gathered
    batch, channels, *plane = s.x.dims
    blocks = gathered.reshape([batch, block**2, channels // block**2, *plane])
    return blocks.transpose(0, 2, 1).reshape(s.x.dims)


@rule("CumSum")
def cumulative_sum(s: Step) -> Tensor:
    given = s.attributes
    return s.op.CumSum(s.dy, s.input(1), exclusive=given["exclusive"], reverse=1 - given["reverse"])


@rule("Trilu")
def triangle(s: Step) -> Tensor:
    return s.op.Trilu(s.dy, s.optional(1), **s.attributes)

"""Resize, which is linear and acts on each axis by itself."""

from __future__ import annotations

import onnx_ir as ir

from ortact.autodiff.arrays import along, put_back, with_size
from ortact.autodiff.table import Step, rule
from ortact.autodiff.tensor import Dim, Tensor
from ortact.errors import OrtactError

# The settings with which a whole scale repeats each element that many times.
_REPEATING = (
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
)


@rule("Resize")
def resize(s: Step) -> Tensor:
    """Where each output came from is found by resizing a probe, as the runtime itself does it."""
    given, gradient = s.attributes, s.dy
    for name, setting in given.items():
        if setting in ("tf_crop_and_resize", "not_larger", "not_smaller"):
            raise OrtactError(f"there is no gradient rule for {name}={setting!r}")
    axes = [axis % s.x.rank for axis in given.get("axes", range(s.x.rank))]
    by_sizes = (sizes := s.optional(3)) is not None and sizes.shape != [0]
    scales = None if by_sizes else s.input(2).constant
    for index, axis in enumerate(axes):
        n, m = s.x.shape[axis], s.y.shape[axis]
        scale = None if scales is None else float(scales[index])
        if by_sizes and isinstance(n, int) and isinstance(m, int):
            scale = m / n
        if scale == 1 or (by_sizes and n == m):
            continue
        size, dims = s.x.dims[axis], gradient.dims
        if given["mode"] != "nearest":
            gradient = _interpolate_back(s, gradient, axis, None if by_sizes else index)
        elif scale and scale.is_integer() and _repeats(s):
            blocks = gradient.reshape(with_size(dims, axis, size, int(scale)))
            gradient = blocks.sum([axis + 1], keepdims=False)
        else:
            ramp = along(s.op.arange(size).widened(), 1, 2)
            positions = _resize_rows(s, ramp, axis, None if by_sizes else index)
            positions = positions.reshape([dims[axis]]).cast(ir.DataType.INT64)
            gradient = put_back(gradient, positions, axis, size)
    return gradient


def _repeats(s: Step) -> bool:
    given = s.attributes
    return (given["coordinate_transformation_mode"], given["nearest_mode"]) in _REPEATING


def _resize_rows(s: Step, rows: Tensor, axis: int, scale_index: int | None) -> Tensor:
    """Resize each row of a matrix as the node resizes `axis`."""
    given = {name: setting for name, setting in s.attributes.items() if name != "axes"}
    dims: list[Dim] = [rows.dims[0], s.dy.dims[axis]]
    if scale_index is None:
        return s.op.declare(s.op.Resize(rows, None, None, dims, **given), dims)
    one = s.op.constant([1], ir.DataType.FLOAT)
    scales = s.op.Concat(one, s.op.Gather(s.input(2), [scale_index]), axis=0)
    return s.op.declare(s.op.Resize(rows, None, scales, **given), dims)


def _interpolate_back(s: Step, gradient: Tensor, axis: int, scale_index: int | None) -> Tensor:
    ramp = s.op.arange(s.x.dims[axis])
    identity = s.op.Equal(along(ramp, 0, 2), ramp).cast(ir.DataType.FLOAT)
    weights = _resize_rows(s, identity, axis, scale_index).transpose(1, 0).cast(gradient.dtype)
    perm = list(range(gradient.rank))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    return s.op.MatMul(gradient.transpose(*perm), weights).transpose(*perm)

"""Pools."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from ortact.autodiff.arrays import product, scatter_add
from ortact.autodiff.table import Step, rule
from ortact.autodiff.tensor import Tensor
from ortact.autodiff.windows import Window, convolve, spread, window


@rule("MaxPool")
def max_pool(s: Step) -> Tensor:
    return scatter_to_maxima(s.x, s.dy, s.attributes)


def scatter_to_maxima(x: Tensor, dy: Tensor, attributes: dict[str, Any]) -> Tensor:
    """Each window's first maximum takes its gradient."""
    _, indices = x.op.emit_many("MaxPool", 2, x, **attributes | {"storage_order": 0})
    count = product(dy.dims)
    flat = scatter_add(dy.reshape([count]), indices.reshape([count]), 0, [product(x.dims)])
    return flat.reshape(x.dims)


@rule("GlobalMaxPool")
def global_max_pool(s: Step) -> Tensor:
    batch, channels, *plane = s.x.dims
    rows = [batch, channels, product(plane)]
    first = s.op.ArgMax(s.x.reshape(rows), axis=2)
    return scatter_add(s.dy.reshape([batch, channels, 1]), first, 2, rows).reshape(s.x.dims)


@rule("AveragePool")
def average_pool(s: Step) -> Tensor:
    given, geometry = s.attributes, _pool_window(s)
    if not given["ceil_mode"] and all(amount == 0 for amount in geometry.pads):
        return _spread_evenly(s, s.dy / math.prod(given["kernel_shape"]), geometry)
    # Runtimes differ on the divisor of a window that overhangs, so let the pool itself tell.
    ones = s.op.full([1, 1, *geometry.large], 1, s.dy.widened().dtype)
    ends = [end + step - 1 for end, step in zip(geometry.after, geometry.strides, strict=True)]
    kernel = s.op.full([1, 1, *geometry.kernel], 1, ones.dtype)
    inside = convolve(ones, kernel, dataclasses.replace(geometry, after=ends))
    share = s.op.AveragePool(ones, **given) / s.op.Max(inside, 1)
    return _spread_evenly(s, s.dy * share.cast(s.dy.dtype), geometry)


@rule("LpPool")
def lp_pool(s: Step) -> Tensor:
    p = s.attributes["p"]
    shares = s.dy / s.op.Pow(s.op.Where(s.y > 0, s.y, 1), p - 1)
    return _spread_evenly(s, shares, _pool_window(s)) * _signed_power(s.x, p - 1)


@rule("GlobalLpPool")
def global_lp_pool(s: Step) -> Tensor:
    return s.dy * _signed_power(s.x / s.op.Where(s.y > 0, s.y, 1), s.attributes["p"] - 1)


def _signed_power(x: Tensor, exponent: int) -> Tensor:
    return x if exponent == 1 else x.op.Sign(x) * x.op.Pow(x.op.Abs(x), exponent)


def _pool_window(s: Step) -> Window:
    return window(s.attributes, s.x, s.dy, s.attributes["kernel_shape"])


def _spread_evenly(s: Step, shares: Tensor, geometry: Window) -> Tensor:
    """Add each element of `shares` to all of its window."""
    batch, channels, *_ = s.x.dims
    if isinstance(channels, int):
        ones = s.op.full([channels, 1, *geometry.kernel], 1, shares.dtype)
        return spread(shares, ones, dataclasses.replace(geometry, group=channels))
    planes = shares.reshape([batch * channels, 1, *geometry.small])
    ones = s.op.full([1, 1, *geometry.kernel], 1, shares.dtype)
    return spread(planes, ones, geometry).reshape(s.x.dims)

"""Pools."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

from ortact import nodes
from ortact.autodiff.arrays import pad, product, scatter_add
from ortact.autodiff.table import Step, rule
from ortact.autodiff.tensor import Dim, Tensor
from ortact.autodiff.windows import Window, convolve, spread, window
from ortact.errors import OrtactError
from ortact.operators import DOMAIN, OPERATORS


@rule("MaxPool")
def max_pool(s: Step) -> Tensor:
    """Each window's first maximum takes its gradient."""
    x, dy, geometry = s.x, s.dy, _pool_window(s)
    if (settings := _kernel_settings(geometry)) is None:
        indices = _first_maxima(x, s.attributes)
        count = product(dy.dims)
        flat = scatter_add(dy.reshape([count]), indices.reshape([count]), 0, [product(x.dims)])
        return flat.reshape(x.dims)
    if x.rank == 4:
        return s.op.ours("MaxPoolGrad", x, dy, **settings)
    x, dy = (s.op.Unsqueeze(line, [2]) for line in (x, dy))
    return s.op.Squeeze(s.op.ours("MaxPoolGrad", x, dy, **settings), [2])


def _first_maxima(x: Tensor, attributes: Mapping[str, Any]) -> Tensor:
    """Each window's index into the flattened x.

    Providers scan a window in different orders, and so break ties differently. Pooling one axis at
    a time, from the last, finds the first maximum on all of them.
    """
    rank, steps = x.rank - 2, []
    for axis in reversed(range(rank)):
        single = {**attributes, "storage_order": 0}
        for name, neutral in {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 0}.items():
            if name in single:
                single[name] = [
                    n if i % rank == axis else neutral for i, n in enumerate(single[name])
                ]
        x, indices = x.op.emit_many("MaxPool", 2, x, **single)
        steps.append(indices)
    return functools.reduce(_taken, steps)


def _taken(x: Tensor, flat_indices: Tensor) -> Tensor:
    return x.op.Gather(x.reshape([product(x.dims)]), flat_indices)


def _kernel_settings(w: Window) -> dict[str, Any] | None:
    """MaxPoolGrad's attributes, if it can do this pool. A line is an image of one row."""
    if len(w.kernel) > 2 or set(w.dilations) != {1}:
        return None
    given: dict[str, list[Dim]] = {
        "kernel": [1, *w.kernel],
        "stride": [1, *w.strides],
        "pad": [0, *w.before],
    }
    settings = {
        f"{name}_{side}": size
        for name, sizes in given.items()
        for side, size in zip("hw", sizes[-2:], strict=True)
    }
    try:
        return nodes.complete_attributes(OPERATORS["MaxPoolGrad"], settings)
    except OrtactError:  # too large a window, or padding that depends on a dynamic size
        return None


@rule("MaxPoolGrad", input=1, domain=DOMAIN)
def max_pool_gradient_upstream(s: Step) -> Tensor:
    """Read the upstream gradient at each window's first maximum."""
    given, x, u, windows = s.attributes, s.input(0), s.dy, s.x
    if channels_last := given["axis"] != 1:
        x, u, windows = (image.transpose(0, 3, 1, 2) for image in (x, u, windows))
    kernel, strides, before = (
        [given[f"{n}_h"], given[f"{n}_w"]] for n in ("kernel", "stride", "pad")
    )
    # Every window that starts inside the image, of which the node may use more or fewer.
    pads = [*before, kernel[0] - 1, kernel[1] - 1]
    picked = _taken(u, _first_maxima(x, {"kernel_shape": kernel, "strides": strides, "pads": pads}))
    more = [want - have for want, have in zip(windows.dims[2:], picked.dims[2:], strict=True)]
    picked = pad(picked, [0, 0], more)
    return picked.transpose(0, 2, 3, 1) if channels_last else picked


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

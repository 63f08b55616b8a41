"""Normalisations: scale · (x - mean) / sqrt(variance + epsilon) + bias, over various axes."""

from __future__ import annotations

from ortact.autodiff.arrays import along, sum_to, with_size
from ortact.autodiff.table import Step, rule
from ortact.autodiff.tensor import Tensor


def _mean(tensor: Tensor, axes: list[int]) -> Tensor:
    return tensor.op.ReduceMean(tensor, axes)


def _centred(s: Step, tensor: Tensor, axes: list[int]) -> Tensor:
    return tensor if s.node.op_type == "RMSNormalization" else tensor - _mean(tensor, axes)


def _standardized(s: Step, x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    """`x` with mean 0 and variance 1 over `axes`, and the deviation that it was divided by."""
    centred = _centred(s, x.widened(), axes)
    deviation = s.op.Sqrt(_mean(centred * centred, axes) + s.attributes["epsilon"])
    return centred / deviation, deviation


def _through_statistics(s: Step, x: Tensor, upstream: Tensor, axes: list[int]) -> Tensor:
    """The gradient of `x`, given that of its standardised form."""
    standard, deviation = _standardized(s, x, axes)
    centred = _centred(s, upstream, axes)
    return ((centred - standard * _mean(upstream * standard, axes)) / deviation).cast(x.dtype)


def _per_channel(s: Step, index: int) -> Tensor:
    return along(s.input(index).cast(s.dy.widened().dtype), 1, s.dy.rank)


def _channel_sum(s: Step, terms: Tensor) -> Tensor:
    return terms.sum([0, *range(2, terms.rank)], keepdims=False).cast(s.x.dtype)


@rule("LayerNormalization", "RMSNormalization", input=None)
def layer_normalization(s: Step) -> Tensor:
    x, dy = s.input(0), s.dy.widened()
    axes = list(range(s.attributes["axis"] % x.rank, x.rank))
    if s.index == 0:
        return _through_statistics(s, x, dy * s.input(1).cast(dy.dtype), axes)
    terms = dy * _standardized(s, x, axes)[0] if s.index == 1 else dy
    return sum_to(terms, s.x).cast(s.x.dtype)


@rule("InstanceNormalization", "GroupNormalization", input=None)
def channel_normalization(s: Step) -> Tensor:
    """Statistics of the data itself, with a scale and a bias for each channel."""
    x, dy = s.input(0), s.dy.widened()
    dims = x.dims
    if groups := s.attributes.get("num_groups"):
        x = x.reshape(with_size(dims, 1, groups, dims[1] // groups))
    across_batch = [0] if s.node.op_type == "BatchNormalization" else []
    axes = [*across_batch, *range(2, x.rank)]
    if s.index == 0:
        upstream = dy * _per_channel(s, 1)
        if groups:
            return _through_statistics(s, x, upstream.reshape(x.dims), axes).reshape(dims)
        return _through_statistics(s, x, upstream, axes)
    if s.index == 1:
        standard, _ = _standardized(s, x, axes)
        return _channel_sum(s, dy * (standard.reshape(dims) if groups else standard))
    return _channel_sum(s, dy)


@rule("BatchNormalization", input=None)
def batch_normalization(s: Step) -> Tensor | None:
    if s.attributes["training_mode"]:
        return channel_normalization(s) if s.index < 3 else None
    dy, scale, variance = s.dy.widened(), _per_channel(s, 1), _per_channel(s, 4)
    variance = variance + s.attributes["epsilon"]
    deviation = s.op.Sqrt(variance)
    if s.index == 0:
        return s.dy * (scale / deviation).cast(s.dy.dtype)
    standard = (s.input(0).widened() - _per_channel(s, 3)) / deviation
    slopes = {1: standard, 3: -scale / deviation, 4: standard * (-0.5 * scale / variance)}
    return _channel_sum(s, dy if s.index == 2 else dy * slopes[s.index])


@rule("LpNormalization")
def lp_normalization(s: Step) -> Tensor:
    axes = [s.attributes["axis"]]
    direction = s.op.Sign(s.x) if s.attributes["p"] == 1 else s.y
    norm = (s.x * direction).sum(axes)
    centred = s.dy - direction * (s.dy * s.y).sum(axes)
    return (centred / s.op.Where(norm > 0, norm, 1)).where(norm > 0)

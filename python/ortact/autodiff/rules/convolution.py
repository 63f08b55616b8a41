"""Conv and ConvTranspose."""

from __future__ import annotations

from ortact.autodiff.table import Step, rule
from ortact.autodiff.tensor import Tensor
from ortact.autodiff.windows import convolve, correlate, spread, window


@rule("Conv", input=None)
def convolution(s: Step) -> Tensor:
    x, weights = s.input(0), s.input(1)
    geometry = window(s.attributes, x, s.dy, weights.dims[2:])
    return spread(s.dy, weights, geometry) if s.index == 0 else correlate(x, s.dy, geometry)


@rule("ConvTranspose", input=None)
def transposed_convolution(s: Step) -> Tensor:
    x, weights = s.input(0), s.input(1)
    geometry = window(s.attributes, s.dy, x, weights.dims[2:])
    return convolve(s.dy, weights, geometry) if s.index == 0 else correlate(s.dy, x, geometry)


@rule("Conv", "ConvTranspose", input=2)
def bias(s: Step) -> Tensor:
    return s.dy.sum([0, *range(2, s.dy.rank)], keepdims=False)

"""The `ortact` domain. Fused operators need no rules: they are taken apart first."""

from __future__ import annotations

from typing import Any

from ortact.autodiff.arrays import crop, pad, with_size
from ortact.autodiff.table import Step, rule
from ortact.autodiff.tensor import Tensor
from ortact.errors import OrtactError
from ortact.operators import ACTIVATIONS, DOMAIN, OPERATORS

_ACTIVATIONS = [formula.__name__ for formula in ACTIVATIONS]
_ACTIVATION_GRADIENTS = [f"{name}Grad" for name in _ACTIVATIONS]
_HIGHEST_ORDER = 3


@rule(*_ACTIVATIONS, "Maxout", "LRN", domain=DOMAIN)
@rule("LRN")
def gradient_kernel(s: Step) -> Tensor:
    kernel = OPERATORS[f"{s.node.op_type}Grad"]
    return s.op.ours(kernel.name, s.y if kernel.inputs[0] == "Y" else s.x, s.dy, **s.attributes)


@rule(*_ACTIVATION_GRADIENTS, domain=DOMAIN)
def next_order(s: Step) -> Tensor:
    order = s.attributes["order"]
    if order == _HIGHEST_ORDER:
        raise OrtactError(f"activations have derivatives up to order {_HIGHEST_ORDER}")
    attributes = s.attributes | {"order": order + 1}
    return s.op.ours(s.node.op_type, s.x, s.dy * s.input(1), **attributes)


@rule(*_ACTIVATION_GRADIENTS, input=1, domain=DOMAIN)
def same_order(s: Step) -> Tensor:
    return s.op.ours(s.node.op_type, s.input(0), s.dy, **s.attributes)


@rule("ReluGrad", "Relu6Grad", "LeakyReluGrad", "HardShrinkGrad", domain=DOMAIN)
@rule("MaxoutGrad", "MaxPoolGrad", domain=DOMAIN)
def piecewise_constant_slope(s: Step) -> None:
    return None


@rule("MaxoutGrad", input=1, domain=DOMAIN)
def maxout_gradient_upstream(s: Step) -> Tensor:
    """Read the upstream gradient at each group's winner."""
    x, given = s.input(0), s.attributes
    winners = s.op.ours("MaxoutGrad", x, s.op.full_like(s.x, 1), **given)
    axis, groups = given["axis"] % x.rank, given["groups"]
    outputs = s.x.dims[axis]
    split = (groups, outputs) if given["strided"] else (outputs, groups)
    grouped = s.dy.where(winners > 0).reshape(with_size(x.dims, axis, *split))
    return grouped.sum([axis if given["strided"] else axis + 1], keepdims=False)


@rule("LRNGrad", input=None, domain=DOMAIN)
def lrn_gradient(s: Step) -> Tensor:
    """LRNGrad(x, g) is Jᵀg, so with the upstream u this differentiates the sum of g·Ju.

    With W the window's sum and c = 2·alpha/size: Ju = m^-beta·(u - beta·x·r), r = c·W(x·u)/m.
    """
    given = s.attributes
    x, g, u = s.input(0).widened(), s.input(1).widened(), s.dy.widened()
    beta, c = given["beta"], 2 * given["alpha"] / given["size"]
    m = given["bias"] + c / 2 * _window_sum(x * x, given)
    scale, r = s.op.Pow(m, -beta), c * _window_sum(x * u, given) / m
    if s.index == 1:
        return (scale * (u - beta * x * r)).cast(s.x.dtype)
    weight = g * scale / m
    through_m = x * _window_sum(weight * (u - (beta + 1) * x * r), given, mirrored=True)
    through_r = u * _window_sum(weight * x, given, mirrored=True)
    return (-beta * (g * scale * r + c * (through_m + through_r))).cast(s.x.dtype)


def _window_sum(tensor: Tensor, given: dict[str, Any], mirrored: bool = False) -> Tensor:
    axis, size = given["axis"] % tensor.rank, given["size"]
    before = size - 1 - given["before"] if mirrored else given["before"]
    after = size - 1 - before
    if isinstance(channels := tensor.shape[axis], int):  # a longer window only adds zeros
        before, after = min(before, channels), min(after, channels)
    rest = [0] * (tensor.rank - axis - 1)
    padded = pad(tensor, [before, *rest], [after, *rest])
    shifts = range(before + after + 1)
    return tensor.op.Sum(*(crop(padded, [shift, *rest], tensor.dims[axis:]) for shift in shifts))

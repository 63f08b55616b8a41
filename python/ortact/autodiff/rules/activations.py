"""The standard activations. Those that we have a gradient kernel for use it."""

from __future__ import annotations

import math

from ortact.autodiff.arrays import sum_to
from ortact.autodiff.table import Step, rule
from ortact.autodiff.tensor import Tensor


@rule("Relu", "Sigmoid", "Tanh")
def from_output(s: Step) -> Tensor:
    return s.op.ours(f"{s.node.op_type}Grad", s.y, s.dy)


@rule("Mish", "Softplus")
def without_threshold(s: Step) -> Tensor:
    return s.op.ours(f"{s.node.op_type}Grad", s.x, s.dy, threshold=math.inf)


@rule("LeakyRelu")
def leaky_relu(s: Step) -> Tensor:
    alpha = s.attributes["alpha"]
    # The output tells the sign as well, and reading it lets the runtime fuse the node into a Conv.
    return s.op.ours("LeakyReluGrad", s.y if alpha >= 0 else s.x, s.dy, alpha=alpha)


@rule("PRelu")
def parametric_relu(s: Step) -> Tensor:
    return s.op.Where(s.x > 0, s.dy, s.dy * s.input(1))


@rule("PRelu", input=1)
def parametric_relu_slope(s: Step) -> Tensor:
    return sum_to((s.dy * s.input(0)).where(s.input(0) <= 0), s.x)


@rule("ThresholdedRelu")
def thresholded_relu(s: Step) -> Tensor:
    return s.dy.where(s.x > s.attributes["alpha"])


@rule("Shrink")
def shrink(s: Step) -> Tensor:
    return s.dy.where(s.op.Abs(s.x) > s.attributes["lambd"])


@rule("Elu", "Selu", "Celu")
def exponential_unit(s: Step) -> Tensor:
    alpha, gamma = s.attributes["alpha"], s.attributes.get("gamma", 1.0)
    negative = s.x.where(s.x <= 0)  # an overflow in the unused branch would spoil the next order
    below = s.op.Exp(negative / alpha) if s.node.op_type == "Celu" else alpha * s.op.Exp(negative)
    return s.dy * (gamma * s.op.Where(s.x > 0, 1, below))


@rule("HardSigmoid")
def hard_sigmoid(s: Step) -> Tensor:
    return (s.dy * s.attributes["alpha"]).where((s.y > 0) & (s.y < 1))


@rule("HardSwish")
def hard_swish(s: Step) -> Tensor:
    return (s.dy * s.op.Where(s.x < 3, s.x / 3 + 0.5, 1)).where(s.x > -3)


@rule("Softsign")
def softsign(s: Step) -> Tensor:
    denominator = 1 + s.op.Abs(s.x)
    return s.dy / denominator / denominator


@rule("Swish")
def swish(s: Step) -> Tensor:
    alpha = s.attributes["alpha"]
    return s.dy * _gated_slope(s.x, alpha * s.x, alpha)


@rule("Gelu")
def gelu(s: Step) -> Tensor:
    x = s.x.widened()
    if s.attributes["approximate"] == "tanh":  # (1 + tanh z) / 2 is the sigmoid of 2z
        scale, cubic = 2 * math.sqrt(2 / math.pi), 0.044715 * x * x
        slope = _gated_slope(x, scale * x * (1 + cubic), scale * (1 + 3 * cubic))
    else:
        density = s.op.Exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
        slope = 0.5 * (1 + s.op.Erf(x / math.sqrt(2))) + x * density
    return s.dy * slope.cast(s.dy.dtype)


def _gated_slope(x: Tensor, z: Tensor, z_slope: Tensor | float) -> Tensor:
    """The slope of x·sigmoid(z), where z is a function of x."""
    gate = x.op.ours("Sigmoid", z)
    return gate + x.op.ours("SigmoidGrad", gate, x * z_slope)


@rule("Softmax")
def softmax(s: Step) -> Tensor:
    return s.y * (s.dy - (s.dy * s.y).sum([s.attributes["axis"]]))


@rule("LogSoftmax")
def log_softmax(s: Step) -> Tensor:
    return s.dy - s.op.Exp(s.y) * s.dy.sum([s.attributes["axis"]])

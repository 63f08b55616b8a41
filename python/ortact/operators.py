"""The operator table: the names, inputs, attributes and defaults of the `ortact` domain.

The build generates the C++ registration from this table, so it needs only the standard library.
An activation's entry also holds its formulas, which become the portable function bodies.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

if TYPE_CHECKING:
    from ortact.portable.tensor import Tensor

    Slopes = tuple[Tensor | float, Tensor | float, Tensor | float]

DOMAIN = "ortact"
VERSION = 1
ELEMENT_TYPES = ("float32", "float64", "float16", "bfloat16")


@dataclass(frozen=True)
class Attribute:
    """One attribute. Without a default it is required, unless it is `derived` from others."""

    name: str
    type: type[int] | type[float]
    default: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    nonzero: bool = False
    finite: bool = False
    derived: bool = False


def limited(default: Any = dataclasses.MISSING, **limits: Any) -> Any:
    """A field whose values are restricted; `limits` are those of `Attribute`."""
    return dataclasses.field(default=default, metadata=limits)


@dataclass(frozen=True, kw_only=True)
class Formula:
    """A function whose fields are its attributes. Its operators all derive from it."""

    @classmethod
    def attributes(cls) -> tuple[Attribute, ...]:
        return tuple(
            Attribute(
                field.name,
                float if field.type == "float" else int,
                None if field.default is dataclasses.MISSING else field.default,
                **field.metadata,
            )
            for field in dataclasses.fields(cls)
        )


@dataclass(frozen=True, kw_only=True)
class Activation(Formula):
    """An elementwise function. Its C++ twin is `custom_ops/math/<lower-case name>.h`.

    The methods are traced, with the attributes as symbolic scalars: branch with `where`, not `if`.
    """

    gradient_reads: ClassVar[Literal["X", "Y"]] = "X"

    def value(self, x: Tensor, /) -> Tensor:
        raise NotImplementedError

    def slopes(self, read: Tensor, /) -> Slopes:
        """The slope h as a function of what the gradient reads, then h′ and h″."""
        raise NotImplementedError


def _sigmoids(x: Tensor) -> tuple[Tensor, Tensor]:
    """σ(x) and 1 - σ(x), each accurate in its tail."""
    e = (-abs(x)).exp()
    small, large = e / (1 + e), 1 / (1 + e)
    return (x < 0).where(small, large), (x < 0).where(large, small)


def _softplus(x: Tensor) -> Tensor:
    return (x > 0).where(x, 0) + (-abs(x)).exp().log1p()


def _softplus_slopes(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    g, rest = _sigmoids(x)
    return g, g * rest, g * rest * (x * -0.5).tanh()


def _damped(growing: Tensor, vanishing: Tensor) -> Tensor:
    """The product, where ∞·0 is its limit 0."""
    return (abs(vanishing) > 0).where(growing * vanishing, vanishing)


@dataclass(frozen=True, kw_only=True)
class Mish(Activation):
    """x·tanh(s), where s is x above `threshold` and softplus(x) elsewhere."""

    threshold: float = 20.0

    def _inner(self, x: Tensor) -> Tensor:
        return (x > self.threshold).where(x, _softplus(x))

    def value(self, x: Tensor) -> Tensor:
        return _damped(x, self._inner(x).tanh())

    def slopes(self, x: Tensor) -> Slopes:
        linear, s = x > self.threshold, self._inner(x)
        g, rest = _sigmoids(x)
        g, rest = linear.where(1, g), linear.where(0, rest)  # s′ and 1 - s′
        t, q = s.tanh(), (abs(s) * -2).exp()
        p = 4 * q / ((1 + q) * (1 + q)) * g  # t′ = (1 - t²)·s′
        w = rest - 2 * t * g  # p′ / p
        dw = -g * (rest * (1 + 2 * t) + 2 * p)
        return t + _damped(x, p), _damped(2 + x * w, p), _damped(3 * w + x * (w * w + dw), p)


@dataclass(frozen=True, kw_only=True)
class SoftRelu(Activation):
    """softplus(clip(x, -threshold, threshold))."""

    threshold: float = limited(40.0, minimum=0)

    def value(self, x: Tensor) -> Tensor:
        return _softplus(x.clip(-self.threshold, self.threshold))

    def slopes(self, x: Tensor) -> Slopes:
        inside = abs(x) < self.threshold
        first, second, third = _softplus_slopes(x)
        return inside.where(first, 0), inside.where(second, 0), inside.where(third, 0)


@dataclass(frozen=True, kw_only=True)
class Softplus(Activation):
    """x where beta·x exceeds `threshold`, else ln(1 + exp(beta·x)) / beta."""

    beta: float = limited(1.0, nonzero=True, finite=True)
    threshold: float = 20.0

    def value(self, x: Tensor) -> Tensor:
        z = x * self.beta
        smooth = (z > 0).where(x, 0) + (-abs(z)).exp().log1p() / self.beta  # z may overflow
        return (z > self.threshold).where(x, smooth)

    def slopes(self, x: Tensor) -> Slopes:
        z = x * self.beta
        linear = z > self.threshold
        first, second, third = _softplus_slopes(z)
        return (
            linear.where(1, first),
            linear.where(0, second * self.beta),
            linear.where(0, third * self.beta * self.beta),
        )


@dataclass(frozen=True, kw_only=True)
class LeakyRelu(Activation):
    """x where it is positive, else alpha·x."""

    alpha: float = 0.01

    def value(self, x: Tensor) -> Tensor:
        return (x > 0).where(x, x * self.alpha)

    def slopes(self, x: Tensor) -> Slopes:
        return (x > 0).where(1, self.alpha), 0, 0


@dataclass(frozen=True, kw_only=True)
class HardShrink(Activation):
    """x where |x| exceeds `threshold`, else 0."""

    threshold: float = 0.5

    def value(self, x: Tensor) -> Tensor:
        return ((abs(x) > self.threshold) | x.is_nan()).where(x, 0)

    def slopes(self, x: Tensor) -> Slopes:
        return (abs(x) > self.threshold).where(1, 0), 0, 0


@dataclass(frozen=True, kw_only=True)
class Relu(Activation):
    """max(x, 0)."""

    gradient_reads = "Y"

    def value(self, x: Tensor) -> Tensor:
        return (x < 0).where(0, x)

    def slopes(self, y: Tensor) -> Slopes:
        return (y > 0).where(1, 0), 0, 0


@dataclass(frozen=True, kw_only=True)
class Relu6(Activation):
    """clip(x, 0, 6)."""

    gradient_reads = "Y"

    def value(self, x: Tensor) -> Tensor:
        return x.clip(0, 6)

    def slopes(self, y: Tensor) -> Slopes:
        return ((y > 0) & (y < 6)).where(1, 0), 0, 0


@dataclass(frozen=True, kw_only=True)
class Sigmoid(Activation):
    """1 / (1 + exp(-x))."""

    gradient_reads = "Y"

    def value(self, x: Tensor) -> Tensor:
        return _sigmoids(x)[0]

    def slopes(self, y: Tensor) -> Slopes:
        return y * (1 - y), 1 - 2 * y, -2


@dataclass(frozen=True, kw_only=True)
class Tanh(Activation):
    """tanh(x)."""

    gradient_reads = "Y"

    def value(self, x: Tensor) -> Tensor:
        return x.tanh()

    def slopes(self, y: Tensor) -> Slopes:
        return (1 - y) * (1 + y), -2 * y, -2


@dataclass(frozen=True, kw_only=True)
class Maxout(Formula):
    """The maximum of each `groups` channels: neighbours, or with `strided` C/groups apart."""

    groups: int = limited(minimum=1, maximum=2**24)
    axis: int = 1
    strided: int = limited(0, minimum=0, maximum=1)


@dataclass(frozen=True, kw_only=True)
class LRN(Formula):
    """x·(bias + alpha/size·Σx²)^-beta, summed over `size` channels from `before` channels back."""

    size: int = limited(minimum=1)
    alpha: float = limited(1e-4, finite=True)
    beta: float = limited(0.75, finite=True)
    bias: float = limited(1.0, finite=True)
    axis: int = 1
    before: int | None = limited(None, minimum=0, derived=True)  # (size - 1) // 2


@dataclass(frozen=True, kw_only=True)
class MaxPool(Formula):
    """The maximum of each window of an image. The standard operator does the forward pass."""

    kernel_h: int = limited(minimum=1, maximum=32)
    kernel_w: int = limited(minimum=1, maximum=32)
    stride_h: int = limited(1, minimum=1, maximum=32)
    stride_w: int = limited(1, minimum=1, maximum=32)
    pad_h: int = limited(
        0, minimum=0, maximum=31
    )  # before the first row; dY's shape tells the rest
    pad_w: int = limited(0, minimum=0, maximum=31)
    axis: int = 1


Step = Literal["bias", "relu", "add_before", "add_after", "pool"]


@dataclass(frozen=True)
class Operator:
    """A formula, its gradient, or the formula with `fused` neighbours.

    The fused steps run in this order, with one rounding at the end: `bias` adds the vector B along
    `axis`, `add_before` adds R, `relu` clips at 0, then comes the formula, and `add_after` adds R.
    `pool` takes the maximum of each `size` × `size` pixels, and drops the pixels left over.
    """

    name: str
    formula: type[Formula]
    inputs: tuple[str, ...]
    attributes: tuple[Attribute, ...]
    is_gradient: bool = False
    fused: tuple[Step, ...] = ()

    @property
    def output(self) -> str:
        return "dX" if self.is_gradient else "Y"


def _bias_gradient(formula: type[Formula], attributes: tuple[Attribute, ...]) -> Operator:
    """The first gradient at X + B, which lets a backward pass leave the bias out of its Conv."""
    name = f"Bias{formula.__name__}Grad"
    return Operator(name, formula, ("X", "B", "dY"), attributes, True, ("bias",))


def _activation_operators(formula: type[Activation]) -> Iterator[Operator]:
    name, own = formula.__name__, formula.attributes()
    with_order = (*own, Attribute("order", int, 1, minimum=1, maximum=3))
    with_axis = (*own, Attribute("axis", int, 1))
    yield Operator(name, formula, ("X",), own)
    yield Operator(f"{name}Grad", formula, (formula.gradient_reads, "dY"), with_order, True)
    yield Operator(f"{name}Add", formula, ("X", "R"), own, fused=("add_after",))
    yield Operator(f"Bias{name}", formula, ("X", "B"), with_axis, fused=("bias",))
    inputs = ("X", "B", "R")
    yield Operator(f"Bias{name}Add", formula, inputs, with_axis, fused=("bias", "add_after"))
    yield Operator(f"BiasAdd{name}", formula, inputs, with_axis, fused=("bias", "add_before"))
    if formula.gradient_reads == "X":
        yield _bias_gradient(formula, with_axis)


def _channel_operators(formula: type[Formula], *fused: Step) -> Iterator[Operator]:
    name, own = formula.__name__, formula.attributes()
    yield Operator(name, formula, ("X",), own)
    yield Operator(f"{name}Grad", formula, ("X", "dY"), own, True)
    yield Operator("".join(map(str.title, fused)) + name, formula, ("X", "B"), own, fused=fused)


_POOLED_MAXOUT = (*Maxout.attributes(), Attribute("size", int, minimum=1))

ACTIVATIONS: tuple[type[Activation], ...] = tuple(Activation.__subclasses__())

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for family in (
        *map(_activation_operators, ACTIVATIONS),
        _channel_operators(Maxout, "bias"),
        [_bias_gradient(Maxout, Maxout.attributes())],
        [Operator("BiasMaxoutPool", Maxout, ("X", "B"), _POOLED_MAXOUT, fused=("bias", "pool"))],
        _channel_operators(LRN, "bias", "relu"),
        [Operator("MaxPoolGrad", MaxPool, ("X", "dY"), MaxPool.attributes(), True)],
    )
    for operator in family
}

"""The operator table: the names, inputs, attributes and defaults of the `ortact` domain.

The build generates the C++ registration from this table, so it needs only the standard library.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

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
    """An elementwise function. Its C++ twin is `custom_ops/math/<lower-case name>.h`."""

    gradient_reads: ClassVar[Literal["X", "Y"]] = "X"


@dataclass(frozen=True, kw_only=True)
class Mish(Activation):
    """x·tanh(s), where s is x above `threshold` and softplus(x) elsewhere."""

    threshold: float = 20.0


@dataclass(frozen=True, kw_only=True)
class SoftRelu(Activation):
    """softplus(clip(x, -threshold, threshold))."""

    threshold: float = limited(40.0, minimum=0)


@dataclass(frozen=True, kw_only=True)
class Softplus(Activation):
    """x where beta·x exceeds `threshold`, else ln(1 + exp(beta·x)) / beta."""

    beta: float = limited(1.0, nonzero=True, finite=True)
    threshold: float = 20.0


@dataclass(frozen=True, kw_only=True)
class LeakyRelu(Activation):
    """x where it is positive, else alpha·x."""

    alpha: float = 0.01


@dataclass(frozen=True, kw_only=True)
class HardShrink(Activation):
    """x where |x| exceeds `threshold`, else 0."""

    threshold: float = 0.5


@dataclass(frozen=True, kw_only=True)
class Relu(Activation):
    """max(x, 0)."""

    gradient_reads = "Y"


@dataclass(frozen=True, kw_only=True)
class Relu6(Activation):
    """clip(x, 0, 6)."""

    gradient_reads = "Y"


@dataclass(frozen=True, kw_only=True)
class Sigmoid(Activation):
    """1 / (1 + exp(-x))."""

    gradient_reads = "Y"


@dataclass(frozen=True, kw_only=True)
class Tanh(Activation):
    """tanh(x)."""

    gradient_reads = "Y"


@dataclass(frozen=True, kw_only=True)
class Maxout(Formula):
    """The maximum of each `groups` channels: neighbours, or with `strided` C/groups apart."""

    groups: int = limited(minimum=1)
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


Step = Literal["bias", "relu", "add_before", "add_after"]


@dataclass(frozen=True)
class Operator:
    """A formula, its gradient, or the formula with `fused` neighbours.

    The fused steps run in this order, with one rounding at the end: `bias` adds the vector B along
    `axis`, `add_before` adds R, `relu` clips at 0, then comes the formula, and `add_after` adds R.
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


def _channel_operators(formula: type[Formula], *fused: Step) -> Iterator[Operator]:
    name, own = formula.__name__, formula.attributes()
    yield Operator(name, formula, ("X",), own)
    yield Operator(f"{name}Grad", formula, ("X", "dY"), own, True)
    yield Operator("".join(map(str.title, fused)) + name, formula, ("X", "B"), own, fused=fused)


ACTIVATIONS: tuple[type[Activation], ...] = tuple(Activation.__subclasses__())

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for family in (
        *map(_activation_operators, ACTIVATIONS),
        _channel_operators(Maxout, "bias"),
        _channel_operators(LRN, "bias", "relu"),
    )
    for operator in family
}

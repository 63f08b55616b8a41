"""Dynamic dimensions in a canonical form, so that equal ones compare equal."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

_symbols = itertools.count()


class _Factor(NamedTuple):
    """(scale·symbol + offset) // divisor, which convolutions and pools map to another such."""

    symbol: int
    scale: int = 1
    offset: int = 0
    divisor: int = 1


@dataclass(frozen=True)
class Size:
    """A product of unknowns. Arithmetic that leaves this form gives a new unknown."""

    coefficient: int
    factors: tuple[_Factor, ...]

    def __mul__(self, other: Dim) -> Dim:
        other = _as_size(other)
        return _product(self.coefficient * other.coefficient, self.factors + other.factors)

    def __add__(self, other: Dim) -> Dim:
        if other == 0:
            return self
        if isinstance(other, Size):
            alike = other.factors == self.factors
            return _product(self.coefficient + other.coefficient, self.factors) if alike else new()
        factor = self._as_factor()
        return _reduced(*factor[:2], factor[2] + other * factor[3], factor[3]) if factor else new()

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __floordiv__(self, other: Dim) -> Dim:
        divisor = _as_size(other)
        if min(self.coefficient, divisor.coefficient) <= 0:
            return new()
        mine, theirs = Counter(self.factors), Counter(divisor.factors)
        if theirs <= mine and self.coefficient % divisor.coefficient == 0:
            return _product(
                self.coefficient // divisor.coefficient, tuple((mine - theirs).elements())
            )
        factor = self._as_factor()
        if factor and isinstance(other, int):
            return _reduced(*factor[:3], factor.divisor * other)
        return new()

    def __rsub__(self, other: int) -> Dim:
        return new()

    def __rfloordiv__(self, other: int) -> Dim:
        return new()

    __radd__, __rmul__ = __add__, __mul__

    def _as_factor(self) -> _Factor | None:
        (symbol, scale, offset, divisor), *others = self.factors
        if others or self.coefficient < 1 or (self.coefficient > 1 and divisor > 1):
            return None
        return _Factor(symbol, scale * self.coefficient, offset * self.coefficient, divisor)


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def new() -> Size:
    """A size that equals no other."""
    return Size(1, (_Factor(next(_symbols)),))


def count(shape: Shape) -> Dim:
    return math.prod(shape)  # type: ignore[arg-type]


def is_static(shape: Shape | None) -> bool:
    return shape is not None and all(isinstance(dim, int) for dim in shape)


def _as_size(dim: Dim) -> Size:
    return dim if isinstance(dim, Size) else Size(dim, ())


def _product(coefficient: int, factors: tuple[_Factor, ...]) -> Dim:
    if len(factors) > 16:  # repeated squaring must not exhaust the memory
        return new()
    return Size(coefficient, tuple(sorted(factors))) if coefficient and factors else coefficient


def _reduced(symbol: int, scale: int, offset: int, divisor: int) -> Size:
    common = math.gcd(scale, divisor)
    scale, offset, divisor = scale // common, offset // common, divisor // common
    common = math.gcd(scale, offset) if divisor == 1 else 1
    return Size(common, (_Factor(symbol, scale // common, offset // common, divisor),))

"""The rules for the elementwise operators. Each reads one term, and matches, refuses or passes."""

from __future__ import annotations

import math
from typing import NamedTuple

import onnx_ir as ir

from ortact import operators
from ortact.operators import HardShrink, Mish, Softplus, SoftRelu
from ortact.rewrite.terms import (
    MAX_STEPS,
    QUANTIZERS,
    Match,
    Refusal,
    Term,
    affine,
    affine_readings,
    close,
    multiple_of,
)

# From here on tanh(x) and tanh(softplus(x)) are both 1 in float32.
_SATURATED = 9.0


def mish(term: Term) -> Match | None:
    if x := term.arg("Mish"):
        return Match(Mish, x, {})
    refusal = None
    for x, gate in term.pairs("Mul"):
        gate, quantised = _dequantized(gate)
        inner = gate.arg("Tanh", "ortact.Tanh")
        if inner is None or (found := _softplus(_dequantized(inner)[0])) is None:
            continue
        threshold = found.attributes["threshold"]
        if quantised or inner.op in QUANTIZERS:
            refusal = "it is quantised between its steps"
        elif not _same(found.x, x):
            refusal = "the Softplus reads another tensor than the one that it multiplies"
        elif found.attributes["beta"] != 1:
            refusal = f"the Softplus has beta {found.attributes['beta']:g}"
        elif threshold < _SATURATED:
            refusal = f"the Softplus's threshold of {threshold:g} changes the values"
        else:
            return Match(Mish, x, {"threshold": min(threshold, Mish.threshold)})
    if refusal:
        raise Refusal(Mish, refusal)
    return None


def softplus(term: Term) -> Match | None:
    """Softplus, or SoftRelu if its input is clipped evenly."""
    if (found := _softplus(term)) is None or term.op == "ortact.Softplus":
        return None
    x, low, high = _clip(found.x)
    threshold = found.attributes["threshold"]
    plain = found.attributes["beta"] == 1 and (threshold >= high or _is_smooth(threshold, term))
    if plain and 0 <= high == -low < math.inf:
        return Match(SoftRelu, x, {"threshold": high})
    return found


def hard_shrink(term: Term) -> Match | None:
    if x := term.arg("Shrink"):
        if term.attribute("bias", 0) != 0:
            raise Refusal(HardShrink, "the Shrink has a bias, so it is a soft one")
        return Match(HardShrink, x, {"threshold": term.attribute("lambd", 0.5)})
    if (choice := _choice(term)) is None:
        return None
    condition, kept, other = choice
    for negated, x, zero in ((False, kept, other), (True, other, kept)):
        if x is None or not _is_zero(zero, x) or not (bounds := _bounds(condition, negated)):
            continue
        sides: dict[float, float] = {}
        for bound in bounds:
            if bound.strict and bound.term.arg("Abs") == x and bound.sign > 0:
                sides |= {1: bound.limit, -1: bound.limit}
            elif bound.strict and bound.term == x:
                sides[bound.sign] = bound.limit
            elif x in (bound.term, bound.term.arg("Abs")) and len(bounds) + (bound.term != x) > 1:
                raise Refusal(HardShrink, "it keeps the values at or inside the threshold")
            else:
                return None
        if len(sides) == 2 and len(bounds) == 1 + (bounds[0].term == x == bounds[-1].term):
            if sides[1] != sides[-1]:
                raise Refusal(HardShrink, "its two thresholds differ")
            return Match(HardShrink, x, {"threshold": sides[1]})
    return None


def cheap_activation(term: Term) -> Match | None:
    """The activations that the runtime runs well itself. They pay only together with a bias."""
    if x := term.arg("Relu", "Sigmoid", "Tanh"):
        return Match(getattr(operators, term.op), x, {})
    if x := term.arg("LeakyRelu"):
        return Match(operators.LeakyRelu, x, {"alpha": term.attribute("alpha", 0.01)})
    x, low, high = _clip(term)
    return Match(operators.Relu6, x, {}) if (low, high) == (0, 6) else None


def _same(first: Term, second: Term) -> bool:
    """Equal but for factors of 1, which exporters leave in when they do not optimise."""
    return 1 in (multiple_of(first, second), multiple_of(second, first))


def _dequantized(term: Term) -> tuple[Term, bool]:
    inner = (quantized := term.arg("DequantizeLinear")) and quantized.arg("QuantizeLinear")
    return (inner, True) if inner else (term, False)


def _softplus(term: Term, switched: bool = False) -> Match | None:
    """ln(1 + exp(beta·x)) / beta, which may switch to x above a threshold."""
    if x := term.arg("ortact.Softplus"):
        return Match(Softplus, x, {name: term.attribute(name) for name in ("beta", "threshold")})
    if choice := _choice(term):
        condition, first, second = choice
        return None if switched or not second else _switched_softplus(condition, first, second)
    for outer, scale, shift in affine_readings(term):
        if shift or (found := _log1p_exp(outer)) is None:
            continue
        argument, sign, inner_sign = found
        for x, beta, offset in affine_readings(argument):
            if not offset and close(scale * sign * beta * inner_sign, 1, term.dtype):
                return Match(Softplus, x, {"beta": beta * inner_sign, "threshold": math.inf})
    return None


def _switched_softplus(condition: Term, first: Term, second: Term) -> Match | None:
    for negated, x, smooth in ((False, first, second), (True, second, first)):
        found, bounds = _softplus(smooth, switched=True), _bounds(condition, negated)
        if found is None or len(bounds) != 1 or found.attributes["threshold"] < math.inf:
            continue
        (bound,), beta = bounds, found.attributes["beta"]
        if not _same(found.x, x) or not (scale := multiple_of(bound.term, x)):
            continue
        if (ratio := beta / (scale * bound.sign)) > 0:
            threshold = bound.limit * ratio
            if not bound.strict and not _is_smooth(threshold, x):
                raise Refusal(Softplus, "it switches at its threshold, not above it")
            return Match(Softplus, x, {"beta": beta, "threshold": threshold})
    return None


def _is_smooth(threshold: float, x: Term) -> bool:
    """Whether softplus(x) rounds to x from `threshold` on. They differ by about exp(-x)."""
    return threshold > 0 and close(threshold + math.exp(-threshold), threshold, x.dtype)


def _log1p_exp(term: Term) -> tuple[Term, float, float] | None:
    """(z, a, b) for which `term` is a·ln(1 + exp(b·z))."""
    if z := term.arg("Softplus"):
        return z, 1, 1
    if inner := term.arg("Log"):
        if z := inner.arg("Sigmoid"):
            return z, -1, -1
        exponential, scale, shift = affine(inner)
        if (z := exponential.arg("Exp")) and scale == shift == 1:
            return z, 1, 1
    for ramp, tail in term.pairs("Add"):  # max(z, 0) + ln(1 + exp(-|z|))
        z, low, high = _clip(ramp)
        if (low, high) == (0, math.inf) and tail.op != "Add" and (found := _log1p_exp(tail)):
            magnitude, scale, shift = affine(found[0])
            if magnitude.arg("Abs") == z and (found[1], scale * found[2], shift) == (1, -1, 0):
                return z, 1, 1
    return None


def _clip(term: Term) -> tuple[Term, float, float]:
    """`term` as clip(x, low, high), from any nest of Clip, Min, Max and Relu."""
    low, high = -math.inf, math.inf
    for _ in range(MAX_STEPS):
        step = _clip_step(term)
        if step is None or not max(low, step[1]) <= min(high, step[2]):
            break
        term, low, high = step[0], max(low, step[1]), min(high, step[2])
        if math.isfinite(low) and math.isfinite(high):
            break
    return term, low, high


def _clip_step(term: Term) -> tuple[Term, float, float] | None:
    if x := term.arg("Relu"):
        return x, 0, math.inf
    if (x := term.arg("Clip")) and term.node is not None:
        low = term.facts.parameter(term.node, "min", 1, [-math.inf])
        high = term.facts.parameter(term.node, "max", 2, [math.inf])
        return (x, float(low[0]), float(high[0])) if low and high and low <= high else None
    for x, limit in term.pairs("Min", "Max"):
        if (number := limit.number) is not None:
            return (x, number, math.inf) if term.op == "Max" else (x, -math.inf, number)
    return None


def _choice(term: Term) -> tuple[Term, Term, Term | None] | None:
    """A condition, the term where it holds, and the term elsewhere, which is None for 0."""
    if args := term.args("Where"):
        return args[0], args[1], args[2]
    for first, second in term.pairs("Add"):  # TensorFlow selects by adding two masked terms
        if (one := _masked(first)) and (other := _masked(second)) and other[0].arg("Not") == one[0]:
            return one[0], one[1], other[1]
    return (*masked, None) if (masked := _masked(term)) else None


def _masked(term: Term) -> tuple[Term, Term] | None:
    for mask, kept in term.pairs("Mul"):
        if (condition := mask.arg("Cast")) and condition.value.dtype == ir.DataType.BOOL:
            return condition, kept
    return None


def _is_zero(term: Term | None, x: Term) -> bool:
    if term is None:
        return True
    # Exporters store zeros_like(x) whole, or compute it as x·0.
    if (array := term.facts.constant(term.identity[0], limit=2**26)) is not None:
        return not array.any()
    return term.number == 0 or any(a == x and b.number == 0 for a, b in term.pairs("Mul"))


class _Bound(NamedTuple):
    """sign·term > limit, or ≥ unless `strict`."""

    term: Term
    sign: float
    limit: float
    strict: bool


def _bounds(condition: Term, negated: bool, depth: int = 4) -> list[_Bound]:
    """The condition, or its opposite, as "any of these bounds". Empty if it is no such thing."""
    if depth and (inner := condition.arg("Not")):
        return _bounds(inner, not negated, depth - 1)
    for order, equal in condition.pairs("Or"):  # how opsets before 12 spell ≤ and ≥
        if set(order.args("Less", "Greater")) == set(equal.args("Equal")) != set():
            return [b._replace(strict=negated) for b in _bounds(order, negated, 0)]
    if depth and (args := condition.args("And" if negated else "Or")):
        parts = [_bounds(part, negated, depth - 1) for part in args]
        return [bound for part in parts for bound in part] if all(parts) else []
    comparisons = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    for swapped, (term, limit) in enumerate(condition.pairs(*comparisons)):
        if (number := limit.number) is not None:
            sign = -1 if condition.op.startswith("Less") ^ bool(swapped) ^ negated else 1
            return [_Bound(term, sign, sign * number, condition.op.endswith("Equal") == negated)]
    return []

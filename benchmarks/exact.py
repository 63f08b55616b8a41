"""The operators by their definitions, in extended precision, and errors in ulp against them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ortact.operators import OPERATORS

Array = NDArray[np.floating[Any]]


class Exact(NamedTuple):
    """A result, and the size of the largest term that went into it."""

    value: Array
    largest_term: Array


def widen(tensor: torch.Tensor) -> Array:
    precision = np.longdouble if tensor.dtype == torch.float64 else np.float64
    return tensor.cpu().double().numpy().astype(precision)


def total(*terms: Any) -> Exact:
    stacked = np.stack(np.broadcast_arrays(*terms))
    return Exact(stacked.sum(0), np.abs(stacked).max(0))


def logistic(z: Array) -> Array:
    return np.exp(-np.logaddexp(0, -z))


def softplus(z: Array, order: int) -> list[Array]:
    g, rest = logistic(z), logistic(-z)
    return [[np.logaddexp(0, z)], [g], [g * rest], [g * rest, -2 * g * g * rest]][order]


def mish(x: Array, order: int, threshold: float) -> Exact:
    above = x > threshold
    s = np.where(above, x, np.logaddexp(0, x))
    t = np.tanh(s)
    if order == 0:
        return total(np.where(t == 0, 0, x * t))
    g, rest = np.where(above, 1, logistic(x)), np.where(above, 0, logistic(-x))
    p = g / np.cosh(s) ** 2
    xp = np.where(p == 0, 0, x * p)
    w = rest - 2 * t * g
    dw = -g * rest * (1 + 2 * t) - 2 * g * p
    third = [3 * p * rest, -6 * p * t * g, xp * w * w, xp * dw]
    return total(*[[t, xp], [2 * p, xp * w], third][order - 1])


def _activation(name: str, s: Array, order: int, a: dict[str, float]) -> Exact:
    def by_order(*terms: list[Any]) -> Exact:
        return total(*terms[order])

    def piecewise(value: Array, slope: Any) -> Exact:
        zero = np.zeros_like(s)
        return by_order([value], [slope + zero], [zero], [zero])

    match name:
        case "Mish":
            return mish(s, order, a["threshold"])
        case "SoftRelu":
            terms = softplus(np.clip(s, -a["threshold"], a["threshold"]), order)
            return total(*(t * (order == 0 or abs(s) < a["threshold"]) for t in terms))
        case "Softplus":
            z = a["beta"] * s
            linear = piecewise(s, 1).value
            scale = s.dtype.type(a["beta"]) ** (order - 1)
            smooth = total(*(term * scale for term in softplus(z, order)))
            return Exact(*(np.where(z > a["threshold"], linear, part) for part in smooth))
        case "LeakyRelu":
            return piecewise(np.where(s > 0, s, a["alpha"] * s), np.where(s > 0, 1, a["alpha"]))
        case "HardShrink":
            return piecewise(np.where(abs(s) <= a["threshold"], 0, s), abs(s) > a["threshold"])
        case "Relu":
            return piecewise(np.maximum(s, 0), s > 0)
        case "Relu6":
            return piecewise(np.clip(s, 0, 6), (s > 0) & (s < 6))
        case "Sigmoid":
            return by_order([logistic(s)], [s * (1 - s)], [1, -2 * s], [np.full_like(s, -2)])
        case "Tanh":
            return by_order([np.tanh(s)], [1, -s * s], [-2 * s], [np.full_like(s, -2)])
    raise KeyError(name)


def activation(name: str, s: Array, order: int = 0, **attributes: float) -> Exact:
    """The activation, or for order ≥ 1 its slope's (order − 1)th derivative, at `s`."""
    given = {a.name: attributes.get(a.name, a.default) for a in OPERATORS[name].attributes}
    stored = {key: float(np.float32(value)) for key, value in given.items()}
    with np.errstate(all="ignore"):
        return _activation(name, s, order, stored)


def _window_terms(values: Array, before: int, after: int) -> list[Array]:
    channels = len(values)
    before, after = min(before, channels), min(after, channels)
    padded = np.pad(values, [(before, after)] + [(0, 0)] * (values.ndim - 1))
    return [padded[i : i + channels] for i in range(before + after + 1)]


def lrn(
    x: Array,
    dy: Array | None = None,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
    axis: int = 1,
    before: int | None = None,
) -> Exact:
    """LRN, or its gradient if `dy` is given."""
    alpha, beta, bias = np.array([alpha, beta, bias], np.float32).astype(x.dtype)
    before = (size - 1) // 2 if before is None else before
    after = size - 1 - before
    x = np.moveaxis(x, axis, 0)
    with np.errstate(all="ignore"):
        m = bias + alpha / size * sum(_window_terms(x * x, before, after))
        if dy is None:
            result = total(x * m**-beta)
        else:
            direct = np.moveaxis(dy, axis, 0) * m**-beta
            coupled = _window_terms(direct * x / m, after, before)
            terms = [-2 * beta * alpha / size * x * term for term in coupled]
            value, largest = total(direct, *terms)
            result = Exact(value, np.maximum(largest, abs(value - direct)))
    return Exact(*(np.moveaxis(part, 0, axis) for part in result))


def _ulp(magnitude: Array, dtype: torch.dtype) -> Array:
    info = torch.finfo(dtype)
    exponent = np.frexp(np.clip(np.abs(magnitude), info.tiny, info.max))[1]
    return np.ldexp(magnitude.dtype.type(info.eps), exponent - 1)


def ulp_errors(got: torch.Tensor, exact: Exact, is_gradient: bool = False) -> Array:
    """Each element's error in ulp of the largest term; for half types, in ulp of the result.

    Where the terms of a half-type gradient cancel, the unit is 16 float32 ulp of the largest.
    Results below the normal range need only be that small. A missed NaN or infinity is infinite.
    """
    info, actual = torch.finfo(got.dtype), widen(got)
    with np.errstate(all="ignore"):
        unit = _ulp(exact.largest_term, got.dtype)
        if info.bits == 16:
            cancelled = 16 * is_gradient * _ulp(exact.largest_term, torch.float32)
            unit = np.maximum(_ulp(exact.value, got.dtype), cancelled)
        unit = np.where(np.abs(exact.value) < info.tiny, np.maximum(unit, info.tiny), unit)
        errors = np.abs(actual - exact.value) / unit
        overflows = (np.abs(exact.value) > info.max) & (actual == np.sign(exact.value) * np.inf)
    agree = (actual == exact.value) | (np.isnan(actual) & np.isnan(exact.value)) | overflows
    return np.where(agree, 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))

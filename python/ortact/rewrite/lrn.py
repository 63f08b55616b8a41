"""The rule for LRN: x·(bias + scale·(a window's mean of x²))^-beta."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from ortact.operators import LRN
from ortact.rewrite.axes import reshape_sources, same_axis, unreshaped
from ortact.rewrite.facts import Facts, attribute, is_op, operand
from ortact.rewrite.terms import Match, Refusal, Term, affine, close, power


class _Window(NamedTuple):
    """The mean of `size` elements of `source` along its `axis`, with `fill` beyond the ends."""

    source: ir.Value
    axis: int
    size: int
    before: int
    fill: float


def lrn(term: Term) -> Match | None:
    if x := term.arg("LRN"):
        names = ("size", "alpha", "beta", "bias")
        return Match(LRN, x, {"axis": 1} | {name: term.attribute(name) for name in names})
    for x, factor in term.pairs("Mul") or term.pairs("Div")[:1]:
        base, exponent = power(factor)
        mean, scale, bias = affine(base)
        pool = unreshaped(mean.identity[0]).producer()
        if pool is None or not is_op(pool, "AveragePool") or (exponent > 0) != (term.op == "Div"):
            continue
        padded = unreshaped(pool.inputs[0])
        pad = padded.producer() if is_op(padded.producer(), "Pad") else None
        for source in reshape_sources(padded if pad is None else pad.inputs[0]):
            squares, inner_scale, shift = affine(mean.at(source))
            if not shift and _is_square(squares, x):
                window = _window(term.facts, pool, pad)
                if not close(bias + abs(scale * window.fill), bias, term.dtype):
                    raise Refusal(LRN, f"it pads with {window.fill:g}, not 0")
                axis = _axis_in(x, mean, window, squares)
                values = {"alpha": scale * inner_scale, "beta": abs(exponent), "bias": bias}
                return Match(
                    LRN, x, {"size": window.size, "before": window.before, "axis": axis, **values}
                )
    return None


def _is_square(term: Term, x: Term) -> bool:
    """Whether `term` is x², where x may be reshaped first."""
    args = term.args("Mul", "Pow")
    if not args or not (args[1].number == 2 if term.op == "Pow" else args[0] == args[1]):
        return False
    base = args[0].arg("Abs") or args[0]
    return any(term.at(value) == x for value in reshape_sources(base.value))


def _window(facts: Facts, pool: ir.Node, pad: ir.Node | None) -> _Window:
    kernel = attribute(pool, "kernel_shape")
    steps = (*attribute(pool, "strides", ()), *attribute(pool, "dilations", ()))
    wide = [axis for axis, extent in enumerate(kernel) if extent > 1] or [0]
    if len(wide) > 1 or any(step != 1 for step in steps):
        raise Refusal(LRN, "its window is not a run of neighbours along one axis")
    source, axis, size = pool.inputs[0], wide[0] + 2, kernel[wide[0]]
    pads = list(attribute(pool, "pads", [0] * 2 * len(kernel)))
    if (auto_pad := attribute(pool, "auto_pad", "NOTSET")).startswith("SAME"):
        pads[wide[0]] = (size - 1) // 2 if auto_pad == "SAME_UPPER" else size // 2
        pads[wide[0] + len(kernel)] = size - 1 - pads[wide[0]]
    if any(pads) and not attribute(pool, "count_include_pad"):
        raise Refusal(LRN, "its mean leaves out the padding")
    before, after = pads[wide[0]], pads[wide[0] + len(kernel)]
    total, fill = sum(pads), 0.0
    if pad is not None:
        pads, fill = _padding(facts, pad)
        shape, padded = facts.shape(source), facts.shape(pad.outputs[0])
        found = axis if source is pad.outputs[0] else None
        if found is None and shape and padded:
            found = same_axis(shape, axis, padded)
        if found is None or len(pads) <= 2 * found:
            raise Refusal(LRN, "its shapes cannot be proved to keep the channels apart")
        source, axis = pad.inputs[0], found
        before, after = before + pads[axis], after + pads[axis + len(pads) // 2]
        total += sum(pads)
    if not before + after == total == size - 1 or min(pads) < 0:
        raise Refusal(LRN, "its padding does not fit its window")
    assert source is not None
    return _Window(source, axis, size, before, fill)


def _padding(facts: Facts, pad: ir.Node) -> tuple[list[int], float]:
    """The amounts for every axis, and the value."""
    pads, fill = facts.parameter(pad, "pads", 1), facts.parameter(pad, "value", 2, [0.0])
    if operand(pad, 3) is not None and pads:
        axes, rank = facts.parameter(pad, "axes", 3), len(facts.shape(pad.inputs[0]) or ())
        places = (
            [axis % rank + side for side in (0, rank) for axis in axes] if axes and rank else []
        )
        amounts = dict(zip(places, pads, strict=False))
        pads = [amounts.get(place, 0) for place in range(2 * rank)] if amounts else None
    if not pads or not fill:
        raise Refusal(LRN, "its padding is not constant")
    if (mode := attribute(pad, "mode", "constant")) != "constant":
        raise Refusal(LRN, f"it pads in the mode {mode!r}")
    return pads, float(fill[0])


def _axis_in(x: Term, mean: Term, window: _Window, squares: Term) -> int:
    """The root's axis that the window runs along."""
    facts, (result, perm) = x.facts, mean.identity
    source, shape = facts.shape(window.source), facts.shape(result)
    axis = same_axis(source, window.axis, shape) if source and shape else None
    if axis is None or mean.shape != x.shape or (squares.identity[1] != perm):
        raise Refusal(LRN, "its shapes cannot be proved to keep the channels apart")
    return perm.index(axis) if perm else axis

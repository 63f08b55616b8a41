"""The rules for Maxout: a maximum over one part of a split axis, or over slices of one tensor."""

from __future__ import annotations

from typing import NamedTuple

import onnx_ir as ir

from ortact.operators import Maxout
from ortact.rewrite import sizes
from ortact.rewrite.axes import reshape_sources, unreshaped
from ortact.rewrite.editing import use_count
from ortact.rewrite.facts import Facts, attribute, is_op
from ortact.rewrite.sizes import Dim, Shape
from ortact.rewrite.terms import Match, Refusal, Term

_MAX_SLICES = 64


class _Reduction(NamedTuple):
    """The maximum over the middle axis of `source` reshaped to (outer, groups, inner)."""

    source: ir.Value
    outer: Dim
    groups: int
    inner: Dim


class _Section(NamedTuple):
    source: ir.Value
    axis: int
    indices: range


def maxout(term: Term) -> Match | None:
    facts, node = term.facts, unreshaped(_uncast(term, unreshaped(term.value))).producer()
    if node is None or (shape := facts.shape(term.value)) is None:
        return None
    if parts := _competitors(term, node):
        reduction = _over_sections(facts, parts)
    else:
        reduction = _over_axis(facts, node)
    if reduction is None or reduction.groups < 2:
        return None
    close = False
    for x in reversed(list(reshape_sources(_uncast(term, reduction.source)))):
        for axis, strided, result in _readings(reduction, facts.shape(x) or ()):
            if result == shape:
                values = {"groups": reduction.groups, "axis": axis, "strided": strided}
                return Match(Maxout, Term(facts, x, term.dtype), values)
            close |= len(result) == len(shape) and not sizes.is_static(shape)
    if close:
        raise Refusal(Maxout, "its result cannot be proved to keep the input's other dimensions")
    return None


def _uncast(root: Term, value: ir.Value | None) -> ir.Value:
    """`value` before any Casts that only round: PyTorch reduces float16 in float32."""
    assert value is not None
    source, perm = Term(root.facts, value, root.dtype).identity
    return value if perm else source


def _readings(reduction: _Reduction, shape: Shape) -> list[tuple[int, int, Shape]]:
    """Each axis and `strided` with which Maxout of `shape` is the reduction, and its shape."""
    readings = []
    for axis, channels in enumerate(shape):
        if isinstance(channels, int):
            # With one group there is a plain reduction, which the runtime does well.
            if channels % reduction.groups or channels == reduction.groups:
                continue
        elif (channels // reduction.groups) * reduction.groups != channels:
            # Only the reshape can vouch for divisibility: it splits exactly this axis.
            whole = sizes.count(shape[:axis]) * (channels // reduction.groups)
            if whole * sizes.count(shape[axis + 1 :]) != reduction.outer * reduction.inner:
                continue
        result = (*shape[:axis], channels // reduction.groups, *shape[axis + 1 :])
        if sizes.count(shape[axis + 1 :]) == reduction.inner:
            readings.append((axis, 0, result))
        elif sizes.count(shape[:axis]) == reduction.outer:
            readings.append((axis, 1, result))
    return readings


def _reduction(
    facts: Facts, source: ir.Value, axis: int, groups: Dim, strided: bool
) -> _Reduction | None:
    shape = facts.shape(source)
    if shape is None or not isinstance(groups, int) or groups < 1:
        return None
    outer, inner = sizes.count(shape[:axis]), sizes.count(shape[axis + 1 :])
    rest = 1 if shape[axis] == groups else shape[axis] // groups
    return _Reduction(
        source, outer * (1 if strided else rest), groups, inner * (rest if strided else 1)
    )


def _reduced_axis(facts: Facts, node: ir.Node) -> int | None:
    if not is_op(node, "ReduceMax"):
        return None
    axes, shape = facts.parameter(node, "axes", 1), facts.shape(node.inputs[0])
    return axes[0] % len(shape) if shape and axes and len(axes) == 1 else None


def tiling_window(node: ir.Node) -> list[int] | None:
    """The window of a MaxPool whose windows neither overlap nor leave gaps."""
    kernel = list(attribute(node, "kernel_shape", ())) if is_op(node, "MaxPool") else None
    tiles = (
        kernel == list(attribute(node, "strides", ()))
        and not any(attribute(node, "pads", ()))
        and set(attribute(node, "dilations", [1])) == {1}
        and not any(map(use_count, node.outputs[1:]))
    )
    return kernel if tiles and kernel and min(kernel) > 0 else None


def _over_axis(facts: Facts, node: ir.Node) -> _Reduction | None:
    if not is_op(node, "ReduceMax", "MaxPool") or (source := node.inputs[0]) is None:
        return None
    if not (shape := facts.shape(source)):
        return None
    if (axis := _reduced_axis(facts, node)) is not None:
        return _reduction(facts, source, axis, shape[axis], strided=False)
    kernel = tiling_window(node) or []
    wide = [axis for axis, extent in enumerate(kernel) if extent > 1]
    # With more axes and no reshape, it pools an image.
    plain = len(wide) == 1 and (len(kernel) == 1 or unreshaped(source) is not source)
    if not plain or shape[1] != 1 or not isinstance(extent := shape[wide[0] + 2], int):
        return None
    groups = kernel[wide[0]]
    return None if extent % groups else _reduction(facts, source, wide[0] + 2, groups, False)


def _competitors(root: Term, node: ir.Node) -> list[ir.Value]:
    """The tensors of which `node` is the maximum: a nest of Max, or a stack that is reduced."""
    facts = root.facts
    if (axis := _reduced_axis(facts, node)) is not None:
        stack = _uncast(root, node.inputs[0]).producer()
        if stack is None or not is_op(stack, "Concat"):
            return []
        forms = [facts.shape(value) for value in stack.inputs]
        stacked = all(
            form and form[axis] == 1 and attribute(stack, "axis") % len(form) == axis
            for form in forms
        )
        return [value for value in stack.inputs if value is not None] if stacked else []
    parts: list[ir.Value] = []
    pending = [node.outputs[0]] if is_op(node, "Max") else []
    for _ in range(2 * _MAX_SLICES):
        if not pending:
            return parts
        value = pending.pop()
        if (inner := value.producer()) is not None and is_op(inner, "Max"):
            if not all(facts.same_shape(value, part) for part in inner.inputs if part is not None):
                break
            pending += [part for part in inner.inputs if part is not None]
        elif _section(facts, unreshaped(value)) is None:
            break
        else:
            parts.append(value)
    return []


def _over_sections(facts: Facts, parts: list[ir.Value]) -> _Reduction | None:
    sections = [section for part in parts if (section := _section(facts, unreshaped(part)))]
    if len(sections) < len(parts) or len({section[:2] for section in sections}) != 1:
        return None
    source, axis, _ = sections[0]
    channels, groups = (facts.shape(source) or ())[axis], len(sections)
    assert isinstance(channels, int)
    taken, width = {section.indices for section in sections}, channels // groups
    if channels % groups == 0:
        if taken == {range(j, channels, groups) for j in range(groups)}:
            return _reduction(facts, source, axis, groups, strided=False)
        if taken == {range(j * width, (j + 1) * width) for j in range(groups)}:
            return _reduction(facts, source, axis, groups, strided=True)
    if sum(map(len, taken)) >= channels:
        raise Refusal(Maxout, "its slices are not the groups of a Maxout")
    return None


def _section(facts: Facts, value: ir.Value) -> _Section | None:
    """`value` as some indices along one static axis of another tensor."""
    node = value.producer()
    if node is None or not is_op(node, "Slice", "Split", "Gather"):
        return None
    if (source := node.inputs[0]) is None or not (shape := facts.shape(source)):
        return None
    axis = attribute(node, "axis", 0) % len(shape)
    if node.op_type == "Slice":
        if len(cuts := facts.slices(node) or {}) != 1:
            return None
        ((axis, cut),) = cuts.items()
    if not isinstance(extent := shape[axis], int) or not extent:
        return None
    if node.op_type == "Slice":
        return _Section(source, axis, range(extent)[cut])
    if node.op_type == "Split":
        even = [-(-extent // len(node.outputs))] * len(node.outputs)
        if (widths := facts.parameter(node, "split", 1, even)) is None:
            return None
        start = sum(widths[: (index := value.index() or 0)])
        return _Section(source, axis, range(extent)[start : start + widths[index]])
    array = facts.constant(node.inputs[1])
    if array is None or array.ndim > 1 or not array.size:
        return None
    indices = [index + extent * (index < 0) for index in array.ravel().tolist()]
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    run = range(indices[0], indices[-1] + 1, max(step, 1))
    return _Section(source, axis, run) if list(run) == indices else None

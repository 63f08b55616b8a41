"""Move a neighbouring bias, residual Add or Relu into our kernels, and out again."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ortact import nodes, operators
from ortact.operators import DOMAIN, OPERATORS, Formula, Step
from ortact.rewrite import finding
from ortact.rewrite.activations import cheap_activation
from ortact.rewrite.biases import Bias, add_bias, find_bias, take_bias
from ortact.rewrite.editing import Editor, only_reader, use_count
from ortact.rewrite.facts import Facts, is_op
from ortact.rewrite.report import Replacement
from ortact.rewrite.terms import Refusal, Term

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
ALL_STEPS: tuple[Step, ...] = ("bias", "add_before", "relu", "add_after")

CHEAP_OPS = ("Relu", "Clip", "Sigmoid", "Tanh", "LeakyRelu")
# The CPU provider applies these inside its Conv. On CUDA the bias is a pass of its own.
CHEAP_FORMULAS: dict[str, tuple[type[Formula], ...]] = {
    "CPUExecutionProvider": (),
    "CUDAExecutionProvider": (
        operators.Relu,
        operators.Relu6,
        operators.Sigmoid,
        operators.Tanh,
        operators.LeakyRelu,
    ),
}

_FORMS = {(op.formula, op.fused): op for op in OPERATORS.values() if not op.is_gradient}
_GRADIENTS = {(op.formula, op.fused): op for op in OPERATORS.values() if op.is_gradient}
_MAX_READERS = 8


class _Neighbours(NamedTuple):
    """The steps before a formula that can move into it."""

    steps: tuple[Step, ...] = ()
    bias: Bias | None = None
    residual: ir.Value | None = None


def fuse(
    facts: Facts,
    graph: ir.Graph,
    steps: Collection[Step] = ALL_STEPS,
    cheap: Collection[type[Formula]] = (),
) -> list[Replacement]:
    """Fuse `steps` into our nodes, and into standard nodes of the `cheap` formulas."""
    fused = []
    # Backwards, so that LRN takes a Relu before the Relu takes the bias.
    for node in reversed(list(graph.all_nodes())):
        if node.graph is not None and (found := _formula(facts, node, cheap)):
            fused.append(_fuse(facts, node, *found, steps))
    return [replacement for replacement in reversed(fused) if replacement]


def _formula(
    facts: Facts, node: ir.Node, cheap: Collection[type[Formula]]
) -> tuple[type[Formula], dict[str, Any]] | None:
    if node.domain == DOMAIN:
        operator = OPERATORS[node.op_type]
        plain = not operator.fused and not operator.is_gradient
        return (operator.formula, nodes.attributes(node)) if plain else None
    if not cheap or not is_op(node, *CHEAP_OPS):
        return None
    root = Term(facts, node.outputs[0], node.outputs[0].dtype)
    match = cheap_activation(root)
    if match is None or match.formula not in cheap or match.x.value is not node.inputs[0]:
        return None
    try:
        finding.check(root, match)
    except Refusal:
        return None
    return match.formula, match.attributes


def _fuse(
    facts: Facts,
    node: ir.Node,
    formula: type[Formula],
    attributes: dict[str, Any],
    allowed: Collection[Step],
) -> Replacement | None:
    def available(*steps: Step) -> bool:
        return (formula, steps) in _FORMS and all(step in allowed for step in steps)

    x, last = node.inputs[0], node
    assert x is not None
    gradients = _gradients_beside(node, formula, attributes)
    unshared = use_count(x) == 1 + len(gradients) and x.graph is node.graph
    options = _before(facts, x, attributes.get("axis")) if unshared else []
    steps, bias, residual = next(
        (o for o in options if available(*o.steps) and (not gradients or o.steps == ("bias",))),
        _Neighbours(),
    )
    add = only_reader(node.outputs[0])
    if available(*steps, "add_after") and add is not None and (bias or node.domain):
        for term, other in _sum_of_equals(facts, add):
            if term is node.outputs[0]:
                steps, residual, last = (*steps, "add_after"), other, add
    if not steps:
        return None
    editor, operator = Editor(facts, last), _FORMS[formula, steps]
    inputs = [x]
    if bias is not None:
        inputs, attributes = [*take_bias(facts, bias)], {**attributes, "axis": bias.axis}
        if "add_before" in steps and residual is not None:
            inputs[1], residual = _joined(editor, inputs[1], residual, bias.axis)
        for gradient in gradients:
            beside, name = Editor(facts, gradient), _GRADIENTS[formula, ("bias",)].name
            beside.replace(beside.ours(name, *inputs, gradient.inputs[1], **attributes))  # type: ignore[arg-type]
    result = editor.ours(operator.name, *inputs, *filter(None, [residual]), **attributes)
    name, values = str(last.outputs[0].name), nodes.attributes(result.producer())  # type: ignore[arg-type]
    return Replacement(operator.name, name, editor.replace(result), values)


def _joined(
    editor: Editor, vector: ir.Value, residual: ir.Value, axis: int
) -> tuple[ir.Value, ir.Value]:
    """The bias and the residual, with the residual's own bias moved into the former."""
    facts = editor.facts
    other = find_bias(facts, residual, axis) if only_reader(residual) else None
    if other is None or facts.constant(vector) is None or facts.constant(other.vector) is None:
        return vector, residual
    residual, second = take_bias(facts, other)
    return editor.constant(np.add(*map(facts.constant, (vector, second)))), residual  # type: ignore[arg-type]


def _gradients_beside(
    node: ir.Node, formula: type[Formula], attributes: dict[str, Any]
) -> list[ir.Node]:
    """The first gradients of `node` that read its input, and so must add its bias too."""
    x = node.inputs[0]
    if x is None or (formula, ("bias",)) not in _GRADIENTS or use_count(x) > _MAX_READERS:
        return []
    return [
        reader
        for reader, index in x.uses()
        if (reader.domain, reader.op_type, index) == (DOMAIN, _GRADIENTS[formula, ()].name, 0)
        and {"order": 1, **nodes.attributes(reader)} == {"order": 1, **attributes}
    ]


def _before(facts: Facts, x: ir.Value, axis: int | None) -> list[_Neighbours]:
    node = x.producer()
    if node is None:
        return []
    found = [_Neighbours(("bias",), find_bias(facts, x, axis))]
    if node.op_type == "Relu" and node.domain in ("", DOMAIN):
        inner = node.inputs[0]
        if inner is not None and only_reader(inner):
            found.append(_Neighbours(("bias", "relu"), find_bias(facts, inner, axis)))
    for term, other in _sum_of_equals(facts, node):
        if only_reader(term):
            found.append(_Neighbours(("bias", "add_before"), find_bias(facts, term, axis), other))
    return [neighbours for neighbours in found if neighbours.bias is not None]


def _sum_of_equals(facts: Facts, node: ir.Node) -> list[tuple[ir.Value, ir.Value]]:
    """Both orders of the operands of a sum that provably does not broadcast."""
    if not is_op(node, "Add", "Sum") or len(node.inputs) != 2:
        return []
    first, second = node.inputs
    if first is None or second is None or not facts.same_shape(first, second):
        return []
    return [(first, second), (second, first)]


def unfuse(facts: Facts, candidates: Iterable[ir.Node]) -> None:
    """Split the fused ones of these nodes into their steps, each bias back in its layer."""
    restored: dict[tuple[Any, ...], ir.Value] = {}  # a gradient shares its forward node's sum
    for node in [n for n in candidates if n.domain == DOMAIN and OPERATORS[n.op_type].fused]:
        editor, operator = Editor(facts, node), OPERATORS[node.op_type]
        inputs: dict[str, Any] = dict(zip(operator.inputs, node.inputs, strict=True))
        values, x = nodes.attributes(node), inputs["X"]
        if "bias" in operator.fused:
            key = (node.graph, x, inputs["B"], values["axis"])
            x = restored[key] = restored.get(key) or add_bias(editor, *key[1:])
        if "add_before" in operator.fused:
            x = editor.standard("Add", x, inputs["R"])
        if "relu" in operator.fused:
            x = editor.standard("Relu", x)
        own = {item.name: values[item.name] for item in operator.formula.attributes()}
        plain = (_GRADIENTS if operator.is_gradient else _FORMS)[operator.formula, ()]
        x = editor.ours(plain.name, x, *(inputs[name] for name in plain.inputs[1:]), **own)
        if "add_after" in operator.fused:
            x = editor.standard("Add", x, inputs["R"])
        if "pool" in operator.fused:
            x = _pooled(editor, x, values["axis"], values["size"])
        editor.replace(x)


def _pooled(editor: Editor, x: ir.Value, axis: int, size: int) -> ir.Value:
    if axis == 1:
        return editor.standard("MaxPool", x, kernel_shape=[size] * 2, strides=[size] * 2)
    first = editor.standard("Transpose", x, perm=TO_CHANNELS_FIRST)
    return editor.standard("Transpose", _pooled(editor, first, 1, size), perm=TO_CHANNELS_LAST)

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
from ortact.rewrite.editing import Editor, only_reader
from ortact.rewrite.facts import Facts, attribute, is_op, operand
from ortact.rewrite.report import Replacement
from ortact.rewrite.terms import Refusal, Term

ALL_STEPS: tuple[Step, ...] = ("bias", "add_before", "relu", "add_after")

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
_LAYERS = ("Conv", "ConvTranspose", "Gemm")


class _Bias(NamedTuple):
    """`node` adds `vector` along `axis` to its input `source`, or else to its own product."""

    node: ir.Node
    vector: ir.Value
    axis: int
    source: ir.Value | None = None


class _Neighbours(NamedTuple):
    """The steps before a formula that can move into it."""

    steps: tuple[Step, ...] = ()
    bias: _Bias | None = None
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
    if not cheap or not is_op(node, "Relu", "Clip", "Sigmoid", "Tanh", "LeakyRelu"):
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
    readers = [use for use in x.uses() if use.node is not node] if len(x.uses()) <= 4 else None
    gradients = [use.node for use in readers or () if _takes_bias(use, formula, attributes)]
    alone = readers is not None and len(readers) == len(gradients) and not x.is_graph_output()
    steps, bias, residual = next(
        (
            found
            for found in (_before(facts, x, attributes.get("axis")) if alone else ())
            if available(*found.steps) and (not gradients or found.steps == ("bias",))
        ),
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
        inputs, attributes = (
            _take(Editor(facts, bias.node), bias),
            {**attributes, "axis": bias.axis},
        )
        for gradient in gradients:
            beside, name = Editor(facts, gradient), _GRADIENTS[formula, ("bias",)].name
            beside.replace(beside.ours(name, *inputs, gradient.inputs[1], **attributes))  # type: ignore[arg-type]
    result = editor.ours(operator.name, *inputs, *filter(None, [residual]), **attributes)
    name, values = str(last.outputs[0].name), nodes.attributes(result.producer())  # type: ignore[arg-type]
    return Replacement(operator.name, name, editor.replace(result), values)


def _takes_bias(use: Any, formula: type[Formula], attributes: dict[str, Any]) -> bool:
    """Whether this is the first gradient of the same function, reading the same input."""
    node, index = use
    if (formula, ("bias",)) not in _GRADIENTS or index or node.domain != DOMAIN:
        return False
    if node.op_type != _GRADIENTS[formula, ()].name:
        return False
    return {"order": 1, **nodes.attributes(node)} == {"order": 1, **attributes}


def _before(facts: Facts, x: ir.Value, axis: int | None) -> list[_Neighbours]:
    node = x.producer()
    if node is None:
        return []
    found = [_Neighbours(("bias",), _bias(facts, x, axis))]
    if node.op_type == "Relu" and node.domain in ("", DOMAIN):
        inner = node.inputs[0]
        if inner is not None and only_reader(inner):
            found.append(_Neighbours(("bias", "relu"), _bias(facts, inner, axis)))
    for term, other in _sum_of_equals(facts, node):
        if only_reader(term):
            found.append(_Neighbours(("bias", "add_before"), _bias(facts, term, axis), other))
    return [neighbours for neighbours in found if neighbours.bias is not None]


def _sum_of_equals(facts: Facts, node: ir.Node) -> list[tuple[ir.Value, ir.Value]]:
    """Both orders of the operands of a sum that provably does not broadcast."""
    if not is_op(node, "Add", "Sum") or len(node.inputs) != 2:
        return []
    first, second = node.inputs
    if first is None or second is None or not facts.same_shape(first, second):
        return []
    return [(first, second), (second, first)]


def _bias(facts: Facts, value: ir.Value, axis: int | None) -> _Bias | None:
    """The bias that `value` includes, if it lies along `axis` where that is given."""
    node, shape = value.producer(), facts.shape(value)
    if node is None or not shape:
        return None
    candidates = []
    if is_op(node, "Conv", "ConvTranspose") and (vector := operand(node, 2)) is not None:
        candidates.append(_Bias(node, vector, 1))
    elif is_op(node, "Gemm") and (vector := operand(node, 2)) is not None:
        optional = facts.opset >= 11 and attribute(node, "beta", 1) == 1
        if optional and _axis_of(facts, vector, value) == 1:
            candidates.append(_Bias(node, vector, 1))
    elif is_op(node, "Add"):
        for source, vector in (node.inputs, node.inputs[::-1]):
            if source is None or vector is None or facts.constant(vector) is None:
                continue
            along = _axis_of(facts, vector, value)
            if along is not None and facts.same_shape(source, value):
                candidates.append(_Bias(node, vector, along, source))
    fitting = (bias for bias in candidates if axis in (None, bias.axis, bias.axis - len(shape)))
    return next(fitting, None)


def _axis_of(facts: Facts, vector: ir.Value, value: ir.Value) -> int | None:
    """The one axis of `value` that `vector` spans when it is broadcast."""
    own, shape = facts.shape(vector) or (), facts.shape(value) or ()
    spanned = [axis - len(own) for axis, dim in enumerate(own) if dim != 1]
    if len(spanned) != 1 or len(own) > len(shape) or own[spanned[0]] != shape[spanned[0]]:
        return None
    return spanned[0] + len(shape)


def _take(editor: Editor, bias: _Bias) -> list[ir.Value]:
    """The value without its bias, and the bias as a vector."""
    vector, source = bias.vector, bias.source
    if source is None:
        bias.node.resize_inputs(2)
        source = bias.node.outputs[0]
        source.name = f"{source.name}/unbiased"
    if not is_op(bias.node, "Conv", "ConvTranspose") and len(editor.facts.shape(vector) or ()) != 1:
        vector = editor.reshaped(vector, [-1])
    return [source, vector]


def unfuse(facts: Facts, candidates: Iterable[ir.Node]) -> None:
    """Split the fused ones of these nodes into their steps, each bias back in its layer."""
    restored: dict[tuple[Any, ...], ir.Value] = {}  # a gradient shares its forward node's sum
    for node in [n for n in candidates if n.domain == DOMAIN and OPERATORS[n.op_type].fused]:
        editor, operator = Editor(facts, node), OPERATORS[node.op_type]
        inputs: dict[str, Any] = dict(zip(operator.inputs, node.inputs, strict=True))
        values, x = nodes.attributes(node), inputs["X"]
        if "bias" in operator.fused:
            key = (node.graph, x, inputs["B"], values["axis"])
            x = restored[key] = restored.get(key) or _with_bias(editor, *key[1:])
        if "add_before" in operator.fused:
            x = editor.standard("Add", x, inputs["R"])
        if "relu" in operator.fused:
            x = editor.standard("Relu", x)
        own = {item.name: values[item.name] for item in operator.formula.attributes()}
        plain = (_GRADIENTS if operator.is_gradient else _FORMS)[operator.formula, ()]
        x = editor.ours(plain.name, x, *(inputs[name] for name in plain.inputs[1:]), **own)
        if "add_after" in operator.fused:
            x = editor.standard("Add", x, inputs["R"])
        editor.replace(x)


def _with_bias(editor: Editor, x: ir.Value, vector: ir.Value, axis: int) -> ir.Value:
    layer, shape = x.producer(), editor.facts.shape(x)
    if layer is not None and is_op(layer, *_LAYERS) and operand(layer, 2) is None:
        on_channels = axis == 1 or (shape is not None and axis == 1 - len(shape))
        unshared = not x.is_graph_output() and all(
            reader.graph is layer.graph and index == 0 and operand(reader, 1) is vector
            for reader, index in x.uses()
        )
        if on_channels and unshared and attribute(layer, "beta", 1) == 1:
            inputs = [*layer.inputs[:2], vector]  # a new node, as the bias may be computed later
            return editor.add(ir.Node("", layer.op_type, inputs, layer.attributes.values()))
    if axis < 0 or shape is not None:
        trailing = -axis - 1 if axis < 0 else len(shape or ()) - axis - 1
        return editor.standard("Add", x, editor.reshaped(vector, [-1] + [1] * trailing))
    # The rank is unknown until the model runs.
    rank = editor.standard("Shape", editor.standard("Shape", x))
    trailing_axes = editor.standard("Sub", rank, editor.constant(np.array([axis + 1])))
    ones = editor.standard("ConstantOfShape", trailing_axes, value=ir.tensor(np.array([1])))
    column = editor.standard("Concat", editor.constant(np.array([-1])), ones, axis=0)
    return editor.standard("Add", x, editor.standard("Reshape", vector, column))

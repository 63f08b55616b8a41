"""Apply the rules to every node, and guard what they match."""

from __future__ import annotations

import math

import onnx_ir as ir

from ortact import nodes
from ortact.errors import OrtactError
from ortact.portable.bodies import OLDEST_OPSET
from ortact.rewrite import activations
from ortact.rewrite.editing import Editor
from ortact.rewrite.facts import Facts, is_op
from ortact.rewrite.folding import RESHAPES
from ortact.rewrite.lrn import lrn
from ortact.rewrite.maxout import maxout
from ortact.rewrite.report import NearMiss, Replacement, Report
from ortact.rewrite.terms import QUANTIZERS, Match, Refusal, Term, close, float32

# Each rule with the operators that can end its pattern, the larger patterns first.
_RULES = (
    (activations.mish, ("Mish", "Mul")),
    (lrn, ("LRN", "Mul", "Div")),
    (activations.softplus, ("Softplus", "Log", "Mul", "Div", "Neg", "Add", "Where")),
    (activations.hard_shrink, ("Shrink", "Where", "Mul", "Add")),
    (maxout, ("Max", "ReduceMax", "MaxPool", "Cast", *RESHAPES)),
)
_LAYERS = ("Conv", "ConvTranspose", "BatchNormalization")
# Every pattern contains one of these, so a model with none need not be analysed.
SIGNS = frozenset(
    (
        *("Mish", "Softplus", "Log", "LRN", "AveragePool"),
        *("Shrink", "Abs", "Or", "And", "Max", "ReduceMax", "MaxPool"),
    )
)


def find(facts: Facts, graph: ir.Graph) -> Report:
    """Replace every pattern by our operator, from the outputs back so that the largest wins."""
    report = Report()
    for node in reversed(list(graph.all_nodes())):
        if node.graph is None or node.domain or not node.outputs:
            continue
        output = node.outputs[0]
        if output in facts.contents or None in node.inputs[:1]:
            continue
        for rule in (rule for rule, roots in _RULES if node.op_type in roots):
            root = Term(facts, output, output.dtype)
            try:
                if (match := rule(root)) is None:
                    continue
                check(root, match)
            except Refusal as refusal:
                report.left.append(
                    NearMiss(refusal.formula.__name__, str(output.name), str(refusal))
                )
                continue
            report.replaced.append(substitute(node, match))
            break
    report.replaced.reverse()
    report.left.reverse()
    return report


def check(root: Term, match: Match) -> None:
    """Refuse a match that is right as algebra, but not for these types, shapes or neighbours."""
    formula, x, dtype = match.formula, match.x, root.value.dtype
    if root.facts.opset < OLDEST_OPSET:
        raise Refusal(formula, f"the model's opset is older than {OLDEST_OPSET}")
    if dtype is None or x.value.dtype is None:
        raise Refusal(formula, "its element type is unknown")
    if dtype not in nodes.DATA_TYPES or x.value.dtype not in nodes.DATA_TYPES:
        raise Refusal(formula, f"it works on {dtype.name.lower()}")
    if x.op in QUANTIZERS or any(is_op(node, *QUANTIZERS) for node in root.value.consumers()):
        raise Refusal(formula, "it is quantised")
    if "groups" not in match.attributes:
        kept = x.shape == root.shape and (x.shape is not None or x.perm is None)
        if not kept or not (x.perm or root.facts.same_shape(x.value, root.value)):
            raise Refusal(formula, "a constant may broadcast it to another shape")
    for name, value in match.attributes.items():
        if not isinstance(value, float) or math.isinf(value):
            continue
        if not close(float32(value), value, dtype):
            raise Refusal(formula, f"its {name} of {value!r} does not fit a float32 attribute")
    try:
        nodes.complete_attributes(nodes.find_operator(formula.__name__), match.attributes)
    except OrtactError as error:
        raise Refusal(formula, str(error).partition(": ")[2]) from error


def substitute(root: ir.Node, match: Match) -> Replacement:
    editor, name, output = Editor(match.x.facts, root), match.formula.__name__, root.outputs[0]
    source, perm, attributes = match.x.value, match.x.perm, dict(match.attributes)
    transposed = perm or any(is_op(reader, "Transpose") for reader in output.consumers())
    origin = match.x.identity[0]
    if (transposed or is_op(origin.producer(), *_LAYERS)) and origin.dtype == source.dtype:
        source, perm = match.x.identity  # the runtime cancels Transposes, but not across our node
    if perm and "axis" in attributes:
        attributes["axis"] = perm[attributes["axis"]]
    result = editor.ours(name, source, **attributes)
    attributes = nodes.attributes(result.producer())  # type: ignore[arg-type]
    if perm:
        result = editor.standard("Transpose", result, perm=perm)
    if result.dtype != output.dtype:
        result = editor.standard("Cast", result, to=output.dtype)
    return Replacement(name, str(output.name), editor.replace(result), attributes)

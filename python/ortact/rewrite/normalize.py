"""Bring a model into the plain form that the rules read, and collect its facts.

Inlining and tidying are onnx_ir's passes. Folding is one sweep of our own: onnxscript's takes
overridable initializers for constants, and needs another round of shape inference for each
TorchScript LRN along a path, because each hides its shape behind an If.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ortact.errors import OrtactError
from ortact.operators import DOMAIN
from ortact.rewrite import folding, shapes
from ortact.rewrite.editing import Editor, remove_unused, subgraphs, use_count
from ortact.rewrite.facts import Facts, attribute, is_op, operand
from ortact.rewrite.validation import check_node, find_schema

# Larger results stay as the nodes that compute them, so that the file does not grow.
_MAX_STORED_ELEMENTS = 16
# The runtime has kernels for these domains, which it prefers to their functions.
_KERNEL_DOMAINS = (DOMAIN, "com.microsoft")


def normalize(model: ir.Model) -> Facts:
    """Inline functions, fold constants and shapes, settle constant Ifs, and drop Identity."""
    graph = model.graph
    if model.ir_version < 4:  # which lists every initializer as an input, but lets none be fed
        graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
        model.ir_version = 4
    _inline(model)
    facts = Facts(model.opset_imports.get("", 1))
    _sweep(facts, graph)
    remove_unused(graph.all_nodes())
    return facts


def tidy(model: ir.Model) -> None:
    """Drop what is no longer read, and make names unique again."""
    remove_unused(model.graph.all_nodes())
    for graph in model.graphs():
        for name, value in list(graph.initializers.items()):
            if not (use_count(value) or value.is_graph_input()):
                del graph.initializers[name]
    passes.NameFixPass()(model)


def _inline(model: ir.Model) -> None:
    chosen = {
        function.identifier()
        for function in model.functions.values()
        if function.domain not in _KERNEL_DOMAINS and _adopts_opsets(function, model)
    }
    if not chosen:
        return
    for function in model.functions.values():
        for node in function.all_nodes():
            for value in node.outputs:
                value.shape = None  # they describe one call, not all
    try:
        passes.InlinePass(lambda function: function.identifier() in chosen)(model)
    except (ir.passes.PassError, ir.passes.InvariantError, ValueError, RecursionError) as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise OrtactError(f"cannot inline the model's functions: {cause}") from error


def _adopts_opsets(function: ir.Function, model: ir.Model) -> bool:
    """Move `function` to the model's opset, if its operators are the same there."""
    own, imports = function.opset_imports, model.opset_imports
    if "" in own and "" in imports:
        used = {node.op_type for node in function.all_nodes() if not node.domain}
        schemas = [[find_schema(name, side[""]) for side in (own, imports)] for name in used]
        if all(a and b and a.since_version == b.since_version for a, b in schemas):
            own[""] = imports[""]
    return all(imports.get(domain, version) == version for domain, version in own.items())


def _sweep(facts: Facts, graph: ir.Graph) -> None:
    for value in graph.inputs:
        facts.record(value, None)
    _record_initializers(facts, graph)
    for node in graph:  # the iteration takes in nodes that are inserted after this one
        check_node(node, facts.opset)
        if is_op(node, "Constant"):
            _record_constant(facts, node.outputs[0])
            continue
        if is_op(node, "If") and _settle(facts, node):
            continue
        if is_op(node, "SequenceAt") and _slice_instead(facts, node):
            continue
        _drop_type_references(node)
        for body in subgraphs(node):
            if is_op(node, "Loop", "Scan"):
                for inner, outer in zip(body.inputs, node.inputs, strict=False):
                    inner.type = inner.type or (None if outer is None else outer.type)
            _sweep(facts, body)
        shapes.infer(facts, node)
        folding.evaluate(facts, node)
        _simplify(facts, graph, node)


def _record_initializers(facts: Facts, graph: ir.Graph) -> None:
    for value in graph.initializers.values():
        if not value.is_graph_input():
            _record_constant(facts, value)


def _record_constant(facts: Facts, value: ir.Value) -> None:
    node = value.producer()
    if node is None or "sparse_value" not in node.attributes:
        value.const_value = ir.convenience.get_const_tensor(value)
    if (tensor := value.const_value) is not None:
        value.type = ir.TensorType(tensor.dtype)
        facts.forms[value] = tuple(tensor.shape.numpy())


def _drop_type_references(node: ir.Node) -> None:
    """Turn CastLike into Cast, so that it is a constant if its first input is."""
    if is_op(node, "CastLike") and (like := node.inputs[1]) is not None and like.dtype:
        node.op_type = "Cast"
        node.attributes["to"] = ir.AttrInt64("to", like.dtype)
        node.resize_inputs(1)


def _simplify(facts: Facts, graph: ir.Graph, node: ir.Node) -> None:
    if not node.inputs or (source := node.inputs[0]) is None:
        return
    for value in node.outputs:
        if value.is_graph_output():
            continue
        if _does_nothing(facts, node, source):
            if source.type is None or facts.shape(source) is None:
                source.type = source.type or value.type
                facts.forms[source] = facts.forms[value]
            value.replace_all_uses_with(source)
        elif (array := facts.constant(value)) is not None and array.size <= _MAX_STORED_ELEMENTS:
            tensor = ir.tensor(array.copy())
            stored = ir.Value(name=value.name, const_value=tensor)
            graph.insert_before(node, ir.node("Constant", [], {"value": tensor}, outputs=[stored]))
            _record_constant(facts, stored)
            value.replace_all_uses_with(stored)


def _does_nothing(facts: Facts, node: ir.Node, source: ir.Value) -> bool:
    if is_op(node, "Cast"):
        return source.dtype == node.outputs[0].dtype
    if is_op(node, "Slice"):
        return facts.slices(node) == {}
    if is_op(node, "Pad"):
        return not any(facts.parameter(node, "pads", 1) or [1])
    return is_op(node, "Identity")


def _slice_instead(facts: Facts, node: ir.Node) -> bool:
    """Take one part of a SplitToSequence straight from its input."""
    split, position = node.inputs[0].producer(), facts.constant(node.inputs[1])  # type: ignore[union-attr]
    if split is None or not is_op(split, "SplitToSequence") or position is None:
        return False
    source, axis = split.inputs[0], attribute(split, "axis", 0)
    shape, widths = facts.shape(source) or (), facts.constant(operand(split, 1))
    if source is None or widths is None or not -len(shape) <= axis < len(shape):
        return False
    if not isinstance(extent := shape[axis], int) or position.size != 1 or (widths < 1).any():
        return False
    starts = np.cumsum([0, *widths[:-1]]) if widths.ndim else range(0, extent, int(widths))
    if not -len(starts) <= (index := position.item()) < len(starts):
        return False
    editor, width = Editor(facts, node), widths[index] if widths.ndim else widths
    bounds = (starts[index], starts[index] + width, axis)
    constants = [editor.constant(np.array([bound], np.int64)) for bound in bounds]
    part = editor.standard("Slice", source, *constants)
    facts.forms[node.outputs[0]], node.outputs[0].type = facts.forms[part], part.type
    editor.replace(part)
    return True


def _settle(facts: Facts, node: ir.Node) -> bool:
    """Put the taken branch of an If with a constant condition in its place."""
    condition, graph = facts.constant(node.inputs[0]), node.graph
    if condition is None or condition.size != 1 or graph is None:
        return False
    branch = attribute(node, "then_branch" if condition.item() else "else_branch")
    results, moved = list(branch.outputs), list(branch)
    branch.outputs.clear()
    branch.remove(moved)
    for name in list(branch.initializers):
        value = branch.initializers.pop(name)
        tensor = value.const_value
        moved.insert(0, ir.node("Constant", [], {"value": tensor}, outputs=[ir.Value(name=name)]))
        value.replace_all_uses_with(moved[0].outputs[0])
        results = [moved[0].outputs[0] if result is value else result for result in results]
    for old, result in zip(node.outputs, results, strict=True):
        new = ir.Value(name=old.name, type=old.type, shape=old.shape, doc_string=old.doc_string)
        moved.append(ir.node("Identity", [result], outputs=[new]))
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.insert_after(node, moved)
    return True

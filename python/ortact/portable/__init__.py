"""Models that run without the library: function bodies for our operators, or none of them left."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import overload

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ortact import files, nodes, schemas
from ortact.errors import OrtactError
from ortact.operators import DOMAIN, OPERATORS, VERSION
from ortact.portable import bodies

DEFAULT_OPSET = 18
_FUNCTIONS_IR_VERSION = 8
_OVERRIDABLE_INITIALIZERS_IR_VERSION = 4
_BFLOAT16_OPSET = 13


@overload
def finish(model: onnx.ModelProto) -> onnx.ModelProto: ...
@overload
def finish(model: files.PathSource | bytes | ir.Model) -> ir.Model: ...
def finish(model: files.ModelSource) -> onnx.ModelProto | ir.Model:
    """A copy of a model with our nodes, made complete and portable.

    Checks those nodes, fills in their defaults, imports the domain, infers types and shapes, and
    adds a function body for each operator in use.
    """
    result = files.load(model)
    _settle_free_opset(result)
    schemas.infer_shapes(result)
    attach(result)
    return files.like(model, result)


@overload
def standardize(model: onnx.ModelProto) -> onnx.ModelProto: ...
@overload
def standardize(model: files.PathSource | bytes | ir.Model) -> ir.Model: ...
def standardize(model: files.ModelSource) -> onnx.ModelProto | ir.Model:
    """A copy of `model` in which standard operators replace ours and every local function."""
    result = files.load(model)
    _drop_bodies(result)
    _inline_functions(result)
    names = _unused_names(result)
    for node in _complete_nodes(result):
        graph, output = node.graph, node.outputs[0]
        assert graph is not None
        expansion = bodies.expansion(node, result.opset_imports[""])
        for new in expansion:
            new.name = new.outputs[0].name = next(names)
        ir.convenience.replace_nodes_and_values(
            graph, node, [node], expansion, [output], expansion[-1].outputs
        )
    result.opset_imports.pop(DOMAIN, None)
    if result.opset_imports.keys() != {""}:
        passes.RemoveUnusedOpsetsPass()(result)
    return files.like(model, result)


def attach(model: ir.Model) -> None:
    """Check our nodes, and give `model` the import and exactly the function bodies they need."""
    _drop_bodies(model)
    calls = defaultdict(list)
    for node in _complete_nodes(model):
        calls[node.op_type].append(node)
    for function in model.functions.values():
        _import_domain(function, any(_our_nodes([function])))
    _import_domain(model, bool(calls))
    if not calls:
        return
    if model.ir_version < _OVERRIDABLE_INITIALIZERS_IR_VERSION:
        passes.RemoveInitializersFromInputsPass()(model)  # listed there, but constant until now
    model.ir_version = max(model.ir_version, _FUNCTIONS_IR_VERSION)
    opset = model.opset_imports[""]
    ours = [bodies.function(OPERATORS[name], opset, calls[name]) for name in sorted(calls)]
    functions = [*ours, *model.functions.values()]  # onnx.reference needs callees first
    model.functions.clear()
    model.functions.update((function.identifier(), function) for function in functions)


def _settle_free_opset(model: ir.Model) -> None:
    """Tools stamp a model of only our nodes with ONNX's newest opset, which runtimes may lack."""
    if model.opset_imports.get("") == onnx.defs.onnx_opset_version() and all(
        node.domain == DOMAIN for node in model.graph
    ):
        model.opset_imports[""] = DEFAULT_OPSET
        model.ir_version = min(model.ir_version, _FUNCTIONS_IR_VERSION)


def _our_nodes(owners: Iterable[ir.Graph | ir.Function]) -> Iterator[ir.Node]:
    return (node for owner in owners for node in owner.all_nodes() if node.domain == DOMAIN)


def _import_domain(owner: ir.Model | ir.Function, needed: bool) -> None:
    if needed:
        owner.opset_imports[DOMAIN] = VERSION
    else:
        owner.opset_imports.pop(DOMAIN, None)


def _drop_bodies(model: ir.Model) -> None:
    """Remove our functions, which are derived from the nodes, unless a later ortact wrote them."""
    for imports in (model.opset_imports, *(f.opset_imports for f in model.functions.values())):
        if imports.get(DOMAIN, VERSION) > VERSION:
            raise OrtactError(
                f"the model needs version {imports[DOMAIN]} of the {DOMAIN} domain, "
                f"and this ortact has version {VERSION}: upgrade ortact"
            )
    for identifier in [key for key in model.functions if key[0] == DOMAIN]:
        del model.functions[identifier]


def _inline_functions(model: ir.Model) -> None:
    if model.functions:
        try:
            passes.InlinePass()(model)
        except (ir.passes.PassError, ir.passes.InvariantError, ValueError) as error:
            cause = str(error.__cause__ or error).partition("\n")[0]
            raise OrtactError(f"cannot inline the model's functions: {cause}") from error
        model.functions.clear()


def _complete_nodes(model: ir.Model) -> list[ir.Node]:
    """Our nodes, checked, with every attribute written and their outputs typed where possible."""
    if not any(_our_nodes([model.graph, *model.functions.values()])):
        return []
    opset = model.opset_imports.setdefault("", DEFAULT_OPSET)
    if opset < bodies.OLDEST_OPSET:
        raise OrtactError(
            f"{DOMAIN} operators need opset {bodies.OLDEST_OPSET} or later, "
            f"and the model has opset {opset}"
        )
    if any(_depends_on_caller(node, opset) for node in _our_nodes(model.functions.values())):
        _inline_functions(model)
    inferred = False
    in_graph = list(_our_nodes([model.graph]))
    for node in in_graph:
        if not inferred and all(value is None or value.dtype is None for value in node.inputs):
            schemas.infer_shapes(model)
            inferred = True
        _complete(node, opset)
    in_functions = list(_our_nodes(model.functions.values()))
    for node in in_functions:
        _complete(node, opset)
    return in_graph + in_functions


def _depends_on_caller(node: ir.Node, opset: int) -> bool:
    """Whether a node in a function needs a value that may differ from call to call."""
    return opset < bodies.CAST_LIKE_OPSET or any(a.is_ref() for a in node.attributes.values())


def _complete(node: ir.Node, opset: int) -> None:
    try:
        values = nodes.attributes(node)
        dtype, shape = nodes.infer_output(OPERATORS[node.op_type], node.inputs, values)
        if len(node.outputs) != 1:
            raise OrtactError(f"{node.op_type} has one output, not {len(node.outputs)}")
        output = node.outputs[0]
        dtype = dtype or output.dtype
        _check_type(node.op_type, dtype, output.dtype, opset)
    except OrtactError as error:
        raise OrtactError(f"{error} (node {node.name!r})" if node.name else str(error)) from None
    if dtype is not None:
        output.dtype = dtype
    if output.shape is None:
        output.shape = shape
    node.overload = ""
    node.attributes.clear()
    for attribute in bodies.call_attributes(values, dtype, opset):
        node.attributes.add(attribute)


def _check_type(
    name: str, dtype: ir.DataType | None, declared: ir.DataType | None, opset: int
) -> None:
    if declared and dtype and declared != dtype:
        raise OrtactError(
            f"{name} gives {dtype.numpy()}, but its output is declared as {declared.numpy()}"
        )
    if dtype is None and opset < bodies.CAST_LIKE_OPSET:
        raise OrtactError(
            f"{name}: the input's type cannot be inferred; declare it, "
            f"or use opset {bodies.CAST_LIKE_OPSET} or later"
        )
    if dtype == ir.DataType.BFLOAT16 and opset < _BFLOAT16_OPSET:
        raise OrtactError(f"{name}: bfloat16 needs opset {_BFLOAT16_OPSET} or later, not {opset}")


def _unused_names(model: ir.Model) -> Iterator[str]:
    taken: set[str | None] = set()
    for graph in model.graphs():
        taken.update(graph.initializers, (value.name for value in graph.inputs))
        for node in graph:
            taken.update([node.name], (value.name for value in node.outputs))
    names = (f"standard_{number}" for number in itertools.count())
    return (name for name in names if name not in taken)

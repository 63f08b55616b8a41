"""`gradient`: checks the request, prepares the model, and names what the sweep returns."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import Any, overload

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ortact import files, portable, rewrite, schemas
from ortact.autodiff.opset import raise_opset
from ortact.autodiff.sweep import backward
from ortact.autodiff.tensor import Emitter, Tensor
from ortact.errors import OrtactError
from ortact.rewrite.normalize import normalize

_PIN_DOMAIN = "ortact.pin"
_OVERRIDABLE_INITIALIZERS_IR_VERSION = 4


@overload
def gradient(
    model: onnx.ModelProto,
    of: str,
    wrt: str | Sequence[str],
    suffix: str = ...,
    *,
    trainable: bool = ...,
) -> onnx.ModelProto: ...
@overload
def gradient(
    model: files.PathSource | bytes | ir.Model,
    of: str,
    wrt: str | Sequence[str],
    suffix: str = ...,
    *,
    trainable: bool = ...,
) -> ir.Model: ...
def gradient(
    model: files.ModelSource,
    of: str,
    wrt: str | Sequence[str],
    suffix: str = "_grad",
    *,
    trainable: bool = False,
) -> onnx.ModelProto | ir.Model:
    """A copy of `model` that also computes the gradients of the tensor `of`.

    The copy has one more input, `of + suffix`, for the upstream gradient (a scalar needs none),
    and an output `name + suffix` for each input, initializer or inner tensor named in `wrt`.
    With `trainable`, the initializers in `wrt` become optional inputs, so that a run can be
    given new values for them.
    """
    names: list[Any] = (
        list(wrt) if isinstance(wrt, Iterable) and not isinstance(wrt, str | bytes) else [wrt]
    )
    result = files.load(model)
    if result.ir_version < _OVERRIDABLE_INITIALIZERS_IR_VERSION:
        passes.RemoveInitializersFromInputsPass()(result)
        result.ir_version = _OVERRIDABLE_INITIALIZERS_IR_VERSION
    input_count, output_count = len(result.graph.inputs), len(result.graph.outputs)
    schemas.infer_shapes(result)
    _check_request(result, of, names, suffix)

    targets = _prepare(result, of, names, suffix)
    graph, facts = result.graph, normalize(result)
    op = Emitter(graph, facts, _all_names(result) | {name + suffix for name in (of, *names)})
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    sources = {name: values[target] for name, target in targets.items()}
    graph.outputs[:] = graph.outputs[:output_count]  # `del` would leave them marked as outputs
    scaffolding = [] if trainable else graph.inputs[input_count:]

    gradients = backward(op, values[of], _seed(op.wrap(values[of]), of + suffix), sources)
    for name, tensor in gradients.items():
        shape = _declared_shape(op.wrap(sources[name]))
        _unpin(sources[name], name + suffix)
        graph.outputs.append(op.export(tensor, name + suffix))
        graph.outputs[-1].shape = shape
    for value in scaffolding:
        graph.inputs.remove(value)
    op.remove_unused()
    portable.attach(result)
    return files.like(model, result)


def _declared_shape(tensor: Tensor) -> ir.Shape | None:
    """The inferred sizes with the file's names. A number in the file may be stale."""
    if not tensor.has_rank:
        return None
    labels = tensor.value.shape
    if labels is None or len(labels) != tensor.rank:
        labels = ir.Shape([None] * tensor.rank)
    return ir.Shape(
        size if isinstance(size, int) else None if isinstance(label, int) else label
        for size, label in zip(tensor.shape, labels, strict=True)
    )


def _all_names(model: ir.Model) -> set[str]:
    values = ir.convenience.create_value_mapping(model.graph)
    return {*values, *(node.name or "" for node in model.graph.all_nodes())}


def _check_request(model: ir.Model, of: str, wrt: Sequence[str], suffix: str) -> None:
    if not isinstance(suffix, str) or not suffix:
        raise OrtactError(f"suffix must be a non-empty string, not {suffix!r}")
    if not wrt:
        raise OrtactError("wrt is empty: name at least one tensor")
    values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
    taken = set(ir.convenience.create_value_mapping(model.graph))
    asked = set()
    for name in (of, *wrt):
        if not isinstance(name, str):
            raise OrtactError(f"tensors are given by name, not as {type(name).__name__}")
        if name not in values:
            hints = "".join(
                f"; did you mean {n!r}?" for n in difflib.get_close_matches(name, values, 1)
            )
            raise OrtactError(f"the model's main graph has no tensor {name!r}{hints}")
        if (dtype := values[name].dtype) and not dtype.is_floating_point():
            raise OrtactError(f"{name!r} is of type {dtype.name.lower()}, which has no gradient")
        if name in asked:
            raise OrtactError(f"{name!r} is named twice, so {name + suffix!r} would be as well")
        if name + suffix in taken:
            raise OrtactError(f"the model already has a {name + suffix!r}: choose another suffix")
        asked.add(name)


def _prepare(model: ir.Model, of: str, wrt: Sequence[str], suffix: str) -> dict[str, str]:
    """Recognise our operators, and return the name under which each of `wrt` is then found.

    What must survive the rewriting is appended to the graph's inputs and outputs.
    """
    graph = model.graph
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    targets = {name: _pin(graph, values[name], name + suffix) for name in wrt}
    if not values[of].is_graph_output():
        graph.outputs.append(values[of])
    model.opset_imports[_PIN_DOMAIN] = 1
    raise_opset(model)
    rewrite.recognize(model)
    for node in model.graph:
        if node.domain == _PIN_DOMAIN:
            node.domain = ""
    model.opset_imports.pop(_PIN_DOMAIN, None)
    return targets


def _pin(graph: ir.Graph, value: ir.Value, spare_name: str) -> str:
    """Keep rewrites from folding `value`, merging it with an equal one or bypassing it."""
    if (producer := value.producer()) is None:
        if not value.is_graph_input():
            graph.inputs.append(value)
        return value.name or ""
    pinned = ir.Value(name=spare_name, type=value.type, shape=value.shape)
    for user, index in value.uses():
        user.replace_input_with(index, pinned)
    graph.insert_after(producer, ir.node("Identity", [value], domain=_PIN_DOMAIN, outputs=[pinned]))
    graph.outputs.append(pinned)
    return spare_name


def _unpin(value: ir.Value, spare_name: str) -> None:
    if value.name == spare_name and (pin := value.producer()) and pin.graph is not None:
        assert pin.inputs[0] is not None
        value.replace_all_uses_with(pin.inputs[0])
        pin.graph.remove(pin, safe=True)


def _seed(of: Tensor, name: str) -> Tensor:
    """The upstream gradient: a new input, or 1 for a scalar."""
    if of.has_rank and of.rank == 0:
        return of.op.constant(1, of.dtype)
    upstream = ir.Value(name=name, type=ir.TensorType(of.dtype), shape=_declared_shape(of))
    of.op.graph.inputs.append(upstream)
    of.op.facts.forms[upstream] = of.op.facts.forms[of.value]
    return of.op.wrap(upstream)

"""What to change in a model for the provider that will run it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import onnx_ir as ir

from ortact import files, portable
from ortact.operators import DOMAIN, OPERATORS
from ortact.rewrite import fusion
from ortact.rewrite.facts import is_op
from ortact.rewrite.finding import SIGNS, find
from ortact.rewrite.normalize import normalize, tidy
from ortact.rewrite.sizes import Shape
from ortact.runtime import blocked, channels_last
from ortact.runtime.providers import CPU, CUDA, Choice, cuda_status, device_of

# The CPU build lists it first among the available providers.
_TAKES_NO_NODES = "AzureExecutionProvider"


class Plan(NamedTuple):
    """`model` is None if the original will do. `shapes` ask for the blocked layout."""

    model: ir.Model | None
    providers: Choice
    shapes: Mapping[str | None, Shape | None] | None = None


def plan(model: ir.Model, providers: Choice) -> Plan:
    """Change `model` in place for the first of `providers`."""
    portable.attach(model)
    first = next((name for name in providers if name != _TAKES_NO_NODES), CPU)
    if first == CPU:
        return _for_cpu(model, providers) if _may_change(model) else Plan(None, providers)
    if first == CUDA and not cuda_status(device_of(providers[CUDA])).kernel_problem:
        promising = _may_change(model, "Conv", *fusion.CHEAP_OPS)
        return _for_cuda(model, providers) if promising else Plan(None, providers)
    # Our nodes would land on the CPU, with a copy on either side.
    return Plan(portable.standardize(model) if DOMAIN in model.opset_imports else None, providers)


def has_gradients(model: ir.Model) -> bool:
    return any(OPERATORS[node.op_type].is_gradient for node in _ours(model.graph))


def _may_change(model: ir.Model, *more_signs: str) -> bool:
    used = {node.op_type for graph in files.all_graphs(model) for node in graph}
    return DOMAIN in model.opset_imports or not used.isdisjoint((*SIGNS, *more_signs))


def _for_cpu(model: ir.Model, providers: Choice) -> Plan:
    graph, facts = model.graph, normalize(model)
    fusion.unfuse(facts, filter(_is_faster_apart, _ours(graph)))
    find(facts, graph)
    if not _ours(graph) and DOMAIN not in model.opset_imports:
        return Plan(None, providers)
    fusion.fuse(facts, graph, steps=["add_after"])
    tidy(model)
    shapes = {
        value.name: facts.shape(value) for node in graph.all_nodes() for value in node.outputs
    }
    return Plan(model, providers, shapes if blocked.pays(graph) else None)


def _for_cuda(model: ir.Model, providers: Choice) -> Plan:
    graph, facts = model.graph, normalize(model)
    find(facts, graph)
    fusion.fuse(facts, graph, cheap=fusion.CHEAP_FORMULAS[CUDA])
    options = {"prefer_nhwc": int(channels_last.pays(facts, graph)), **providers[CUDA]}
    if str(options["prefer_nhwc"]).lower() in ("1", "true"):
        channels_last.wrap(facts, graph)
    providers = {**providers, CUDA: options}
    if not _ours(graph) and DOMAIN not in model.opset_imports:
        return Plan(None, providers)
    tidy(model)
    return Plan(model, providers)


def _ours(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in graph.all_nodes() if node.domain == DOMAIN]


def _is_faster_apart(node: ir.Node) -> bool:
    """A blocked Conv adds its bias for nothing, and the CPU has no fast pooled Maxout."""
    x = node.inputs[0]
    after_conv = x is not None and x.dtype == ir.DataType.FLOAT and is_op(x.producer(), "Conv")
    return after_conv or "pool" in OPERATORS[node.op_type].fused

"""Finding our operators in existing models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar, overload

import onnx
import onnx_ir as ir

from ortact import files, portable
from ortact.errors import OrtactError
from ortact.rewrite import fusion
from ortact.rewrite.finding import find
from ortact.rewrite.normalize import normalize, tidy
from ortact.rewrite.report import Report

__all__ = ["Optimized", "Report", "optimize", "recognize"]

_Model = TypeVar("_Model", onnx.ModelProto, ir.Model)


@dataclass(frozen=True)
class Optimized(Generic[_Model]):
    model: _Model
    report: Report


@overload
def optimize(model: onnx.ModelProto, provider: str = ...) -> Optimized[onnx.ModelProto]: ...
@overload
def optimize(
    model: files.PathSource | bytes | ir.Model, provider: str = ...
) -> Optimized[ir.Model]: ...
def optimize(
    model: files.ModelSource, provider: str = "CPUExecutionProvider"
) -> Optimized[onnx.ModelProto] | Optimized[ir.Model]:
    """A copy of `model` with our operators in place of the nodes that spell them, and a report.

    The result runs everywhere. `provider` only decides whether Relu and the other cheap
    activations are fused with their bias too, which pays on "CUDAExecutionProvider".
    """
    if provider not in fusion.CHEAP_FORMULAS:
        raise OrtactError(f"provider must be {' or '.join(fusion.CHEAP_FORMULAS)}: {provider!r}")
    result = files.load(model)
    portable.attach(result)
    facts = normalize(result)
    report = find(facts, result.graph)
    report.fused = fusion.fuse(facts, result.graph, cheap=fusion.CHEAP_FORMULAS[provider])
    if report.changed:
        tidy(result)
    else:
        result = files.load(model)  # normalising alone gains nothing
    portable.attach(result)
    return Optimized(files.like(model, result), report)  # type: ignore[type-var, return-value]


def recognize(model: ir.Model) -> Report:
    """Normalise `model` in place, and leave our operators in it unfused."""
    facts = normalize(model)
    fusion.unfuse(facts, model.graph.all_nodes())
    report = find(facts, model.graph)
    tidy(model)
    return report

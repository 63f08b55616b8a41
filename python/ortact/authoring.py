"""Our nodes for `onnx.helper` and `@onnxscript.script`. `ortact.finish` completes such a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator
from onnxscript.tensor import Tensor
from onnxscript.values import Op, Opset

from ortact import nodes, schemas
from ortact.builder import GraphBuilder
from ortact.errors import OrtactError
from ortact.operators import DOMAIN, OPERATORS, VERSION

__all__ = ["make_node", "ops"]


def make_node(
    op_type: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    name: str | None = None,
    **attributes: Any,
) -> onnx.NodeProto:
    """Like `onnx.helper.make_node`, for one of our operators: checked, with every attribute."""
    node = nodes.make_node(op_type, [ir.Value(name=input) for input in inputs], **attributes)
    if len(outputs) != 1:
        raise OrtactError(f"{op_type} has one output, not {len(outputs)}")
    node.name, node.outputs[0].name = name, outputs[0]
    return ir.to_proto(node)


class _OrderedSchema:
    """ONNX lists attributes alphabetically, so a positional one would land on the wrong name."""

    def __init__(self, name: str) -> None:
        self._schema = onnx.defs.get_schema(name, VERSION, DOMAIN)
        names = (attribute.name for attribute in OPERATORS[name].attributes)
        self.attributes = {name: self._schema.attributes[name] for name in names}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._schema, name)


class _EagerOp(Op):
    """An operator that also runs when a script is called on arrays, to debug it."""

    def __call__(self, *arguments: Any, **attributes: Any) -> Tensor:
        operator = OPERATORS[self.name]
        inputs, rest = arguments[: len(operator.inputs)], arguments[len(operator.inputs) :]
        attributes |= zip((a.name for a in operator.attributes[: len(rest)]), rest, strict=True)
        arrays = [x.value if isinstance(x, Tensor) else np.asarray(x) for x in inputs]
        g = GraphBuilder()
        model = g.build(y=g.apply(self.name, *arrays, **attributes))
        with np.errstate(all="ignore"):  # a body computes both sides of a branch
            results: Any = ReferenceEvaluator(model).run(None, {})
        return Tensor(results[0])


class _Operators(Opset):
    def __getattr__(self, name: str) -> Op:
        if name not in OPERATORS:
            raise AttributeError(f"the {DOMAIN} domain has no operator {name!r}")
        schema: Any = _OrderedSchema(name)
        return _EagerOp(self, name, schema)

    def __getitem__(self, name: str) -> Op | None:
        return getattr(self, name, None)


schemas.register()
ops = _Operators(DOMAIN, VERSION)
"""Our operators inside a script, as in `ops.Maxout(x, groups=2)`."""

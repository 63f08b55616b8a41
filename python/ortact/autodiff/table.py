"""The table of gradient rules, and what a rule is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx_ir as ir

from ortact import nodes
from ortact.autodiff.tensor import Emitter, Tensor
from ortact.errors import OrtactError
from ortact.operators import DOMAIN
from ortact.rewrite.validation import find_schema


@dataclass(frozen=True)
class Step:
    """One node of the forward graph, and which of its inputs the gradient is wanted for."""

    op: Emitter
    node: ir.Node
    index: int
    upstream: Sequence[Tensor | None]
    """The gradient of each output; None where nothing flows back."""

    @property
    def x(self) -> Tensor:
        """The input whose gradient the rule returns."""
        return self.input(self.index)

    @property
    def y(self) -> Tensor:
        return self.op.wrap(self.node.outputs[0])

    @property
    def dy(self) -> Tensor:
        """The gradient of the first output, which must be the only one that has any."""
        first, *others = self.upstream
        if first is None or any(others):
            raise OrtactError("only its first output has a gradient rule")
        return first

    @property
    def attributes(self) -> dict[str, Any]:
        """The node's attributes, with the defaults of its schema."""
        if self.node.domain == DOMAIN:
            return nodes.attributes(self.node)
        schema = None if self.node.domain else find_schema(self.node.op_type, self.op.facts.opset)
        protos = [each.default_value for each in schema.attributes.values()] if schema else []
        defaults = [ir.serde.deserialize_attribute(proto) for proto in protos if proto.name]
        return {each.name: each.value for each in (*defaults, *self.node.attributes.values())}

    def input(self, index: int) -> Tensor:
        if (found := self.optional(index)) is None:
            raise OrtactError(f"its input {index} is missing")
        return found

    def optional(self, index: int) -> Tensor | None:
        value = self.node.inputs[index] if index < len(self.node.inputs) else None
        return None if value is None else self.op.wrap(value)


Rule: TypeAlias = Callable[[Step], Tensor | None]
"""Returns the gradient of `step.x`, in its type and shape, or None if that is zero everywhere."""

RULES: dict[tuple[str, str, int | None], Rule] = {}
"""By domain, operator and input. The input None stands for each one that has no rule of its own."""


def rule(*op_types: str, input: int | None = 0, domain: str = "") -> Callable[[Rule], Rule]:
    """Enter the decorated function in `RULES`, in place of any earlier rule."""

    def enter(function: Rule) -> Rule:
        RULES.update({(domain, op_type, input): function for op_type in op_types})
        return function

    return enter


def pull_back(
    op: Emitter, node: ir.Node, index: int | None, upstream: Sequence[Tensor | None]
) -> Tensor | None:
    """Apply the rule for one input of `node`. An `index` of None is a value that it captures."""
    try:
        if index is None:
            raise OrtactError("control flow has no gradient rule")
        key = (node.domain, node.op_type)
        function = RULES.get((*key, index)) or RULES.get((*key, None))
        if function is None:
            raise OrtactError(f"there is no gradient rule for its input {index}")
        return function(Step(op, node, index, upstream))
    except OrtactError as error:
        name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        raise OrtactError(
            f"cannot differentiate the {name} that makes {node.outputs[0].name!r}: {error}"
        ) from error

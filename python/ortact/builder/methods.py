"""Builder methods made from the operator table, which gives their types and documentation."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeAlias

import numpy as np
import onnx_ir as ir

from ortact.operators import OPERATORS, Formula

P = ParamSpec("P")
Operand: TypeAlias = ir.Value | np.ndarray


class Forward(Protocol[P]):
    def __call__(self, x: Operand, /, *args: P.args, **kwargs: P.kwargs) -> ir.Value: ...


class Gradient(Protocol[P]):
    def __call__(
        self, x: Operand, dy: Operand, /, *args: P.args, **kwargs: P.kwargs
    ) -> ir.Value: ...


class ActivationGradient(Protocol[P]):
    def __call__(
        self, read: Operand, dy: Operand, /, order: int = 1, *args: P.args, **kwargs: P.kwargs
    ) -> ir.Value: ...


def forward(formula: Callable[P, Formula]) -> Forward[P]:
    return _method(formula.__name__)


def gradient(formula: Callable[P, Formula]) -> Gradient[P]:
    return _method(f"{formula.__name__}Grad")


def activation_gradient(formula: Callable[P, Formula]) -> ActivationGradient[P]:
    return _method(f"{formula.__name__}Grad")


def method_name(operator: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", operator).lower()


def _method(name: str) -> Any:
    operator = OPERATORS[name]
    count = len(operator.inputs)

    def method(self: Any, /, *arguments: Any, **attributes: Any) -> ir.Value:
        if len(arguments) == count + 1 and "order" in signature.parameters:
            return self.apply(name, *arguments[:count], order=arguments[count], **attributes)
        return self.apply(name, *arguments, **attributes)

    parameter = inspect.Parameter
    signature = inspect.Signature(
        [parameter(n.lower(), parameter.POSITIONAL_ONLY) for n in ("self", *operator.inputs)]
        + [
            parameter(
                attribute.name,
                parameter.KEYWORD_ONLY,
                default=parameter.empty if attribute.default is None else attribute.default,
                annotation=attribute.type,
            )
            for attribute in operator.attributes
        ],
        return_annotation=ir.Value,
    )
    method.__signature__ = signature  # type: ignore[attr-defined]
    method.__name__ = method.__qualname__ = method_name(name)
    method.__doc__ = operator.formula.__doc__
    if operator.is_gradient:
        read = "input" if operator.inputs[0] == "X" else "output"
        method.__doc__ = f"The gradient, from the forward {read} and dY, of: {method.__doc__}"
    return method

"""Builders that write our operators as exporters do, to measure the peers on their usual input."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from ortact import GraphBuilder, nodes
from ortact.operators import OPERATORS


class StandardBuilder(GraphBuilder):
    """Mish as Softplus, Tanh and Mul; max-feature-map as Split and Max; LRN as an LRN node."""

    def apply(self, operator: str, /, *inputs: Any, **attributes: Any) -> ir.Value:
        spell = getattr(self, f"_{operator.lower()}")
        return spell(*inputs, **nodes.complete_attributes(OPERATORS[operator], attributes))

    def _mish(self, x: Any, threshold: float) -> Any:
        return self.op.Mul(x, self.op.Tanh(self.op.Softplus(x)))

    def _maxout(self, x: Any, groups: int, axis: int, strided: int) -> Any:
        assert strided
        sizes = [x.shape[axis] // groups] * groups
        return self.op.Max(*self.op.Split(x, sizes, axis=axis, _outputs=groups))

    def _lrn(self, x: Any, axis: int, before: int, **attributes: Any) -> Any:
        assert (axis, before) == (1, (attributes["size"] - 1) // 2)
        return self.op.LRN(x, **attributes)


class ExportedBuilder(StandardBuilder):
    """The same, but LRN as the chain that PyTorch exports for `nn.LocalResponseNorm`."""

    def _lrn(self, x: Any, axis: int, before: int, **attributes: Any) -> Any:
        op, size = self.op, attributes["size"]
        assert axis == 1
        squares = op.Reshape(op.Mul(x, x), [0, 1, *x.shape[1:]])
        padded = op.Pad(squares, [0, 0, before, 0, 0, 0, 0, size - 1 - before, 0, 0])
        mean = op.AveragePool(padded, kernel_shape=[size, 1, 1], strides=[1, 1, 1])
        mass = op.Add(op.Mul(op.Squeeze(mean, [1]), attributes["alpha"]), attributes["bias"])
        return op.Div(x, op.Pow(mass, self._input_to_ir_value(attributes["beta"], x)))


VARIANTS: dict[str, type[GraphBuilder]] = {
    "ortact": GraphBuilder,
    "standard": StandardBuilder,
    "exported": ExportedBuilder,
}

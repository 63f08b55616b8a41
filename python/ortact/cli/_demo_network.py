"""The demo's network, in standard operators as an exporter writes them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx

from ortact.builder import GraphBuilder

_WIDTH, _IMAGE_SIZE, _CLIP = 64, 112, 40.0


def build(batch: int) -> onnx.ModelProto:
    """From `x` to `y`: three convolutions with Mish, LRN, Maxout and SoftRelu between them."""
    g = GraphBuilder(name="demo")
    op, random = g.op, np.random.default_rng(0)

    def conv(x: Any, size: int, stride: int = 1) -> Any:
        shape = (_WIDTH, x.shape[1], size, size)
        weights = random.normal(0, math.sqrt(2 / math.prod(shape[1:])), shape)
        bias = random.normal(0, 0.1, _WIDTH)
        return op.Conv(x, weights, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    x = g.input("x", "float32", [batch, 3, _IMAGE_SIZE, _IMAGE_SIZE])
    x = op.LRN(op.Mish(conv(x, 3, stride=2)), size=5, alpha=0.1)
    x = op.Max(*op.Split(conv(x, 1), axis=1, num_outputs=2, _outputs=2))
    return g.build(y=op.Softplus(op.Clip(conv(x, 1), -_CLIP, _CLIP)))

"""Models for the benchmarks that are not in `models/`: the zoo's graphs, and a transformer.

python -m benchmarks.zoo googlenet googlenet.onnx
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

import ortact

GRAPHS = {"googlenet": "inception_v1", "zfnet": "zfnet512", "resnet50": "resnet50"}


def zoo_model(name: str, dtype: str = "float32", batch: int = 1) -> ir.Model:
    """One of the model zoo's graphs that the onnx package ships, with seeded random weights."""
    folder = Path(onnx.__file__).parent / "backend/test/data/light"
    model = ir.load(folder / f"light_{GRAPHS[name]}.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    model.ir_version = 4
    for node in graph:
        if node.op_type == "ConstantOfShape":
            shape = node.inputs[0].const_value.numpy()  # type: ignore[union-attr]
            _store(graph, node.outputs[0], _weights(random, node.outputs[0], shape).astype(dtype))
            graph.remove(node, safe=True)
        elif node.op_type == "Reshape" and node.inputs[0].const_value is None:  # type: ignore[union-attr]
            _store(graph, node.inputs[1], np.array([batch, -1]))  # type: ignore[arg-type]
    for value in list(graph.initializers.values()):
        if not value.uses():
            del graph.initializers[str(value.name)]
        elif value.const_value is not None and value.const_value.dtype == ir.DataType.FLOAT:
            _store(graph, value, value.const_value.numpy().astype(dtype, copy=False))
    for value in (*graph.inputs, *graph.outputs):
        value.dtype = ir.DataType.from_numpy(np.dtype(dtype))
        value.shape = ir.Shape([batch, *(value.shape or ())[1:]])
    return model


def transformer(dtype: str = "float32", batch: int = 1, layers: int = 4) -> ir.Model:
    """An encoder of width 256 over 128 tokens, with four heads and Relu."""
    width, tokens, heads = 256, 128, 4
    g, random = ortact.GraphBuilder(opset=18), np.random.default_rng(0)

    def dense(x: Any, inputs: int, outputs: int) -> Any:
        weight = random.standard_normal((inputs, outputs)) / math.sqrt(inputs)
        bias = 0.1 * random.standard_normal(outputs)
        return g.op.Add(g.op.MatMul(x, weight.astype(dtype)), bias.astype(dtype))

    def by_head(x: Any, *perm: int) -> Any:
        split = g.op.Reshape(dense(x, width, width), np.array([batch, tokens, heads, -1]))
        return g.op.Transpose(split, perm=list(perm))

    def add_and_normalize(x: Any, y: Any) -> Any:
        return g.op.LayerNormalization(
            g.op.Add(x, y), np.ones(width, dtype), np.zeros(width, dtype)
        )

    x = g.input("x", dtype, [batch, tokens, width])
    for _ in range(layers):
        scores = g.op.MatMul(by_head(x, 0, 2, 1, 3), by_head(x, 0, 2, 3, 1))
        scores = g.op.Softmax(g.op.Mul(scores, np.array((width / heads) ** -0.5, dtype)))
        mixed = g.op.Transpose(g.op.MatMul(scores, by_head(x, 0, 2, 1, 3)), perm=[0, 2, 1, 3])
        mixed = g.op.Reshape(mixed, np.array([batch, tokens, width]))
        x = add_and_normalize(x, dense(mixed, width, width))
        x = add_and_normalize(x, dense(g.op.Relu(dense(x, width, 4 * width)), 4 * width, width))
    return g.build_ir(y=x)


def _store(graph: ir.Graph, old: ir.Value, array: np.ndarray) -> None:
    new = ir.val(str(old.name), const_value=ir.tensor(array))
    old.replace_all_uses_with(new)
    graph.initializers.pop(str(old.name), None)
    graph.register_initializer(new)


def _weights(random: np.random.Generator, value: ir.Value, shape: np.ndarray) -> np.ndarray:
    """Weights that keep the activations' scale, so that the outputs are far from uniform."""
    (reader, index), *_ = value.uses()
    if reader.op_type == "BatchNormalization" and index in (1, 4):  # scale and variance
        return random.uniform(0.5, 0.8, shape) + (index == 4) * 0.5
    inputs = math.prod(shape[-1:] if reader.op_type == "Reshape" else shape[1:])
    return random.standard_normal(shape, np.float32) * (
        math.sqrt(2 / inputs) if inputs > 1 else 0.1
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Write one of the zoo's graphs to a file.")
    parser.add_argument("name", choices=GRAPHS)
    parser.add_argument("path")
    args = parser.parse_args()
    ortact.save(zoo_model(args.name), args.path)


if __name__ == "__main__":
    main()

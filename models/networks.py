"""CSPDarknet53, AlexNet with LRN and LightCNN-9, with seeded random weights.

Each is written once, with the builder. `build` gives it in our operators or in standard ones, and
`models.pytorch.to_module` turns it into a PyTorch module with the same weights.

    python -m models.networks cspdarknet53 cspdarknet53.onnx --variant exported
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

import ortact
from models.spellings import VARIANTS
from ortact import GraphBuilder
from ortact.operators import ELEMENT_TYPES


class Layers:
    """Layers with random weights, whose variance is `gain`² over the number of inputs."""

    def __init__(self, g: GraphBuilder, dtype: str, seed: int, thinning: int) -> None:
        self.g = g
        self._dtype = dtype
        self._random = np.random.default_rng(seed)
        self._thinning = thinning
        self._count = 0

    def conv(
        self, x: Any, width: int, size: int, gain: float, stride: int = 1, pad: int = -1
    ) -> Any:
        weights = self._weights("conv", width, (x.shape[1], size, size), gain)
        pads = [size // 2 if pad < 0 else pad] * 4
        return self.g.op.Conv(x, *weights, kernel_shape=[size] * 2, strides=[stride] * 2, pads=pads)

    def dense(self, x: Any, width: int, gain: float) -> Any:
        x = self.g.op.Flatten(x) if len(x.shape) > 2 else x
        return self.g.op.Gemm(x, *self._weights("dense", width, (x.shape[1],), gain), transB=1)

    def pool(self, x: Any, size: int) -> Any:
        return self.g.op.MaxPool(x, kernel_shape=[size] * 2, strides=[2, 2])

    def _weights(self, kind: str, width: int, inputs: tuple[int, ...], gain: float) -> list[Any]:
        self._count += 1
        width //= self._thinning
        weight = self._random.standard_normal((width, *inputs), np.float32)
        weight *= gain / math.sqrt(math.prod(inputs))
        bias = 0.1 * self._random.standard_normal(width, np.float32)
        return [
            self.g.weight(f"{kind}{self._count}.{name}", array.astype(self._dtype, copy=False))
            for name, array in (("weight", weight), ("bias", bias))
        ]


def cspdarknet53(layers: Layers, x: Any) -> Any:
    """YOLOv4's backbone, with batch normalisation folded into the convolutions."""
    g = layers.g

    def unit(x: Any, width: int, size: int, stride: int = 1, gain: float = 1.45) -> Any:
        return g.mish(layers.conv(x, width, size, gain, stride))

    x = unit(x, 32, 3)
    for width, blocks in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)):
        branch = width if blocks == 1 else width // 2
        x = unit(x, width, 3, stride=2)
        bypass, x = unit(x, branch, 1), unit(x, branch, 1)
        for _ in range(blocks):
            x = g.op.Add(x, unit(unit(x, width // 2, 1), branch, 3, gain=0.4))
        x = unit(g.op.Concat(unit(x, branch, 1), bypass, axis=1), width, 1)
    return x


def alexnet(layers: Layers, x: Any) -> Any:
    """AlexNet in one tower. The first gain makes activations large enough for LRN to matter."""
    g = layers.g
    x = layers.pool(g.lrn(g.op.Relu(layers.conv(x, 96, 11, 20, stride=4, pad=2)), size=5), 3)
    x = layers.pool(g.lrn(g.op.Relu(layers.conv(x, 256, 5, 0.6)), size=5), 3)
    for width, gain in ((384, 0.1), (384, 1.4), (256, 1.4)):
        x = g.op.Relu(layers.conv(x, width, 3, gain))
    x = layers.pool(x, 3)
    for _ in range(2):
        x = g.op.Relu(layers.dense(x, 4096, 1.2))
    return layers.dense(x, 1000, 1)


def lightcnn9(layers: Layers, x: Any) -> Any:
    """LightCNN-9 up to its face embedding. Max-feature-map is a strided Maxout of two."""

    def feature_map(x: Any) -> Any:
        return layers.g.maxout(x, groups=2, strided=1)

    x = layers.pool(feature_map(layers.conv(x, 96, 5, 1)), 2)
    previous = 48
    for width, pooled in ((96, True), (192, True), (128, False), (128, True)):
        x = feature_map(layers.conv(x, 2 * previous, 1, 0.95))
        x = feature_map(layers.conv(x, 2 * width, 3, 0.95))
        x, previous = layers.pool(x, 2) if pooled else x, width
    return feature_map(layers.dense(x, 512, 1))


@dataclass(frozen=True)
class Network:
    describe: Callable[[Layers, Any], Any]
    channels: int
    size: int
    small_size: int


NETWORKS = {
    "cspdarknet53": Network(cspdarknet53, channels=3, size=416, small_size=64),
    "alexnet": Network(alexnet, channels=3, size=224, small_size=95),
    "lightcnn9": Network(lightcnn9, channels=1, size=128, small_size=32),
}


def build(
    name: str,
    variant: str = "ortact",
    *,
    dtype: str = "float32",
    batch: int | str = "N",
    small: bool = False,
    seed: int = 0,
) -> ir.Model:
    """The network from the input `x` to the output `y`, in one of `VARIANTS`.

    A `small` one has every layer, an eighth of the channels and a small image.
    """
    network = NETWORKS[name]
    g = VARIANTS[variant](opset=22 if dtype == "bfloat16" else 18, name=name)  # for Conv's types
    size = network.small_size if small else network.size
    x = g.input("x", dtype, [batch, network.channels, size, size])
    return g.build_ir(y=network.describe(Layers(g, dtype, seed, 8 if small else 1), x))


def sample_input(model: ir.Model, batch: int = 1, seed: int = 0) -> np.ndarray:
    """Standard normal images for `model`. `batch` is used if the model leaves it open."""
    x = model.graph.inputs[0]
    assert x.shape is not None
    assert x.dtype is not None
    shape = [dim if isinstance(dim, int) else batch for dim in x.shape]
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(x.dtype.numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description="Write one of the networks to a file.")
    parser.add_argument("name", choices=NETWORKS)
    parser.add_argument("path")
    parser.add_argument("--variant", choices=VARIANTS, default="ortact")
    parser.add_argument("--dtype", choices=ELEMENT_TYPES, default="float32")
    args = parser.parse_args()
    ortact.save(build(args.name, args.variant, dtype=args.dtype), args.path)


if __name__ == "__main__":
    main()

"""The built-in rules, which enter themselves in the table when imported.

A rule may only emit operators that have rules themselves, so that gradients can be differentiated,
and that ONNX Runtime has on both the CPU and CUDA, so that the backward pass stays on its device.
"""

from ortact.autodiff.rules import (
    activations,
    arithmetic,
    convolution,
    indexing,
    losses,
    matrices,
    normalization,
    ours,
    pooling,
    reductions,
    resize,
    shaping,
)

__all__ = [
    "activations",
    "arithmetic",
    "convolution",
    "indexing",
    "losses",
    "matrices",
    "normalization",
    "ours",
    "pooling",
    "reductions",
    "resize",
    "shaping",
]

"""The losses of classifiers."""

from __future__ import annotations

import onnx_ir as ir

from ortact.autodiff.arrays import along
from ortact.autodiff.table import Step, rule
from ortact.autodiff.tensor import Tensor


@rule("NegativeLogLikelihoodLoss")
def negative_log_likelihood(s: Step) -> Tensor:
    chosen, share = _labels(s)
    return (-share).where(chosen)


@rule("SoftmaxCrossEntropyLoss")
def cross_entropy(s: Step) -> Tensor:
    chosen, share = _labels(s)
    return share * (s.op.Softmax(s.x, axis=1) - chosen.cast(s.x.dtype))


def _labels(s: Step) -> tuple[Tensor, Tensor]:
    """Where the labelled classes are, and the gradient of each sample's unweighted loss."""
    op, dy, given = s.op, s.dy.widened(), s.attributes
    labels = op.Unsqueeze(s.input(1).cast(ir.DataType.INT64), [1])
    counted = op.Not(op.Equal(labels, given.get("ignore_index", -1)))
    weights = counted.cast(dy.dtype)
    if by_class := s.optional(2):
        weights *= op.Gather(by_class.widened(), labels.where(counted))
    if given["reduction"] == "none":
        dy = op.Unsqueeze(dy, [1])
    elif given["reduction"] == "mean":
        dy /= op.ReduceSum(weights)
    classes = along(op.arange(s.x.dims[1]), 1, s.x.rank)
    return op.Equal(labels, classes), (dy * weights).where(counted).cast(s.x.dtype)

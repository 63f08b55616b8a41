"""Reverse-mode differentiation of ONNX models."""

from ortact.autodiff import rules
from ortact.autodiff.table import RULES, Step, rule
from ortact.autodiff.tensor import Tensor
from ortact.autodiff.transform import gradient

__all__ = ["RULES", "Step", "Tensor", "gradient", "rule", "rules"]

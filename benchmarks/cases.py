"""One operator on one tensor: what the kernel benchmarks time."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

from benchmarks import one_node
from ortact.operators import OPERATORS, Operator

# Factors on standard normal inputs, given the type's limits.
SCALES: dict[str, Callable[[torch.finfo], float]] = {
    "normal": lambda _: 3.0,
    "denormal": lambda info: info.tiny / 8,
    "tails": lambda _: 100.0,
}


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    values: str = "normal"
    offset: int = 0  # elements between an aligned address and each tensor

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.name]

    @property
    def megabytes(self) -> float:
        return math.prod(self.shape) * self.dtype.itemsize / 1e6

    def __str__(self) -> str:
        words = [self.name, str(self.dtype).removeprefix("torch."), "x".join(map(str, self.shape))]
        words += [f"{name}={value:g}" for name, value in self.attributes.items()]
        words += [self.values] * (self.values != "normal")
        return " ".join(words + [f"offset={self.offset}"] * (self.offset != 0))


@dataclasses.dataclass
class Operands:
    """A case's tensors on a device."""

    case: Case
    device: str
    threads: int = 1

    @cached_property
    def inputs(self) -> list[torch.Tensor]:
        case = self.case
        x = self._random(case.shape, SCALES[case.values](torch.finfo(case.dtype)))
        shapes = {
            "B": [case.shape[case.attributes.get("axis", 1) % len(case.shape)]],
            "R": case.shape,
            "dY": one_node.forward_shape(case.name, case.shape, **case.attributes),
        }
        return [x, *(self._random(shapes[role], 1) for role in case.operator.inputs[1:])]

    @cached_property
    def output(self) -> torch.Tensor:
        case = self.case
        return self._empty(one_node.output_shape(case.name, case.shape, **case.attributes)).zero_()

    def _empty(self, shape: Any) -> torch.Tensor:
        count = self.case.offset + math.prod(shape)
        flat = torch.empty(count, dtype=self.case.dtype, device=self.device)
        return flat[self.case.offset :].view(shape)

    def _random(self, shape: Any, scale: float) -> torch.Tensor:
        """A long random sequence, repeated: drawing gigabytes would outlast the timing."""
        generator = torch.Generator(self.device).manual_seed(len(shape))
        tensor = self._empty(shape)
        flat, period = tensor.view(-1), min(tensor.numel(), 100_003)
        drawn = torch.randn(period, generator=generator, dtype=torch.float64, device=self.device)
        whole = len(flat) - len(flat) % period
        flat[:whole].view(-1, period).copy_((drawn * scale).to(tensor.dtype))
        flat[whole:] = flat[: len(flat) - whole]
        return tensor

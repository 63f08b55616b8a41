"""What a rewrite replaced, and what it left."""

from __future__ import annotations

import collections
import dataclasses
import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Replacement:
    """`nodes` nodes that computed `output` became one `operator`."""

    operator: str
    output: str
    nodes: int
    attributes: dict[str, float]


@dataclass(frozen=True)
class NearMiss:
    """The nodes that compute `output` resemble `operator`, but stay for `reason`."""

    operator: str
    output: str
    reason: str


@dataclass
class Report:
    """`replaced` lists the operators found, and `fused` those that then took in neighbours."""

    replaced: list[Replacement] = field(default_factory=list)
    fused: list[Replacement] = field(default_factory=list)
    left: list[NearMiss] = field(default_factory=list)

    @property
    def changed(self) -> bool:
        return bool(self.replaced or self.fused)

    def counts(self) -> dict[str, int]:
        """How many of each operator were found."""
        return dict(collections.Counter(entry.operator for entry in self.replaced))

    def to_dict(self) -> dict[str, object]:
        """The report for JSON, which has no infinity: such a threshold is the string "inf"."""
        result = dataclasses.asdict(self)
        for entry in (*result["replaced"], *result["fused"]):
            for name, value in entry["attributes"].items():
                entry["attributes"][name] = str(value) if math.isinf(value) else value
        return result

    def __str__(self) -> str:
        return (
            "\n".join(
                [
                    *(f"{e.operator} replaces {e.nodes} at {e.output!r}" for e in self.replaced),
                    *(f"{e.operator} fuses {e.nodes} at {e.output!r}" for e in self.fused),
                    *(f"{e.operator} left at {e.output!r}: {e.reason}" for e in self.left),
                ]
            )
            or "nothing to rewrite"
        )

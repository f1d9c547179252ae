"""An upper bound with its kind and assumptions."""

import math
from dataclasses import dataclass
from typing import Literal

from manyarms.wording import rounded_up

Kind = Literal[
    "guarantee", "certificate", "estimate", "conditional", "unproved", "vacuous", "false", "unknown"
]


@dataclass(frozen=True)
class Bound:
    """An upper bound on regret.

    A *guarantee* is proved. A *certificate* comes from sampling and holds with probability
    `confidence`. An *estimate* promises nothing. A published result may be *conditional* on more
    than it states, *unproved*, *vacuous* because its assumptions leave no regret, or *false*. Where
    nothing can be said, it is *unknown*, and infinite.
    """

    value: float
    kind: Kind
    name: str
    assumptions: tuple[str, ...] = ()
    confidence: float | None = None

    @classmethod
    def unknown(cls, name: str) -> "Bound":
        return cls(math.inf, "unknown", name)

    @property
    def known(self) -> bool:
        return self.kind != "unknown"

    @property
    def label(self) -> str:
        """Such as "95% certificate"."""
        return self.kind if self.confidence is None else f"{100 * self.confidence:g}% {self.kind}"

    def __str__(self) -> str:
        if not self.known:
            return f"unknown ({self.name})"
        value = self.value if self.kind == "estimate" else rounded_up(self.value, 4)
        shown = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return f"{shown} ({self.label}: {self.name})"

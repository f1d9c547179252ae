"""A number that cannot be shown without its standing."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["guarantee", "certificate", "estimate", "conditional", "false"]


@dataclass(frozen=True)
class Bound:
    """An upper bound on regret.

    A *guarantee* is proved. A *certificate* comes from sampling and holds with probability
    `confidence`. An *estimate* promises nothing. A published result that is unproved or wrong
    is *conditional* or *false*.
    """

    value: float
    kind: Kind
    name: str
    assumptions: tuple[str, ...] = ()
    confidence: float | None = None

    def __str__(self) -> str:
        level = "" if self.confidence is None else f"{100 * self.confidence:g}% "
        value = f"{self.value:,.0f}" if abs(self.value) >= 1000 else f"{self.value:.4g}"
        return f"{value} ({level}{self.kind}: {self.name})"

"""Every bound on one problem, with its status or the assumption that it lacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from manyarms.errors import LimitError, UnsupportedError
from manyarms.protocols import Bound
from manyarms.protocols.bound import Kind

RESULTS: dict[str, Kind] = {
    "G0": "guarantee",
    "G1": "guarantee",
    "G2": "guarantee",
    "G2, fixed set": "guarantee",
    "G3": "guarantee",
    "trivial": "guarantee",
    "DV Proposition 1": "guarantee",
    "DV Theorem 2": "guarantee",
    "DV Theorem 3": "false",
    "DV Theorem 4": "conditional",
    "chained, as measured": "guarantee",
    "GROS Theorem 1": "vacuous",
    "GROS Theorem 2": "vacuous",
    "GROS Corollary 1": "vacuous",
    "GROS Proposition 3": "vacuous",
}
"""Each bound on total regret, with its status."""


EXACT = ("the truth is drawn from the model's prior", "rewards follow the model, with no drift")
FIXED_SET = "every action is eligible in every round"


def require(condition: object, failure: str) -> None:
    """Raise `UnsupportedError` with this reason unless a bound's assumption holds."""
    if not condition:
        raise UnsupportedError(failure)


@dataclass(frozen=True)
class Terms:
    """How the bandit is played: the arguments of `guarantee`, checked."""

    rounds: int
    refresh: int
    fixed_set: bool
    context_dim: int
    context_norm: float
    max_norm: float | None = None

    def require_fixed_set(self) -> None:
        require(self.fixed_set and not self.context_dim, "it needs one fixed set of actions")

    def require_refresh(self, refresh: int) -> None:
        require(self.refresh == refresh, f"it needs refresh={refresh}")

    def proved(self, name: str, value: float, *assumptions: str) -> Bound:
        played = f"draws come from the exact posterior, with refresh={self.refresh}"
        if FIXED_SET not in assumptions:
            assumptions += ("eligible sets and contexts do not depend on the truth or the draw",)
        if self.max_norm is not None:
            assumptions += (f"no action is longer than {self.max_norm:.4g}",)
        return Bound(float(value), "guarantee", name, (*EXACT, played, *assumptions))


class Unmet(NamedTuple):
    """A bound that does not apply, or that was too costly to evaluate."""

    name: str
    kind: Kind
    reason: str


@dataclass(repr=False)
class BoundTable(Sequence[Bound]):
    """The bounds that could be evaluated, in a sequence. `unmet` has all the others."""

    bounds: list[Bound] = field(default_factory=list)
    unmet: list[Unmet] = field(default_factory=list)

    def add(self, name: str, evaluate: Callable[[], Bound]) -> None:
        try:
            self.bounds.append(evaluate())
        except (UnsupportedError, LimitError) as error:
            self.unmet.append(Unmet(name, RESULTS[name], str(error)))

    def fill_rest(self, reason: str) -> "BoundTable":
        """Give this reason for every result that has not been entered."""
        entered = {entry.name for entry in self.bounds} | {entry.name for entry in self.unmet}
        self.unmet += [Unmet(*item, reason) for item in RESULTS.items() if item[0] not in entered]
        return self

    def __len__(self) -> int:
        return len(self.bounds)

    def __getitem__(self, which: Any) -> Any:
        return self.bounds[which]

    def __repr__(self) -> str:
        lines = [str(bound) for bound in sorted(self.bounds, key=lambda bound: bound.value)]
        lines += [f"n/a ({kind}: {name}): {reason}" for name, kind, reason in self.unmet]
        return "\n".join(lines)

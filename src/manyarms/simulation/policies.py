"""The policies that a simulation can play, and their names."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from manyarms.checks import positive, probability, whole_number
from manyarms.errors import InputError
from manyarms.protocols import Space


@dataclass(frozen=True)
class Thompson:
    """Thompson sampling. A `refresh` here overrides the simulation's."""

    refresh: int | None = None

    def __post_init__(self) -> None:
        if self.refresh is not None:
            object.__setattr__(self, "refresh", whole_number("refresh", self.refresh))

    def __str__(self) -> str:
        if self.refresh is None:
            return "Thompson sampling"
        steps = {1: "one", 2: "two"}.get(self.refresh, self.refresh)
        return f"{steps}-step TS"


@dataclass(frozen=True)
class Uniform:
    """Any action, at random."""

    def __str__(self) -> str:
        return "uniform"


@dataclass(frozen=True)
class Greedy:
    """The action of highest posterior mean, or with chance `epsilon` one at random."""

    epsilon: float = 0.0

    def __post_init__(self) -> None:
        if self.epsilon != 0:
            probability("epsilon", self.epsilon)

    def __str__(self) -> str:
        return f"ε-greedy (ε = {self.epsilon:g})" if self.epsilon else "greedy"


@dataclass(frozen=True)
class LinUCB:
    """The action whose posterior mean plus `width` standard deviations is highest."""

    width: float = 2.5

    def __post_init__(self) -> None:
        if positive("width", self.width) > 8:
            raise InputError(f"width must be at most 8 standard deviations, not {self.width!r}")

    def __str__(self) -> str:
        return f"LinUCB (width {self.width:g})"


@dataclass(frozen=True)
class IndependentArms:
    """Thompson sampling that ignores features: every action has a posterior of its own."""

    def __str__(self) -> str:
        return "independent-arm TS"


@dataclass(frozen=True)
class Custom:
    """A user's policy. `start(space, seed)` gives an object with `choose` and `observe`."""

    start: Callable[[Space, int], Any]
    name: str

    def __str__(self) -> str:
        return self.name


Policy = Thompson | Uniform | Greedy | LinUCB | IndependentArms | Custom

NAMED: dict[str, Policy] = {
    "ts": Thompson(),
    "two-step": Thompson(2),
    "linucb": LinUCB(),
    "greedy": Greedy(),
    "epsilon-greedy": Greedy(0.05),
    "independent": IndependentArms(),
    "uniform": Uniform(),
}


def as_policy(policy: Any) -> Policy:
    """A policy from itself, its name, a function that starts one, or None for TS."""
    if policy is None:
        return Thompson()
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, str) and policy in NAMED:
        return NAMED[policy]
    if policy in (Thompson, Uniform, Greedy, LinUCB, IndependentArms):
        return as_policy(policy())
    if callable(policy):
        name = getattr(policy, "__name__", "<lambda>")
        return Custom(policy, "your policy" if name == "<lambda>" else name)
    raise InputError(
        f"a policy must be one of {', '.join(NAMED)}, or a function of (space, seed) that returns "
        f"an object with choose and observe, not {policy!r}"
    )


def as_policies(policies: Any) -> list[Policy]:
    """One policy or several, each once."""
    several = isinstance(policies, Iterable) and not isinstance(policies, str)
    by_name: dict[str, Policy] = {}
    for policy in map(as_policy, policies if several else [policies]):
        if by_name.setdefault(str(policy), policy) != policy:
            raise InputError(
                f"two policies are called {str(policy)!r}; name each with Custom(start, name)"
            )
    return list(by_name.values())

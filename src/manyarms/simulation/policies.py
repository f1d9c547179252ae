"""The policies that a simulation can play, and their names."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from manyarms import rules
from manyarms.checks import positive, probability, whole_number
from manyarms.errors import InputError
from manyarms.protocols import Model, Space
from manyarms.rules.auto import default_rule
from manyarms.rules.identity import check_rule, is_thompson
from manyarms.rules.names import names_a_rule, parse_rule


@dataclass(frozen=True)
class Thompson:
    """Thompson sampling. A `refresh` here overrides the simulation's."""

    refresh: int | None = None
    rule = rules.Thompson()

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
    rule = rules.Greedy()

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
        rules.UpperBound(positive("width", self.width))

    @property
    def rule(self) -> rules.UpperBound:
        return rules.UpperBound(self.width)

    def __str__(self) -> str:
        return f"LinUCB (width {self.width:g})"


@dataclass(frozen=True)
class ByRule:
    """A `Bandit` with this rule. A `refresh` here overrides the simulation's."""

    rule: rules.Rule
    refresh: int | None = None

    def __str__(self) -> str:
        rule = self.rule
        # The default repr holds an address, which differs from one process to the next.
        name = type(rule).__name__ if type(rule).__repr__ is object.__repr__ else repr(rule)
        if type(rule) is rules.Auto:
            name = "the default model"
        elif rule == rules.Thompson():
            name = str(Thompson())
        return f"{name} with refresh {self.refresh:,}" if self.refresh else name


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


BanditPolicy = Thompson | Greedy | LinUCB | ByRule
"""Those that a `Bandit` plays, with their `rule`."""
Policy = BanditPolicy | Uniform | IndependentArms | Custom

NAMED: dict[str, Policy] = {
    "ts": Thompson(),
    "two-step": Thompson(2),
    "linucb": LinUCB(),
    "greedy": Greedy(),
    "epsilon-greedy": Greedy(0.05),
    "independent": IndependentArms(),
    "uniform": Uniform(),
}


def as_policy(policy: Any, model: Model) -> Policy:
    """A policy from itself, its name, a rule, a function that starts one, or None for "ts".

    The answer is a `Thompson` just when it is Thompson sampling under a stated model.
    """
    read = _read(policy)
    if isinstance(read, Thompson) and model.learns_prior:
        return ByRule(default_rule(model), read.refresh)
    if isinstance(read, ByRule) and not model.learns_prior and is_thompson(read.rule, model):
        return Thompson(read.refresh)
    return read


def studied(policy: Any, rule: Any, model: Model) -> Policy:
    """The policy that the arguments `policy` and `rule` describe."""
    if policy is not None and rule is not None:
        raise InputError("give policy or rule, not both; the other can be among the baselines")
    return as_policy(policy if rule is None else check_rule(rule), model)


def _read(policy: Any) -> Policy:
    if policy is None:
        return Thompson()
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, str) and policy in NAMED:
        return NAMED[policy]
    if isinstance(policy, str) and names_a_rule(policy):
        return ByRule(parse_rule(policy))
    if isinstance(policy, rules.Rule):
        return ByRule(policy)
    if policy in (Thompson, Uniform, Greedy, LinUCB, IndependentArms):
        return _read(policy())
    if isinstance(policy, type) and issubclass(policy, rules.Rule):
        raise InputError(f"give a rule, not its class: write {policy.__name__}()")
    if callable(policy):
        name = getattr(policy, "__name__", "<lambda>")
        return Custom(policy, "your policy" if name == "<lambda>" else name)
    raise InputError(
        f"a policy must be one of {', '.join(NAMED)}, a rule, or a function of (space, seed) that "
        f"returns an object with choose and observe, not {policy!r}"
    )


def listed(policies: Any) -> list[Any]:
    several = isinstance(policies, Iterable) and not isinstance(policies, str)
    return [*policies] if several else [policies]


def _same(first: Policy, second: Policy) -> bool:
    try:
        return first == second
    except ValueError:  # settings that are arrays have no single answer
        return False


def as_policies(policies: Any, model: Model) -> list[Policy]:
    """One policy or several, each once."""
    by_name: dict[str, Policy] = {}
    for given in listed(policies):
        policy = as_policy(given, model)
        if not _same(by_name.setdefault(str(policy), policy), policy):
            remedy = (
                "make your rule a dataclass, or give it a __repr__ that shows its settings"
                if isinstance(policy, ByRule)
                else "name each with Custom(start, name)"
            )
            raise InputError(
                f"two policies are called {str(policy)!r}. If they are one, pass the same object "
                f"each time; if not, {remedy}"
            )
    return list(by_name.values())

"""What is proved about Thompson sampling with a given space and model."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from manyarms import limits
from manyarms.checks import positive, whole_number
from manyarms.errors import InputError, UnsupportedError
from manyarms.models.finite import Finite
from manyarms.models.linear import Linear
from manyarms.protocols import Bound, Model, Space
from manyarms.protocols.model import check_model
from manyarms.protocols.space import check_space
from manyarms.rules import Rule
from manyarms.rules.identity import is_thompson, rule_for
from manyarms.theory import published
from manyarms.theory.bound_table import FIXED_SET, BoundTable, Terms, require
from manyarms.theory.finite_bounds import FiniteBounds
from manyarms.theory.gaussian import gaussian_setting, largest_norm
from manyarms.theory.scope import require_model, require_search

_OFFERED = ("G0", "G1", "G2", "G2, fixed set", "G3", "trivial")
Evaluations = dict[str, Callable[[], Bound]]


def _linear(space: Space, model: Linear, terms: Terms) -> Evaluations:
    rounds, refresh = terms.rounds, terms.refresh
    dim, norm = terms.context_dim, terms.context_norm
    setting = cache(
        lambda: gaussian_setting(
            space, model, context_dim=dim, context_norm=norm, max_norm=terms.max_norm
        )
    )

    def constants() -> str:
        return f"d = {setting().dim}, σ = {model.noise_sd:.4g} and v = {setting().variance:.4g}"

    def fixed_set() -> Bound:
        terms.require_fixed_set()
        require(space.schema.size, "it needs finitely many actions")
        value = setting().fixed_set_bound(rounds, refresh)
        return terms.proved("G2, fixed set", value, FIXED_SET, constants())

    def trivial() -> Bound:
        require(space.schema.size == 1, "a Gaussian prior leaves the gaps unbounded")
        return terms.proved("trivial", 0)

    def unit_ball() -> Bound:
        terms.require_fixed_set()
        terms.require_refresh(2)
        require(
            (space.schema.dim or space.schema.sparse) and largest_norm(space) <= 1 + 1e-6,
            "it needs |a| ≤ 1",
        )
        return published.gros_proposition_3(setting().dim, rounds)

    return {
        "G2": lambda: terms.proved("G2", setting().bound(rounds, refresh), constants()),
        "G2, fixed set": fixed_set,
        "trivial": trivial,
        "GROS Proposition 3": unit_ball,
    }


def _finite(space: Space, model: Finite, terms: Terms) -> Evaluations:
    bounds = FiniteBounds(space, model, terms)
    return {
        "G0": bounds.g0,
        "G1": bounds.g1,
        "G3": bounds.g3,
        "trivial": bounds.trivial,
        "DV Proposition 1": bounds.dv_proposition_1,
        "DV Theorem 2": bounds.dv_theorem_2,
        "DV Theorem 3": bounds.dv_theorem_3,
        "DV Theorem 4": bounds.dv_theorem_4,
        "chained, as measured": bounds.chained,
        "GROS Theorem 1": bounds.gros_theorem_1,
        "GROS Theorem 2": bounds.gros_theorem_2,
        "GROS Corollary 1": bounds.gros_corollary_1,
        "GROS Proposition 3": bounds.gros_proposition_3,
    }


def _evaluations(
    space: Space, model: Model | None, rule: Rule | None, terms: Terms
) -> tuple[Evaluations, str]:
    """The bounds that suit this kind of model, and why the others do not."""
    check_space(space)
    if model is not None:
        check_model(model)
    name = "the default model" if model is None else type(model).__name__
    if model is None or not model.exact:
        return {}, f"the draws of {name} do not come from an exact posterior"
    if not is_thompson(rule_for(model, rule), model):
        return {}, f"the proofs are for Thompson() as it is, not {rule!r}"
    if not isinstance(model, Linear | Finite):
        return {}, f"{name} is neither Linear nor Finite"
    try:
        require_model(model, Linear if isinstance(model, Linear) else Finite)
        require_search(space)
    except UnsupportedError as error:
        return {}, str(error)
    if isinstance(model, Linear):
        return _linear(space, model, terms), "it needs a Finite model"
    if terms.max_norm is not None:
        return {}, "max_norm needs a Linear model"
    return _finite(space, model, terms), "it needs a Linear model"


def _terms(
    rounds: int, refresh: int, fixed_set: bool, context_dim: int, context_norm: float | None
) -> Terms:
    rounds = whole_number("rounds", rounds, limit=limits.ROUNDS**2)
    context_dim = whole_number("context_dim", context_dim, least=0, limit=limits.COLUMNS)
    if (context_norm is None) != (context_dim == 0):
        raise InputError("give context_dim and context_norm, the largest |context|, together")
    norm = positive("context_norm", context_norm or 0, zero=True)
    return Terms(rounds, whole_number("refresh", refresh), fixed_set, context_dim, norm)


def guarantee(
    space: Space,
    model: Model | None,
    rounds: int,
    refresh: int = 1,
    *,
    rule: Rule | None = None,
    fixed_set: bool = True,
    context_dim: int = 0,
    context_norm: float | None = None,
    max_norm: float | None = None,
) -> Bound:
    """The smallest proved bound on a `Bandit`'s total regret, averaged over the model's prior.

    It is the least of G0 to G3 and the trivial bound. It does not cover `half_life`, `once`,
    `distinct`, slates, `candidates` outside the space, or `minimize` with a `Finite`. For batches
    of `choose_many(n)`, `refresh` is n. If rewards arrive up to k rounds late, add k to it and
    pass `fixed_set=False`.

    Args:
        rule: the bandit's. Only `Thompson()` is covered, and `Auto()`, which is then the same.
        fixed_set: False if the eligible actions change from round to round, as with `among`.
        context_dim, context_norm: how many numbers a context has, and their largest norm.
        max_norm: under `Linear`, cover any actions up to this length, if as many as the space has.

    Raises:
        UnsupportedError: if none of G0 to G3 applies. It names the assumptions that failed.
    """
    terms, table = _terms(rounds, refresh, fixed_set, context_dim, context_norm), BoundTable()
    if max_norm is not None:
        terms = replace(terms, max_norm=positive("max_norm", max_norm))
    evaluations, otherwise = _evaluations(space, model, rule, terms)
    for name in filter(evaluations.__contains__, _OFFERED):
        table.add(name, evaluations[name])
    if all(bound.name == "trivial" for bound in table):
        failures = [f"{name}: {why}" for name, _, why in table.unmet if name != "trivial"]
        raise UnsupportedError(
            f"no guarantee applies: {'; '.join(failures) or otherwise}. "
            "For a certificate or an estimate, use manyarms.simulate"
        )
    return min(table.bounds, key=lambda bound: (bound.value, bound.name != "trivial"))


def all_bounds(
    space: Space,
    model: Model | None,
    rounds: int,
    refresh: int = 1,
    *,
    rule: Rule | None = None,
    fixed_set: bool = True,
    context_dim: int = 0,
    context_norm: float | None = None,
) -> BoundTable:
    """Every bound, the papers' included, with its status or the reason why it does not apply."""
    terms, table = _terms(rounds, refresh, fixed_set, context_dim, context_norm), BoundTable()
    evaluations, otherwise = _evaluations(space, model, rule, terms)
    for name, evaluate in evaluations.items():
        table.add(name, evaluate)
    return table.fill_rest(otherwise)

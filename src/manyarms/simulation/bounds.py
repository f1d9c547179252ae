"""Which guarantee and which certificate hold for a simulation, or why none does."""

import math
from typing import Any, NamedTuple

import numpy as np

from manyarms import theory
from manyarms.errors import UnsupportedError
from manyarms.models.linear import Linear
from manyarms.protocols import Bound
from manyarms.protocols.space import replaced_search
from manyarms.simulation.policies import Thompson
from manyarms.simulation.problem import Entry, Problem
from manyarms.simulation.world import World

_GAUSSIAN = (
    "θ comes from the model's Gaussian prior, and the noise is the model's",
    "draws are from the exact posterior, and the search is exact",
    "regret is averaged over the prior",
)
_MOST_PAIRS = 20_000


class CertificateTerms(NamedTuple):
    """What a certificate averages over runs, and where it clips. Neither depends on the runs."""

    by_optimism: bool
    """Whether the score is a run's total optimism, or else its regret."""
    cap: float
    clipping_loss: float
    name: str
    assumptions: tuple[str, ...]


def _contexts(problem: Problem) -> dict[str, Any]:
    if (pool := problem.contexts) is None:
        return {}
    return {"context_dim": pool.shape[1], "context_norm": np.linalg.norm(pool, axis=1).max()}


def _gaussian(problem: Problem) -> theory.GaussianSetting:
    assert isinstance(problem.model, Linear)
    try:
        return theory.gaussian_setting(problem.space, problem.model, **_contexts(problem))
    except UnsupportedError as error:
        raise UnsupportedError(f"no certificate: {error}") from None


def _largest_gap(problem: Problem) -> float:
    """The most that any round can lose in any world: infinite if that is not known."""
    truth, space = problem.truth, problem.space.private()
    contexts = np.empty((1, 0)) if problem.contexts is None else problem.contexts

    def width(world: World) -> float:
        return float((world.extreme(space, contexts, 1) - world.extreme(space, contexts, -1)).max())

    known = min(truth.mean_range(), truth.max_gap or math.inf)
    if math.isfinite(known) and len(contexts) * truth.count_worlds() > _MOST_PAIRS:
        return known
    return max(map(width, truth.all_worlds(problem.schema)), default=known)


def certificate_terms(problem: Problem, entry: Entry) -> CertificateTerms:
    """Raise `UnsupportedError`, with the reason, if no certificate is valid."""
    if problem.weighs_goals:
        raise UnsupportedError("no certificate: with goals or limits there is only an estimate")
    if problem.scores_optimism(entry.policy):
        setting = problem.prepare("gaussian", lambda: _gaussian(problem))
        length = entry.rounds, problem.schedule_of(entry.policy).span
        name = "betting on the draws' optimism"
        return CertificateTerms(
            True, setting.cap(*length), setting.clipping_loss(*length), name, _GAUSSIAN
        )
    if not problem.schema.listed and (change := replaced_search(problem.space)):
        raise UnsupportedError(
            f"no certificate: {change}, so the best action, which regret is measured from, is "
            "not known. If the search is exact, set exact_when_linear = True in the subclass"
        )
    gap = problem.prepare("gap", lambda: _largest_gap(problem))
    if not math.isfinite(gap):
        if not problem.plays_linear_thompson(entry.policy):
            reason = "this is not Thompson sampling under a Linear model"
        else:
            reason = str(problem.mismatch)
        remedy = "" if problem.truth.unbounded() else " If they have a limit, give it as max_gap."
        raise UnsupportedError(
            f"no certificate: {reason}, and the gaps between mean rewards have no known limit. "
            f"The mean regret is an estimate.{remedy}"
        )
    promised = " (your max_gap)" if gap == problem.truth.max_gap else ""
    assumptions = (
        f"no round can lose more than {gap:.4g}{promised}",
        f"the truth is {problem.truth}, with {problem.truth.noise}",
        "regret is averaged over independent runs",
    )
    return CertificateTerms(False, entry.rounds * gap, 0.0, "betting on bounded gaps", assumptions)


def guarantee(problem: Problem, entry: Entry) -> Bound:
    """Raise `UnsupportedError`, with the reason, if no proved bound applies."""
    if not problem.model.exact:
        name = type(problem.model).__name__
        raise UnsupportedError(f"no guarantee: the draws of {name} are not from an exact posterior")
    if not isinstance(entry.policy, Thompson):
        raise UnsupportedError(f"no guarantee: the bounds are for TS, not {entry.policy}")
    if problem.mismatch:
        raise UnsupportedError(f"no guarantee: {problem.mismatch}")
    schedule = problem.schedule_of(entry.policy)
    if not schedule.periodic and not isinstance(problem.model, Linear):
        raise UnsupportedError("no guarantee: with late rewards, only Linear has one here")
    contexts = _contexts(problem)
    # A late reward is paid for as in a longer batch, but only in the form for changing sets.
    fixed = schedule.periodic and not contexts
    return problem.prepare(
        f"guarantee {entry.rounds} {schedule}",
        lambda: theory.guarantee(
            problem.space, problem.model, entry.rounds, schedule.span, fixed_set=fixed, **contexts
        ),
    )

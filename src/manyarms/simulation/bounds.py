"""Which guarantee and which certificate hold for a simulation, or why none does."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from manyarms import theory
from manyarms.errors import UnsupportedError
from manyarms.models.gaussian.design import Design, Matrix
from manyarms.models.gaussian.model import GaussianModel
from manyarms.models.linear import Linear
from manyarms.protocols import Bound, Floats, Plan
from manyarms.protocols.space import replaced_search
from manyarms.simulation.problem import Entry, Problem
from manyarms.simulation.truths import PriorTruth
from manyarms.simulation.world import PLAIN, World, world_of
from manyarms.theory.gaps import GapTail
from manyarms.theory.gaussian import prior_spread

_GAUSSIAN = (
    "θ comes from the model's Gaussian prior, and the noise is the model's",
    "draws are from the exact posterior, and the search is exact",
    "regret is averaged over the prior",
)
_MOST_PAIRS = 20_000
_CENTRING_STEPS = 1e10
# Run i is clipped at a gap that is passed with a chance of 1/(i + this). Any choice is valid.
_RUNS_AHEAD = 20


class CertificateTerms(NamedTuple):
    """What a certificate averages over runs, and where it clips. Neither depends on the runs."""

    by_optimism: bool
    """Whether the score is a run's total optimism, or else its regret."""
    clipping: Callable[[int], tuple[Floats, Floats]]
    """For each of so many runs: its cap, and the most by which that lowers its score's mean."""
    name: str
    assumptions: tuple[str, ...]


def _always(cap: float, loss: float) -> Callable[[int], tuple[Floats, Floats]]:
    return lambda runs: (np.full(runs, cap), np.full(runs, loss))


def lengths(problem: Problem) -> dict[str, Any]:
    """What the bounds of `theory` must be told of the contexts, and of fresh actions."""
    known: dict[str, Any] = {}
    if (pool := problem.contexts) is not None:
        known |= {"context_dim": pool.shape[1], "context_norm": np.linalg.norm(pool, axis=1).max()}
    if problem.fresh:
        if problem.fresh.longest is None:
            raise UnsupportedError("each run draws its actions; give their longest as max_norm")
        known["max_norm"] = problem.fresh.longest
    return known


def _extremes(problem: Problem, world: World) -> tuple[Floats, Floats]:
    """The lowest and the highest mean in each context."""
    space = problem.space.private()
    contexts = np.empty((1, 0)) if problem.contexts is None else problem.contexts
    return world.extreme(space, contexts, -1), world.extreme(space, contexts, 1)


def _largest_gap(problem: Problem) -> float:
    """The most that any round can lose in any world: infinite if that is not known."""
    truth, contexts = problem.truth, 1 if problem.contexts is None else len(problem.contexts)
    known = min(truth.mean_range(), truth.max_gap or math.inf)
    if problem.fresh or (math.isfinite(known) and contexts * truth.count_worlds() > _MOST_PAIRS):
        return known
    ends = (_extremes(problem, world) for world in truth.all_worlds(problem.schema))
    return max((float((high - low).max()) for low, high in ends), default=known)


def _deviation_from_centre(problem: Problem, model: GaussianModel) -> float:
    """The largest prior deviation of a row's score less the rows' mean score, if that is cheap."""
    design = Design.of(problem.schema)
    steps = (len(problem.rows) + design.size) * design.size**2
    if problem.fresh or design.context or not problem.schema.listed or steps > _CENTRING_STEPS:
        return math.inf

    def parts() -> Iterator[Floats]:
        for rows in problem.rows.blocks():
            yield from (part for _, part in Matrix(design, rows, None).parts())

    centre = sum(part.sum(axis=0) for part in parts()) / len(problem.rows)
    root = model.prior(design.size)[1]
    return max(float(np.linalg.norm((part - centre) @ root, axis=1).max()) for part in parts())


def _gap_tail(problem: Problem) -> GapTail:
    truth, schema, known = problem.truth, problem.schema, lengths(problem)
    assert isinstance(truth, PriorTruth)
    assert isinstance(truth.model, GaussianModel)
    assert truth.stated_response is not None
    prior = prior_spread(problem.space, truth.model, **known)
    if problem.fresh:
        mean = np.broadcast_to(truth.model.prior_mean or 0.0, prior.dim)
        centres = -(reach := prior.longest * float(np.linalg.norm(mean))), reach
    else:
        expected = truth.model.start(schema, Plan()).expected
        low, high = _extremes(problem, world_of(expected, PLAIN, schema))
        centres = float(low.min()), float(high.max())
    deviation = math.sqrt(prior.variance)
    if truth.stated_response.link.name == "identity":
        # What all the scores share, such as an intercept, then opens no gap.
        deviation = min(deviation, _deviation_from_centre(problem, truth.model))
    tail = GapTail.of(truth.stated_response.__call__, centres, deviation, prior.dim, prior.actions)
    if not tail.finite:
        raise UnsupportedError("the prior is so wide that the tail of its mean rewards overflows")
    return tail


def _by_optimism(problem: Problem, entry: Entry) -> CertificateTerms:
    model = problem.model
    assert isinstance(model, Linear)
    setting = problem.prepare(
        "gaussian", lambda: theory.gaussian_setting(problem.space, model, **lengths(problem))
    )
    length = entry.rounds, problem.schedule_of(entry.policy).span
    clipping = _always(setting.cap(*length), setting.clipping_loss(*length))
    return CertificateTerms(True, clipping, "betting on the draws' optimism", _GAUSSIAN)


def _by_gaps(problem: Problem, entry: Entry) -> CertificateTerms:
    truth, rounds = problem.truth, entry.rounds
    if not problem.schema.listed and (change := replaced_search(problem.space)):
        raise UnsupportedError(
            f"{change}, so the best action, which regret is measured from, is "
            "not known. If the search is exact, set exact_when_linear = True in the subclass"
        )
    worlds = (
        f"the truth is {truth}, with {truth.noise}",
        "regret is averaged over independent runs",
    )
    if math.isfinite(gap := problem.prepare("gap", lambda: _largest_gap(problem))):
        limit = f"no round can lose more than {gap:.4g}" + " (your max_gap)" * (
            gap == truth.max_gap
        )
        clipping = _always(rounds * gap, 0.0)
        return CertificateTerms(False, clipping, "betting on bounded gaps", (limit, *worlds))
    if not truth.unbounded():
        raise UnsupportedError(
            "the gaps between mean rewards have no known limit or tail, so the mean regret is an "
            "estimate. If they have a limit, give it as max_gap."
        )
    tail = problem.prepare("tail", lambda: _gap_tail(problem))

    def rising(runs: int) -> tuple[Floats, Floats]:
        gaps, excesses = tail.at(1 / (_RUNS_AHEAD + np.arange(runs)))
        return rounds * gaps, rounds * excesses

    return CertificateTerms(False, rising, "betting on gaps with a Gaussian tail", worlds)


def certificate_terms(problem: Problem, entry: Entry) -> CertificateTerms:
    """Raise `UnsupportedError`, with the reason, if no certificate is valid."""
    if problem.weighs_goals:
        raise UnsupportedError("no certificate: with goals or limits there is only an estimate")
    try:
        terms = (_by_optimism if problem.scores_optimism(entry.policy) else _by_gaps)(
            problem, entry
        )
    except UnsupportedError as error:
        raise UnsupportedError(f"no certificate: {error}") from None
    if problem.fresh and problem.fresh.max_norm:
        promise = f"no action is longer than {problem.fresh.max_norm:g} (max_norm)"
        return terms._replace(assumptions=(*terms.assumptions, promise))
    return terms


def guarantee(problem: Problem, entry: Entry) -> Bound:
    """Raise `UnsupportedError`, with the reason, if no proved bound applies."""
    if not problem.model.exact:
        name = type(problem.model).__name__
        raise UnsupportedError(f"no guarantee: the draws of {name} are not from an exact posterior")
    if not problem.plays_thompson(entry.policy):
        raise UnsupportedError(f"no guarantee: the bounds are proved for TS, not {entry.policy}")
    if problem.mismatch:
        raise UnsupportedError(f"no guarantee: {problem.mismatch}")
    schedule = problem.schedule_of(entry.policy)
    if not isinstance(problem.model, Linear) and (problem.fresh or not schedule.periodic):
        why = "fresh actions" if problem.fresh else "late rewards"
        raise UnsupportedError(f"no guarantee: with {why}, only Linear has one here")
    try:
        known = lengths(problem)
    except UnsupportedError as error:
        raise UnsupportedError(f"no guarantee: {error}") from None
    # A late reward is paid for as in a longer batch, but only in the form for changing sets.
    fixed = schedule.periodic and problem.contexts is None
    return problem.prepare(
        f"guarantee {entry.rounds} {schedule}",
        lambda: theory.guarantee(
            problem.space, problem.model, entry.rounds, schedule.span, fixed_set=fixed, **known
        ),
    )

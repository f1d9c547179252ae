"""Upper confidence bounds: the action whose mean plus some standard deviations is best."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from manyarms.checks import positive
from manyarms.errors import ExhaustedError, InputError
from manyarms.kernels.rules.reach import reach
from manyarms.protocols import (
    Contexts,
    EffectsPosterior,
    Floats,
    Ints,
    Posterior,
    Rows,
    Scores,
    Spread,
    WeightPosterior,
)
from manyarms.protocols.overrides import trusted
from manyarms.rules.refining import refined, worth_of_doubt
from manyarms.rules.rule import Request, Rule, Scorer, Search
from manyarms.scores.blend import for_each
from manyarms.scores.weights import Weights
from manyarms.spaces.ball import Ball
from manyarms.threads import one_blas_thread
from manyarms.tuning import TUNING

WIDEST = 8
_ROWS_AT_ONCE = 4096
# Rows, and rows per choice: with the best means; and of those, with the best upper bounds.
_SHORTLIST, _FINALISTS = (270, 10), (100, 5)
_PLANNED_TOGETHER = 384
"""The finalists' covariance grows with the square of this."""
TIES_BY_LOT = Spread(0.0, 0.0, 1e-6, 1e-6, 0.0)


@runtime_checkable
class _NormalScores(Protocol):
    def score_moments(self, rows: Rows, contexts: Contexts | None) -> tuple[Floats, Floats]: ...


@dataclass(frozen=True, slots=True)
class Bounds(Scores):
    """One score: an end of each action's credible interval."""

    posterior: Posterior
    contexts: Contexts | None
    width: float
    """In standard deviations. Below 0, it is the lower end."""
    sign: float = 1.0

    def __len__(self) -> int:
        return 1

    def __getitem__(self, which: slice) -> "Bounds":
        return self

    def __neg__(self) -> "Bounds":
        return replace(self, sign=-self.sign)

    def values(self, rows: Rows) -> Floats:
        if isinstance(posterior := self.posterior, EffectsPosterior):
            # Its predictions stop at the rewards' limits, where many actions would tie.
            bounds = np.array(posterior.expected(self.contexts).values(rows))
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                part = slice(start, start + _ROWS_AT_ONCE)
                variance = posterior.variance(rows[part], self.contexts, posterior.honest)
                bounds[0, part] += self.width * np.sqrt(variance)
            return self.sign * bounds
        if isinstance(posterior, _NormalScores):
            # So do those behind a steep link.
            mean, sd = posterior.score_moments(rows, self.contexts)
            return self.sign * (mean + self.width * sd)[None]
        level = 2 * NormalDist().cdf(abs(self.width)) - 1
        _, low, high = posterior.predict(rows, self.contexts, level)
        return self.sign * (high if self.width > 0 else low)[None]


@dataclass(frozen=True)
class UpperBound(Rule):
    """The best end of a credible interval. Under the default model, a distinct batch is spread.

    Args:
        width: in standard deviations, at most 8. By default it is 2, but with a `horizon` it
            starts higher and falls to 0 in the last batch.
    """

    width: float | None = None

    def __post_init__(self) -> None:
        if self.width is not None and positive("width", self.width) > WIDEST:
            raise InputError(
                f"width must be at most {WIDEST} standard deviations, not {self.width!r}"
            )

    def repeating_width(self, spent: int, left: int | None) -> float:
        """The width where actions can be chosen again."""
        return self.width or (TUNING.width if left is None else min(reach(spent, left), WIDEST))

    def _width(self, search: Search, request: Request) -> float:
        if self.width is not None:
            return self.width
        if search.space.continuous:
            return TUNING.range_width / (2 if request.left == 0 else 1)
        if request.left is None or request.horizon is None or not request.once:
            return self.repeating_width(request.spent, request.left)
        return TUNING.first_width * request.left / max(request.horizon - request.n, 1)

    def is_random(self, posterior: Posterior, search: Search, request: Request) -> bool:
        return False

    def scorer(self, posterior: Posterior, search: Search, request: Request) -> Scorer:
        width, sign = max(self._width(search, request), 1e-9), request.sign
        bound: Callable[[Contexts | None], Scores] = partial(Bounds, posterior, width=sign * width)
        whole_ball = search.whole and isinstance(search.space, Ball)
        if (
            whole_ball
            and isinstance(posterior, WeightPosterior)
            and not isinstance(posterior, EffectsPosterior)
        ):
            bound = partial(_on_ball, posterior, width, sign)
        return lambda _, n, contexts: for_each(bound, n, contexts)

    @trusted
    def choose(self, posterior: Posterior, search: Search, request: Request) -> NDArray[Any]:
        if not (isinstance(posterior, EffectsPosterior) and can_plan(search, request)):
            return super().choose(posterior, search, request)
        with one_blas_thread():
            return _plan(posterior, search, request, self._width(search, request))


def _on_ball(
    posterior: WeightPosterior, width: float, sign: float, contexts: Contexts | None
) -> Weights:
    """The most hopeful weights within `width` deviations. Their best point has the best bound."""
    mean, covariance = posterior.ellipsoid()
    context = np.append(1.0, () if contexts is None else contexts.numbers)
    terms = np.kron(context, np.eye(len(mean) // len(context)))
    shape = width**2 * terms @ covariance @ terms.T
    return Weights(sign * farthest_point(sign * terms @ mean, shape)[None])


def farthest_point(centre: Floats, shape: Floats) -> Floats:
    """The point farthest from the origin of the ellipsoid centre + shape^½ u, |u| ≤ 1."""
    from scipy.optimize import brentq  # slow to import, and needed only here

    with one_blas_thread():
        squares, axes = np.linalg.eigh(shape)
    if (longest := squares[-1]) <= 0:
        return centre
    squares, along = np.maximum(squares / longest, 0), axes.T @ centre / np.sqrt(longest)
    # A nudge along the longest axis picks one of two equally far points.
    along[-1] = along[-1] if abs(along[-1]) > 1e-12 else 1e-12

    def excess(log_shift: float) -> float:
        return float(np.log(squares @ (along / (np.exp(log_shift) + (1 - squares))) ** 2))

    limits = np.log([abs(along[-1]) / 2, 2 * np.linalg.norm(along)])
    shift = np.exp(brentq(excess, *limits))
    return np.asarray(axes @ (along * (1 + shift) / (shift + (1 - squares))) * np.sqrt(longest))


def can_plan(search: Search, request: Request) -> bool:
    """Whether the request is for distinct rows in one context, which can be planned together."""
    one_context = request.contexts is None or len(request.contexts) == 1
    # On a grid too large to list, no shortlist tries as many new levels as draws do.
    has_rows = search.listed or (search.space.continuous and search.space.schema.size is not None)
    distinct = request.once or request.distinct or is_plate_on_ranges(search, request)
    return distinct and one_context and has_rows


def is_plate_on_ranges(search: Search, request: Request) -> bool:
    """Whether it is a batch with no context, on ranges that have room for its places to differ."""
    space = search.space
    if not (space.continuous and request.n > 1 and request.contexts is None):
        return False
    return request.distinct or (search.whole and request.n <= len(space.offered()))


def _places(rule: tuple[int, int], n: int) -> int:
    """How many rows compete for n places."""
    return rule[0] + rule[1] * min(n, _PLANNED_TOGETHER // 2)


def _plan(posterior: EffectsPosterior, search: Search, request: Request, width: float) -> Ints:
    """A batch, in parts. One search ranks the best means for them all."""
    stream, _, contexts = request.draws(0, request.n)
    means, rng = posterior.draw_with(TIES_BY_LOT, stream, 1, contexts), stream.generator()
    # On ranges the best means are all much the same action, so rows by lot take their place.
    continuous, most = search.space.continuous, min(request.n, _PLANNED_TOGETHER)
    size = _places(_SHORTLIST, most)
    leaders, by_lot = (most, 4 * size) if continuous else (size, size // 2)
    ranking = search.top(means, leaders + request.n - most).index[0]
    if len(ranking := ranking[ranking >= 0]) < request.n:
        raise ExhaustedError.of(request.n, len(ranking))
    chosen: Ints = ranking[:0]
    while n := min(request.n - len(chosen), most):
        rivals = np.append(ranking[:leaders], search.at_random(rng, by_lot))
        part = _plan_part(posterior, search, request, width, means, rivals, chosen, n, rng)
        chosen, ranking = np.append(chosen, part), ranking[~np.isin(ranking, part)]
    return chosen


def _plan_part(
    posterior: EffectsPosterior,
    search: Search,
    request: Request,
    width: float,
    means: Scores,
    rivals: Ints,
    chosen: Ints,
    n: int,
    rng: np.random.Generator,
) -> Ints:
    """The next n places, from `rivals` and, on ranges, the rows near the best of them."""
    contexts, continuous = request.contexts, search.space.continuous
    waiting = [
        search.rows(chosen[-_PLANNED_TOGETHER:]),
        *([request.pending()] if request.pending else []),
    ]
    pending, experience = Rows.joined(waiting)[-_PLANNED_TOGETHER:], posterior.experience()
    error, first = experience.residual + experience.noise / 2, len(pending)
    widths, finalists = np.full(n, width), _places(_SHORTLIST if continuous else _FINALISTS, n)
    if continuous:
        error *= TUNING.range_error
        widths *= 1 + TUNING.range_fan * np.linspace(-1, 1, n) * (n > 1)

    def planned(index: Ints) -> Ints:
        rows = search.rows(short := np.setdiff1d(index, np.append(chosen, -1)))
        mean = request.sign * means.values(rows)[0]
        joint = posterior.joint(Rows.joined([pending, rows]) if first else rows, contexts)
        worth = worth_of_doubt(search.space.schema, rows, first=not experience.results)
        bounds = mean + width * worth * np.sqrt(joint.variance[first:])
        final = np.argsort(-bounds, kind="stable")[:finalists]
        if continuous:
            final = np.union1d(final, np.argsort(-mean)[:n])
        covariance = joint.covariance(np.append(np.arange(first), first + final))
        places = _in_turn(mean[final], covariance, error, np.outer(widths, worth[final]))
        return np.asarray(short[final[places]])

    return refined(search, planned, rivals, rng)


def _in_turn(mean: Floats, covariance: Floats, error: float, widths: Floats) -> Ints:
    """n places in `mean`, each with the best bound as if the results of those before it were in.

    Those results are not needed for that (Desautels, Krause and Burdick, 2014). The first rows of
    `covariance` are of pending actions, which count as before all. `widths` is n × `mean`.
    """
    first = len(covariance) - len(mean)
    mean, batch = np.append(np.full(first, -np.inf), mean), np.arange(first + len(widths))
    roots, variance = np.zeros((len(batch), len(mean))), covariance.diagonal().copy()
    for turn in range(len(batch)):
        if turn >= first:
            reach = widths[turn - first] * np.sqrt(np.abs(variance[first:]))
            batch[turn] = first + (mean[first:] + reach).argmax()
        mean[best := batch[turn]] = -np.inf
        shared = covariance[best] - roots[:turn, best] @ roots[:turn]
        roots[turn] = shared / np.sqrt(abs(variance[best]) + error + 1e-9)
        variance -= roots[turn] ** 2
    return batch[first:] - first

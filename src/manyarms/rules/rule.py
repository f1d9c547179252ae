"""What a rule is given, and how its scores become batches of choices."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms.errors import ExhaustedError, InputError
from manyarms.protocols import (
    Contexts,
    Floats,
    Found,
    Ints,
    Posterior,
    Rows,
    RowSet,
    Scores,
    Stream,
)

QuickDraw = Callable[[int, int, Floats | None], Floats | None]
"""(key, decision's number, context) to one score's weights, or None to take the long way."""

# Each score of a distinct batch needs as many runners-up as there are scores before it.
_DISTINCT_AT_ONCE = 128


class Search(ABC):
    """The eligible actions. A higher score is better, or a lower one if the bandit minimises."""

    listed: bool
    """Whether every action can be scored in one pass."""

    @abstractmethod
    def top(self, scores: Scores, k: int = 1, taken: RowSet | None = None) -> Found:
        """The best k actions under each score, but for those `taken`. Values are the scores' own."""

    @abstractmethod
    def rows(self, found: Ints | Floats) -> Rows:
        """The features of row numbers or points that `top` found."""

    @abstractmethod
    def count(self) -> float:
        """About how many there are. Infinite if they are points."""

    @abstractmethod
    def at_random(self, rng: np.random.Generator, count: int) -> Ints:
        """Up to `count` row numbers."""


@dataclass(slots=True)
class Request:
    """What is asked of a rule."""

    n: int
    """How many choices."""
    stream: Stream
    """All randomness. Choice i should take its own from draw `stream.first` + i."""
    contexts: Contexts | None = None
    """One for all the choices, or one for each."""
    distinct: bool = False
    """Whether the choices must differ."""
    once: bool = False
    """Whether no action will ever be chosen again."""
    sign: float = 1.0
    """-1 if low rewards are sought."""
    spent: int = 0
    """The rounds played before these."""
    horizon: int | None = None
    """The planned number of rounds in all."""
    pending: Callable[[], Rows] | None = None
    """Gives the actions that were chosen under `once` and have no result yet."""

    @property
    def left(self) -> int | None:
        """The rounds planned after these. None if there is no plan, or it has been overrun."""
        planned = self.horizon is not None and self.spent < self.horizon
        return max(self.horizon - self.spent - self.n, 0) if self.horizon and planned else None

    def draws(self, start: int, count: int) -> tuple[Stream, int, Contexts | None]:
        """The stream, number and contexts of the choices from `start` on."""
        contexts = self.contexts
        if contexts is not None and len(contexts) > 1:
            contexts = contexts[np.arange(start, start + count) % len(contexts)]
        return Stream(self.stream.key, self.stream.first + start), count, contexts


Scorer = Callable[[Stream, int, Contexts | None], Scores]
"""(stream, n, contexts) to n scores, as `Posterior.draw` is."""


class Rule(ABC):
    """Frozen settings for deciding. A subclass defines `scorer`, or overrides `choose`."""

    def scorer(self, posterior: Posterior, search: Search, request: Request) -> Scorer:
        """A source of scores. Each choice is the best eligible action under a score of its own."""
        raise NotImplementedError(f"{type(self).__name__} must define scorer or choose")

    def choose(self, posterior: Posterior, search: Search, request: Request) -> NDArray[Any]:
        """`request.n` row numbers or points."""
        scorer, step = self.scorer(posterior, search, request), posterior.draws_at_once
        if request.distinct:
            return _distinct(scorer, search, request, min(step, _DISTINCT_AT_ONCE))
        parts: list[NDArray[Any]] = []
        for start in range(0, request.n, step):
            found = search.top(scorer(*request.draws(start, min(step, request.n - start))))
            if found.points is None and found.index[-1, 0] < 0:
                raise ExhaustedError.of(request.n, 0)
            parts.append(found.winners)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def rehearse(self, posterior: Posterior, search: Search, request: Request, times: int) -> Ints:
        """`times` × `request.n` row numbers: what `choose` gives with successive randomness."""
        size, step = request.n, min(posterior.draws_at_once, _DISTINCT_AT_ONCE)
        if size > step or not self.is_random(posterior, search, request):
            streams = (request.draws(turn * size, size)[0] for turn in range(times))
            return np.array(
                [self.choose(posterior, search, replace(request, stream=s)) for s in streams]
            )
        scorer, step = self.scorer(posterior, search, request), step // size * size
        step, chosen = posterior.draws_at_once if size == 1 else step, []
        for start in range(0, times * size, step):
            index = search.top(
                scorer(*request.draws(start, min(step, times * size - start))), size
            ).index
            if index[-1, -1] < 0:
                raise ExhaustedError.of(size, int((index[-1] >= 0).sum()))
            chosen += map(_in_turn, index.reshape(-1, size, size))
        return np.array(chosen)

    def is_random(self, posterior: Posterior, search: Search, request: Request) -> bool:
        """Whether choices come from independent random scores, and so have propensities."""
        return type(self).choose is Rule.choose

    def quick_draw(self, posterior: Posterior, size: float) -> QuickDraw | None:
        """A lean twin of `scorer`, for single choices from all of a space of `size` actions."""
        return None


def _in_turn(rankings: Ints) -> list[int]:
    """Each ranking's best row that the rankings before it have left."""
    taken: dict[int, None] = {}
    for ranking in rankings.tolist():
        taken[next(row for row in ranking if row not in taken)] = None
    return [*taken]


def _distinct(scorer: Scorer, search: Search, request: Request, step: int) -> Ints:
    """Each score takes the best action that is left."""
    chosen: list[int] = []
    for start in range(0, request.n, step):
        count = min(step, request.n - start)
        taken = RowSet(chosen) if chosen else None
        index = search.top(scorer(*request.draws(start, count)), count, taken).index
        if index[-1, -1] < 0:
            raise ExhaustedError.of(request.n, start + int((index[-1] >= 0).sum()))
        chosen += _in_turn(index)
    return np.array(chosen)


def check_rule(rule: object) -> None:
    """Refuse an argument that is not a rule."""
    if not isinstance(rule, Rule):
        raise InputError(
            f"rule must be a rule, such as manyarms.rules.Thompson(), not {rule!r:.60}"
        )

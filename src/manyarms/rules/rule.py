"""What a rule is given, and how its scores become batches of choices."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms.errors import ExhaustedError, InputError
from manyarms.kernels.random import substream
from manyarms.protocols import (
    Bools,
    Contexts,
    Floats,
    Found,
    Ints,
    Listing,
    Plan,
    Posterior,
    Rows,
    RowSet,
    Scores,
    Space,
    Spread,
    Stream,
)
from manyarms.protocols.overrides import is_trusted, trusted

QuickDraw = Callable[[int, int, Floats | None], Floats | None]
"""(key, decision's number, context) to one score's weights, or None to take the long way."""

# Each score of a distinct batch needs as many runners-up as there are scores before it.
_DISTINCT_AT_ONCE = 128
_OWN_DRAWS = 0x6F776E


class Search(ABC):
    """The eligible actions. A higher score is better, or a lower one if the bandit minimises."""

    space: Space

    @property
    @abstractmethod
    def listed(self) -> bool:
        """Whether every action can be scored in one pass."""

    @property
    @abstractmethod
    def whole(self) -> bool:
        """Whether every action of `space` is eligible, and no other."""

    @abstractmethod
    def top(self, scores: Scores, k: int = 1, taken: RowSet | None = None) -> Found:
        """The best k actions under each score, less those `taken`. Values are the scores' own."""

    @abstractmethod
    def rows(self, found: Ints | Floats) -> Rows:
        """The features of row numbers or points that `top` found."""

    @abstractmethod
    def count(self) -> float:
        """About how many there are. Infinite if they are points."""

    @abstractmethod
    def allows(self, index: Ints) -> Bools:
        """Which of these row numbers are eligible. False where the space cannot tell."""

    @abstractmethod
    def at_random(self, rng: np.random.Generator, count: int) -> Ints:
        """The eligible ones of `count` row numbers drawn at random. They may repeat."""

    def listing(self) -> Listing | None:
        """The eligible actions with their features, if they are few enough to score in full."""
        return None

    def near(self, index: Ints, rng: np.random.Generator) -> Ints:
        """Eligible rows at random distances from these. None unless the space is `continuous`."""
        return index[:0]

    @abstractmethod
    def check(self, found: Any, request: "Request") -> NDArray[Any]:
        """`found` as row numbers or points. Raise unless they are eligible and as requested."""


def rounds_left(horizon: int | None, spent: int, n: int) -> int | None:
    """The rounds planned after n more. None if there is no plan, or it has been overrun."""
    return None if horizon is None or spent >= horizon else max(horizon - spent - n, 0)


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
    left: int | None = None
    """The rounds planned after these. None if there is no plan, or it has been overrun."""
    pending: Callable[[], Rows] | None = None
    """Gives the actions that were chosen under `once` and have no result yet."""
    in_context: bool = False
    """Whether it has a context or slots. Until one has a result, `contexts` is still None."""

    def own_stream(self, place: int) -> Stream:
        """For choice `place` alone: a stream from which it may take any number of draws."""
        return Stream(
            substream(substream(self.stream, _OWN_DRAWS), self.stream.first + place).key, 0
        )

    def generator(self, place: int) -> np.random.Generator:
        """For choice `place` alone: random numbers that are independent of its draws."""
        return np.random.default_rng([self.stream.key, self.stream.first + place])

    def draws(self, start: int, count: int) -> tuple[Stream, int, Contexts | None]:
        """The stream, number and contexts of the choices from `start` on."""
        contexts = self.contexts
        if contexts is not None and len(contexts) > 1:
            contexts = contexts[np.arange(start, start + count) % len(contexts)]
        return Stream(self.stream.key, self.stream.first + start), count, contexts


Scorer = Callable[[Stream, int, Contexts | None], Scores]
"""(stream, n, contexts) to n scores, as `Posterior.draw` is."""


class Rule:
    """Frozen settings for deciding. A subclass defines `scorer`, or else overrides `choose`."""

    @property
    def searches(self) -> int:
        """About how many scores are searched for each choice. It steers the search's cache only."""
        return 1

    def scorer(self, posterior: Posterior, search: Search, request: Request) -> Scorer:
        """A source of scores. Each choice is the best eligible action under a score of its own."""
        raise InputError(f"the rule {type(self).__name__} must define scorer or choose")

    @trusted
    def choose(self, posterior: Posterior, search: Search, request: Request) -> NDArray[Any]:
        """`request.n` row numbers or points. What an override returns is checked."""
        scorer, step = self.scorer(posterior, search, request), posterior.draws_at_once
        step = min(step, _DISTINCT_AT_ONCE) if request.distinct else step
        parts: list[NDArray[Any]] = []
        for start in range(0, request.n, step):
            scores = self._scores(scorer, request, start, min(step, request.n - start))
            if request.distinct:
                taken = RowSet(np.concatenate(parts).tolist()) if parts else None
                rankings = search.top(scores, len(scores), taken).index
                _require_full(rankings, request.n, start)
                parts.append(np.array(_in_turn(rankings)))
            else:
                if (found := search.top(scores)).points is None:
                    _require_full(found.index, request.n)
                elif not np.isfinite(found.points).all():
                    raise InputError(f"the scores of {type(self).__name__} are not all finite")
                parts.append(found.winners)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _scores(self, scorer: Scorer, request: Request, start: int, count: int) -> Scores:
        scores: object = scorer(*request.draws(start, count))
        if not isinstance(scores, Scores) or len(scores) != count:
            given = len(scores) if isinstance(scores, Scores) else f"a {type(scores).__name__}"
            raise InputError(
                f"the scorer of {type(self).__name__} was asked for {count} Scores but gave {given}"
            )
        return scores

    def is_random(self, posterior: Posterior, search: Search, request: Request) -> bool:
        """Whether choices are random, each made in the same way, and so have propensities.

        By default they are if they come from `scorer`.
        """
        return type(self).choose is Rule.choose

    def rehearse(self, posterior: Posterior, search: Search, request: Request, times: int) -> Ints:
        """`times` × `request.n` row numbers: what `choose` gives with successive randomness."""
        size = request.n
        step = min(posterior.draws_at_once, _DISTINCT_AT_ONCE if size > 1 else times) // size * size
        scored = is_trusted(self.choose) and type(self).scorer is not Rule.scorer
        if not (step and scored and self.is_random(posterior, search, request)):
            streams = (request.draws(turn * size, size)[0] for turn in range(times))
            again = (replace(request, stream=stream) for stream in streams)
            return np.array([self.checked_choice(posterior, search, each) for each in again])
        # The scores of several batches share one search.
        scorer = self.scorer(posterior, search, request)
        batches: list[Ints] = []
        for start in range(0, times * size, step):
            scores = self._scores(scorer, request, start, min(step, times * size - start))
            _require_full(rankings := search.top(scores, size).index, size)
            if size > 1:
                rankings = np.array([*map(_in_turn, rankings.reshape(-1, size, size))])
            batches.append(rankings)
        return np.concatenate(batches)

    def choose_with_chances(
        self, posterior: Posterior, search: Search, request: Request, draws: int, slate: bool
    ) -> tuple[Ints, Floats] | None:
        """`choose` and its propensities, or None if it has no better way to those than to count
        rehearsals. In a `slate` they are of each position, and otherwise of one at random."""
        return None

    def checked_choice(
        self, posterior: Posterior, search: Search, request: Request
    ) -> NDArray[Any]:
        """`choose`, refusing an override's answer unless it meets the request."""
        found = self.choose(posterior, search, request)
        if is_trusted(self.choose):
            return found
        try:
            return search.check(found, request)
        except InputError as error:
            raise InputError(f"{type(self).__name__}.choose: {error}") from None

    def quick_draw(self, posterior: Posterior, size: float) -> QuickDraw | None:
        """A lean twin of `scorer`, for single choices from all of a space of `size` actions."""
        return None

    def quick_spread(self, posterior: Posterior, plan: Plan) -> Callable[[int], Spread] | None:
        """Another, if `scorer` is `draw_with` under a spread: that, from the number of actions."""
        return None


def _in_turn(rankings: Ints) -> list[int]:
    """Each ranking's best row that the rankings before it have left."""
    taken: dict[int, None] = {}
    for ranking in rankings.tolist():
        taken[next(row for row in ranking if row not in taken)] = None
    return [*taken]


def _require_full(rankings: Ints, wanted: int, chosen: int = 0) -> None:
    if rankings[-1, -1] < 0:
        raise ExhaustedError.of(wanted, chosen + int((rankings[-1] >= 0).sum()))

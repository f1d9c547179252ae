"""Making choices with their propensities, replaying logged ones, and drawing trial ones."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from manyarms.bandit import log
from manyarms.bandit.choices import Choices, Offer
from manyarms.bandit.context_keys import Reading
from manyarms.bandit.contexts import ContextCoder
from manyarms.bandit.engine import Engine
from manyarms.bandit.learner import Learner
from manyarms.bandit.same import choose_alike, shared_columns
from manyarms.bandit.searching import SpaceSearch
from manyarms.errors import ExhaustedError, InputError
from manyarms.protocols import Contexts, Ints, Posterior, Rows, Stream
from manyarms.rules import Request
from manyarms.rules.rule import rounds_left


def _request(
    engine: Engine,
    n: int,
    stream: Stream,
    contexts: Contexts | None,
    distinct: bool,
    made: int,
    in_context: bool,
) -> Request:
    """The rule's request for n choices, which come after `made` others."""
    plan, pending = engine.plan, None
    spent = max(made, len(engine.tried), engine.log.results)
    left = rounds_left(plan.horizon, spent, n)
    if engine.pending:
        pending = partial(_pending_rows, engine)
    sign = -1.0 if plan.minimize else 1.0
    return Request(
        n,
        stream,
        contexts,
        distinct,
        plan.once,
        sign,
        spent,
        plan.horizon,
        left,
        pending,
        in_context,
    )


def _pending_rows(engine: Engine) -> Rows:
    return engine.space.rows(np.array([*engine.pending], np.int64))


def _places_by_context(request: Request) -> list[list[int]]:
    """The choices that share each distinct context."""
    if (contexts := request.contexts) is None or len(contexts) == 1:
        return [[*range(request.n)]]
    places = defaultdict[bytes, list[int]](list)
    for at, row in enumerate(np.hstack([contexts.numbers, contexts.codes])):
        places[row.tobytes()].append(at)
    return [*places.values()]


@dataclass(slots=True)
class _Asking:
    """Puts requests to the rule, all with the same posterior and eligible actions."""

    engine: Engine
    coder: ContextCoder
    learner: Learner
    offer: Offer
    slate: bool

    def posterior(self, request: Request) -> Posterior:
        if self.engine.weighed is None:
            return self.learner.posterior
        return self.engine.beliefs(self.coder, self.learner, request.stream, request.contexts)

    def choose(self, request: Request, draws: int) -> tuple[Any, list[float] | None]:
        """Row numbers, positions or points, and their propensities if they have any."""
        engine, search, posterior = self.engine, self.offer.search, self.posterior(request)
        if draws and (
            both := engine.rule.choose_with_chances(posterior, search, request, draws, self.slate)
        ):
            return both[0], both[1].tolist()
        found = engine.rule.checked_choice(posterior, search, request)
        if draws and engine.rule.is_random(posterior, search, request):
            return found, self._shares(request, found.tolist(), draws)
        return found, None

    def rehearse(self, request: Request, times: int) -> Ints:
        return self.engine.rule.rehearse(self.posterior(request), self.offer.search, request, times)

    def _shares(self, request: Request, found: list[int], draws: int) -> list[float]:
        """The share of `draws` or more exchangeable draws, its own among them, that agree with
        each choice. For an action of chance p, 1{chosen} / share has the mean 1 − (1 − p)^draws."""
        stream = Stream(self.engine.rehearsal_key, request.stream.first * draws)
        alike = _places_by_context(request)
        if self.slate or (request.distinct and len(alike) > 1):
            # Each position has its own distribution, so whole batches are drawn.
            others = self.rehearse(replace(request, stream=stream), draws - 1)
            return [*((1 + (others == found).sum(axis=0)) / draws).tolist()]
        shares, size = [0.0] * request.n, request.n if request.distinct else 1
        for places in alike:
            pool, contexts = [found[at] for at in places], request.draws(places[0], 1)[2]
            if (more := math.ceil((draws - len(pool)) / size)) > 0:
                again = replace(request, n=size, stream=stream, contexts=contexts)
                pool += self.rehearse(again, more).ravel().tolist()
                stream = Stream(stream.key, stream.first + more * size)
            counts = Counter(pool)
            for at in places:
                shares[at] = counts[found[at]] / len(pool)
        return shares


def decide(
    engine: Engine,
    n: int,
    context: Any,
    among: Any,
    exclude: Any,
    *,
    slate: bool = False,
    distinct: bool = False,
    candidates: Any = None,
    same: Any = None,
    first: int | None = None,
    draws: int = 0,
    skip_unknown: bool = False,
    allow_short: bool = False,
) -> Choices:
    """As `Bandit.decide`. With `candidates`, the actions are positions in them."""
    slots = [*range(n)] if slate else None
    coder, learner = engine.shaped("context", context, slots)
    shared = [] if same is None else shared_columns(engine.known, same)
    if not n:
        return Choices([], [], [], None, None, [], [])
    reading = coder.read("context", context, n, slots)
    contexts = coder.code(reading)
    if distinct := (slate or distinct or engine.plan.once) and n > 1:
        engine.require_rows("a distinct batch")
    if candidates is None:
        offer = Offer.of(engine, among, exclude, skip_unknown)
        if offer.search.among is None and not distinct and contexts is None:
            engine.prune_if_due(n)
    elif among is not None:
        raise InputError("give among or candidates, not both")
    else:
        offer = Offer.of_candidates(engine, candidates, exclude)
    if shared:
        if offer.own is not None:
            raise InputError("give same or candidates with features of their own, not both")
        engine.require_rows("same")
    number = engine.decisions if first is None else first
    asking, in_context = _Asking(engine, coder, learner, offer, slate), slate or context is not None

    def choose(count: int) -> tuple[Any, list[float] | None]:
        some = contexts if contexts is None or count == n else contexts[:count]
        stream = Stream(engine.key, number)
        request = _request(engine, count, stream, some, distinct and count > 1, number, in_context)
        if not shared:
            return asking.choose(request, draws if engine.counted and not request.once else 0)
        posterior = asking.posterior(request)
        alike = choose_alike(engine.known, shared, engine.rule, posterior, offer.search, request)
        return alike, None

    try:
        found, propensities = choose(n)
    except ExhaustedError as error:
        if not allow_short or error.left is None:
            raise
        found, propensities = choose(error.left) if error.left else (np.empty(0, np.int64), None)
        if reading is not None:
            reading = Reading(
                reading.keys, reading.numbers[: error.left], reading.texts[: error.left]
            )
    if first is None and len(found):
        own = None if engine.counted else Rows.of_points(found)
        if offer.own is not None:
            own = offer.own[found]
        if reading is not None:
            engine.settle(coder.having_read(reading), learner)
        _note_choices(engine, found if own is None else own.index, own, reading)
    return offer.answer(found, propensities)


def _note_choices(engine: Engine, index: Ints, own: Rows | None, contexts: Reading | None) -> None:
    engine.log.many(log.CHOSE, index, own, contexts)
    engine.decisions += len(index)
    engine.spend(index, pending=True)


def replay_choices(engine: Engine, actions: Any, context: Any, slots: list[int] | None) -> None:
    """Take up choices that were made before, without searching again."""
    coder, learner = engine.shaped("context", context, slots)
    rows = engine.space.encode(actions)
    contexts = None
    if context is not None or slots is not None:  # a store may have dropped them
        contexts = coder.read("context", context, len(rows), slots, stored=True)
    if contexts is not None:
        engine.settle(coder.having_read(contexts), learner)
    _note_choices(engine, rows.index, engine.own_features(actions, rows), contexts)


def rehearsal(
    engine: Engine,
    size: int,
    first: int,
    context: Any,
    slate: bool = False,
    among: Any = None,
    exclude: Any = None,
) -> tuple[Posterior, SpaceSearch, Request]:
    """What the rule needs to rehearse distinct batches of `size`, with draws from `first` on."""
    slots = [*range(size)] if slate else None
    coder, learner = engine.shaped("context", context, slots)
    contexts = coder.code(coder.read("context", context, size, slots))
    offer = among if isinstance(among, Offer) else Offer.of(engine, among, exclude)
    stream = Stream(engine.rehearsal_key, first)
    request = _request(
        engine, size, stream, contexts, size > 1, engine.decisions, slate or context is not None
    )
    return _Asking(engine, coder, learner, offer, slate).posterior(request), offer.search, request

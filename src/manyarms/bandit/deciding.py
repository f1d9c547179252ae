"""Making choices, replaying logged ones, and drawing trial ones for propensities."""

from functools import partial
from typing import Any

import numpy as np

from manyarms.bandit import log
from manyarms.bandit.context_keys import Reading
from manyarms.bandit.contexts import ContextCoder
from manyarms.bandit.engine import Engine
from manyarms.bandit.learner import Learner
from manyarms.bandit.same import choose_alike, shared_columns
from manyarms.bandit.searching import CandidateSearch, SpaceSearch
from manyarms.errors import InputError
from manyarms.protocols import Contexts, Ints, Posterior, Rows, RowSet, Stream
from manyarms.rules import Request


def _request(
    engine: Engine, n: int, stream: Stream, contexts: Contexts | None, distinct: bool, made: int = 0
) -> Request:
    """The rule's request for n choices. `made` is how many of them are already counted."""
    plan, pending, left = engine.plan, None, None
    spent = max(engine.decisions - made, len(engine.tried), engine.log.results)
    if plan.horizon is not None and spent < plan.horizon:
        left = max(plan.horizon - spent - (made or n), 0)
    if engine.pending:
        pending = partial(_pending_rows, engine)
    sign = -1.0 if plan.minimize else 1.0
    return Request(
        n, stream, contexts, distinct, plan.once, sign, spent, plan.horizon, left, pending
    )


def _pending_rows(engine: Engine) -> Rows:
    return engine.space.rows(np.array([*engine.pending], np.int64))


def _posterior(engine: Engine, coder: ContextCoder, first: Learner, request: Request) -> Posterior:
    if engine.weighed is None:
        return first.posterior
    return engine.beliefs(coder, first, request.stream, request.contexts)


def choose(
    engine: Engine,
    n: int,
    distinct: bool,
    context: Any,
    slots: list[int] | None,
    among: Any,
    exclude: Any,
    candidates: Any,
    same: Any = None,
) -> list[Any]:
    """n actions, or positions in `candidates`. `slots` makes them a slate."""
    coder, learner = engine.shaped("context", context, slots)
    shared = [] if same is None else shared_columns(engine.known, same)
    if not n:
        return []
    reading = coder.read("context", context, n, slots)
    contexts = coder.code(reading)
    if distinct := (distinct or engine.plan.once) and n > 1:
        engine.require_rows("a distinct batch")
    barred, offered = engine.barred(exclude, tried=True), None
    if candidates is not None:
        if among is not None or shared:
            raise InputError(f"give {'same' if shared else 'among'} or candidates, not both")
        offered = engine.catalogue("candidates").encode(candidates)
        if barred:
            known = barred.rows
            barred = RowSet(at for at, row in enumerate(offered.index.tolist()) if row in known)
        if engine.goals is not None:
            barred = engine.goals.barred_among(offered, barred)
        search: SpaceSearch = CandidateSearch(engine.space, engine.plan.minimize, offered, barred)
    else:
        search = SpaceSearch(engine.space, engine.plan.minimize, engine.eligible(among), barred)
        if search.among is None and not distinct and contexts is None:
            engine.prune_if_due(n)
    request = _request(engine, n, Stream(engine.key, engine.decisions), contexts, distinct)
    posterior = _posterior(engine, coder, learner, request)
    found: Any
    if shared:
        engine.require_rows("same")
        found = choose_alike(engine.known, shared, engine.rule, posterior, search, request)
    else:
        found = engine.rule.checked_choice(posterior, search, request)
    own = None if engine.counted else Rows.of_points(found)
    if offered is not None:
        own = offered[found]
    if reading is not None:
        engine.settle(coder.having_read(reading), learner)
    _note_choices(engine, found if own is None else own.index, own, reading)
    return engine.space.decode(found) if offered is None else [*found.tolist()]


def _note_choices(engine: Engine, index: Ints, own: Rows | None, contexts: Reading | None) -> None:
    engine.log.many(log.CHOSE, index, own, contexts)
    engine.decisions += len(index)
    engine.spend(index, pending=True)


def replay_choices(engine: Engine, actions: Any, context: Any, slots: list[int] | None) -> None:
    """Take up choices that were made before, without searching again."""
    coder, learner = engine.shaped("context", context, slots)
    rows = engine.space.encode(actions)
    if (contexts := coder.read("context", context, len(rows), slots, stored=True)) is not None:
        engine.settle(coder.having_read(contexts), learner)
    _note_choices(engine, rows.index, engine.own_features(actions, rows), contexts)


def rehearsal(
    engine: Engine,
    size: int,
    first: int,
    context: Any,
    slate: bool,
    among: Any,
    exclude: Any,
    made: int = 0,
) -> tuple[Posterior, SpaceSearch, Request]:
    """What the rule needs to rehearse distinct batches of `size`, with draws from `first` on."""
    slots = [*range(size)] if slate else None
    coder, learner = engine.shaped("context", context, slots)
    contexts = coder.code(coder.read("context", context, size, slots))
    barred, stream = engine.barred(exclude, tried=True), Stream(engine.rehearsal_key, first)
    search = SpaceSearch(engine.space, engine.plan.minimize, engine.eligible(among), barred)
    request = _request(engine, size, stream, contexts, size > 1, made)
    return _posterior(engine, coder, learner, request), search, request

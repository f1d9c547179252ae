"""Making choices, taking up earlier ones, and rehearsing them."""

from typing import Any

import numpy as np

from manyarms.bandit import log
from manyarms.bandit.choosing import Chooser, Top, reusable
from manyarms.bandit.engine import Engine
from manyarms.errors import InputError
from manyarms.protocols import Contexts, Found, Ints, Rows, RowSet, Scores, Stream
from manyarms.scores.weights import Weights
from manyarms.spaces.catalogue.search import top_of_list


def _search(engine: Engine, among: Any) -> Top:
    among = reusable(among)
    return lambda scores, k, barred: engine.space.top(scores, k, among, barred)


def _search_of(offered: Rows) -> Top:
    """A search of one request's candidates, whose row numbers are their positions."""

    def top(scores: Scores, k: int, barred: RowSet | None) -> Found:
        eligible = (barred or RowSet()).others(len(offered))
        if isinstance(scores, Weights):
            weights = scores.over(offered.numbers.shape[1])
            return top_of_list(offered.numbers, np.flatnonzero(eligible), weights, k)
        return scores.top(offered, k, eligible)

    return top


def choose(
    engine: Engine,
    n: int,
    distinct: bool,
    context: Any,
    slots: list[int] | None,
    among: Any,
    exclude: Any,
    candidates: Any,
) -> list[Any]:
    """n actions, or positions in `candidates`. `slots` makes them a slate."""
    coder, learner = engine.shaped("context", context, slots)
    if not n:
        return []
    contexts = coder.read("context", context, n, slots)
    if distinct := (distinct or engine.plan.once) and n > 1:
        engine.require_rows("a distinct batch")
    barred, offered = engine.barred(exclude, tried=True), None
    if candidates is not None:
        if among is not None:
            raise InputError("give among or candidates, not both")
        offered = engine.catalogue("candidates").encode(candidates)
        top = _search_of(offered)
        if barred:
            known = barred.rows
            barred = RowSet(at for at, row in enumerate(offered.index.tolist()) if row in known)
    else:
        top = _search(engine, among)
        if among is None and not distinct and contexts is None:
            engine.review_if_due(n)
    chooser = Chooser(learner.posterior, top, contexts, engine.plan.minimize, barred)
    stream = Stream(engine.key, engine.decisions)
    found = chooser.distinct(stream, n)[0] if distinct else chooser.independent(stream, n)
    own = None if engine.counted else Rows.of_points(found)
    if offered is not None:
        own = offered[found]
    if contexts is not None:
        engine.settle(coder, learner)
    _note_choices(engine, found if own is None else own.index, own, contexts)
    return engine.space.decode(found) if offered is None else found.tolist()


def _note_choices(engine: Engine, index: Ints, own: Rows | None, contexts: Contexts | None) -> None:
    engine.log.many(log.CHOSE, index, own, contexts)
    engine.decisions += len(index)
    if engine.plan.once:
        engine.tried.add(index)


def replay_choices(engine: Engine, actions: Any, context: Any, slots: list[int] | None) -> None:
    """Take up choices that were made before, without searching again."""
    coder, learner = engine.shaped("context", context, slots)
    rows = engine.space.encode(actions)
    if (contexts := coder.read("context", context, len(rows), slots)) is not None:
        engine.settle(coder, learner)
    _note_choices(engine, rows.index, engine.own_features(actions, rows), contexts)


def rehearse(
    engine: Engine,
    n: int,
    size: int,
    context: Any,
    slots: list[int] | None,
    among: Any,
    exclude: Any,
    first: int | None,
) -> Ints:
    """n batches of `size` rows that might be chosen now. Nothing changes."""
    engine.require_rows("rehearse")
    coder, learner = engine.shaped("context", context, slots)
    contexts = coder.read("context", context, size, slots)
    first = engine.decisions * n * size if first is None else first
    barred, stream = engine.barred(exclude, tried=True), Stream(engine.rehearsal_key, first)
    chooser = Chooser(
        learner.posterior, _search(engine, among), contexts, engine.plan.minimize, barred
    )
    if size > 1:
        return chooser.distinct(stream, size, n)
    rows: Ints = chooser.independent(stream, n)
    return rows[:, None]

"""Taking in results, whole or not at all."""

from dataclasses import replace
from typing import Any

import numpy as np

from manyarms.bandit import log
from manyarms.bandit.contexts import ContextCoder, as_column
from manyarms.bandit.engine import Engine
from manyarms.bandit.learner import Learner
from manyarms.bandit.rewards import read_rewards
from manyarms.checks import whole_number
from manyarms.errors import InputError
from manyarms.protocols import Observations, Posterior


def _rehearse(
    engine: Engine,
    coder: ContextCoder,
    learner: Learner,
    actions: Any,
    batch: Observations,
    unmet: bool,
) -> Posterior | None:
    """Raise now for what would be refused halfway. `unmet` says that a category is new."""
    space = engine.space
    if unmet and learner.posterior.fork() is not None:
        space = engine.catalogue("a new category").private()
        space.widen(actions, lambda schema: None)
        batch = replace(batch, rows=space.encode(actions))
    return learner.rehearse(batch, coder.schema(space.schema))


def observe(
    engine: Engine,
    name: str,
    actions: Any,
    totals: Any,
    contexts: Any,
    slots: Any,
    trials: Any,
    *,
    learn: bool = True,
    record: bool = True,
    accepted: bool = False,
) -> None:
    """Check a batch; then learn from it and record it in the log, unless told not to.

    A batch that was `accepted` before, and is read back from a log, is not rehearsed again.
    """
    rows = engine.space.encode(actions)
    count = len(rows)
    totals, counts = read_rewards(name, totals, trials, count, engine.binary)
    if not count:
        return
    engine.bounds.check(name, totals if counts is None else totals / counts)
    if slots is not None:
        slots = [whole_number("slot", slot, 0) for slot in slots]
        if len(slots) != count:
            raise InputError(f"slots has {len(slots)} entries, but there are {count} actions")
    context_name = "context" if name == "reward" else "contexts"
    if not engine.settled and context_name == "contexts":
        contexts = as_column(contexts, count)
    coder, learner = engine.shaped(context_name, contexts, slots)
    sizes, ahead = coder.sizes(), None
    try:
        coded = coder.read(context_name, contexts, count, slots, learn=True)
        if coded is not None and len(coded) != count:
            coded = coded[np.zeros(count, np.int64)]
        weights = np.ones(count) if counts is None else counts
        batch = Observations(rows, totals if counts is None else totals / counts, weights, coded)
        learner.posterior.check(batch)
        unmet = bool(rows.codes.size and rows.codes.min() < 0)
        one_step = not unmet and coder.sizes() == sizes and learner.is_one_step(count)
        if not accepted and not (learn and one_step):
            ahead = _rehearse(engine, coder, learner, actions, batch, unmet)
        if learn and coder.sizes() != sizes:
            learner.posterior.resize(coder.schema(engine.space.schema))
    except BaseException:
        coder.truncate(sizes)
        raise
    if not learn:
        coder.truncate(sizes)
    else:
        if unmet:
            engine.catalogue("a new category").widen(
                actions, lambda schema: learner.posterior.resize(coder.schema(schema))
            )
            rows = engine.space.encode(actions)
            batch = Observations(rows, batch.rewards, weights, coded)
        learner.observe(batch, ahead)
        engine.settle(coder, learner)
        engine.spend(rows.index, pending=False)
        engine.prune_if_moved(count)
    if record:
        own = engine.own_features(actions, rows)
        engine.log.many(log.OBSERVED, rows.index, own, coded, totals, counts)


def fail(engine: Engine, actions: Any) -> None:
    """Record tries that have no result."""
    rows = engine.space.encode(actions)
    engine.log.many(log.FAILED, rows.index, engine.own_features(actions, rows))
    engine.spend(rows.index, pending=False)

"""Taking in results, whole or not at all."""

from dataclasses import replace
from typing import Any

import numpy as np

from manyarms.bandit import log
from manyarms.bandit.context_keys import as_column
from manyarms.bandit.contexts import ContextCoder, Levels
from manyarms.bandit.engine import Engine
from manyarms.bandit.learner import Learner
from manyarms.bandit.marks import UNMARKED, Marks
from manyarms.bandit.rewards import read_censoring, read_rewards
from manyarms.checks import whole_number
from manyarms.errors import InputError, UnsupportedError
from manyarms.protocols import Floats, Observations, Posterior

_ONE = np.ones(1)


class ClashError(InputError):
    """Results that were accepted once, but that the posterior as it is now cannot learn."""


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
        space = space.private()
        space.widen(actions, lambda schema: None)
        batch = replace(batch, rows=space.encode(actions))
    return learner.rehearse(batch, coder.schema(space.schema))


def _check_marks(engine: Engine, name: str, marks: Marks, counts: Floats | None) -> None:
    model = type(engine.model).__name__
    if marks.tasks is not None and not engine.model.flexible_results:
        raise UnsupportedError(f"{model} cannot learn from a related task; use the default model")
    if marks.censored is None:
        return
    row = int(np.abs(marks.censored).argmax())
    place = f"{name}[{row}]" if len(marks.censored) > 1 else name
    if not engine.model.flexible_results or engine.binary:
        raise UnsupportedError(
            f"{place} is only a limit, which {engine.model!r:.60} cannot learn from. Use the "
            "default model, or give a number"
        )
    if counts is not None and (counts[marks.censored != 0] > 1).any():
        raise InputError("a result at a limit must be that of a single trial; give each by itself")


def observe(
    engine: Engine,
    name: str,
    actions: Any,
    totals: Any,
    contexts: Any,
    slots: Any,
    trials: Any,
    outcome: str = log.REWARD,
    marks: Marks = UNMARKED,
    *,
    learn: bool = True,
    record: bool = True,
    accepted: bool = False,
    stored: bool = False,
    alone: bool = False,
    label: str | None = None,
) -> None:
    """Check a batch of one outcome; then learn from it and log it, unless told not to.

    A batch that was `accepted` before, and is read back from a log, is rehearsed only if it could
    otherwise be half learnt. One that is only checked may be so `alone`, against the prior.
    For `stored`, see `ContextCoder.read`. `label` names the results in errors, in place of `name`.
    """
    context_name, name = "context" if name == "reward" else "contexts", label or name
    rows = engine.space.encode(actions)
    count = len(rows)
    totals, censored = read_censoring(name, totals, marks.censored, count)
    totals, counts = read_rewards(name, totals, trials, count, engine.binary)
    if not count:
        return
    means = totals if counts is None else totals / counts
    tasks = None
    if marked := not (censored is marks.plates is marks.tasks is None):
        plates, new_plates = engine.plates.coded("plates", marks.plates, count)
        tasks, new_tasks = engine.tasks.coded("tasks", marks.tasks, count)
        _check_marks(engine, name, marks := Marks(plates, censored, tasks), counts)
    if bounds := engine.bounds_of.get(outcome):
        bounds.check(name, means if tasks is None else np.where(tasks < 0, means, np.nan))
    if slots is not None:
        slots = [whole_number("slot", slot, 0) for slot in slots]
        if len(slots) != count:
            raise InputError(f"slots has {len(slots)} entries, but there are {count} actions")
    if context_name == "contexts" and not engine.fixed and not engine.coder.keys.length:
        contexts = as_column(contexts, count)
    before, first = engine.shaped(context_name, contexts, slots)
    learner = first if outcome == log.REWARD else engine.learner_of(outcome, before)
    learner = engine.new_learner(before) if alone else learner
    reading = before.read(context_name, contexts, count, slots, stored)
    coder, ahead = before.having_observed(reading), None
    added: list[Levels] = []
    learnt = False
    try:
        coded = coder.code(reading, added)
        if coded is not None and len(coded.numbers) != count:
            coded = coded[np.zeros(count, np.int64)]
        weights = _ONE.repeat(count) if counts is None else counts
        batch = Observations(rows, means, weights, coded, *(marks if marked else ()))
        if learn or not accepted:
            learner.posterior.check(batch)
        unmet = bool(rows.codes.size and rows.codes.min() < 0)
        grown = coder.has_more_than(before) if coder.flexible else bool(added)
        in_steps = learn and not learner.is_one_step(count)
        if in_steps or (not accepted and (unmet or grown or not learn)):
            ahead = _rehearse(engine, coder, learner, actions, batch, unmet)
        if learn:
            if grown:
                engine.resize(engine.space.schema, coder, {log.REWARD: first, outcome: learner})
                # The model now has room for them, even if it is interrupted.
                engine.settle(coder, first)
                added.clear()
            if unmet:
                engine.space.widen(
                    actions,
                    lambda schema: engine.resize(
                        schema, coder, {log.REWARD: first, outcome: learner}
                    ),
                )
                rows = engine.space.encode(actions)
                batch = replace(batch, rows=rows)
            learner.observe(batch, ahead)
            learnt = True
    except InputError as error:
        if accepted:
            raise ClashError(str(error)) from error
        raise
    finally:
        for levels in () if learnt else added:
            levels.popitem()
    if learn:
        engine.settle(coder, first)
        engine.learners[outcome] = learner
        if engine.goals is not None:
            engine.goals.note(rows if tasks is None else rows[tasks < 0])
        engine.end(rows if tasks is None else rows[tasks < 0])
        engine.prune_if_moved(count)
    elif record and reading is not None:
        engine.settle(before.having_read(reading), first)
    if record:
        own = engine.own_features(actions, rows)
        engine.log.many(log.OBSERVED, rows.index, own, reading, totals, counts, None, outcome)
        if marked:
            engine.plates.add(new_plates)
            engine.tasks.add(new_tasks)
            engine.log.mark(marks, counts, outcome)


def fail(engine: Engine, actions: Any) -> None:
    """Record tries that have no result."""
    rows = engine.space.encode(actions)
    engine.log.many(log.FAILED, rows.index, engine.own_features(actions, rows))
    engine.end(rows)

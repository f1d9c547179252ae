"""Changing or withdrawing results in place, where the posterior can."""

from typing import Any

import numpy as np

from manyarms.bandit import log
from manyarms.bandit.engine import Engine
from manyarms.bandit.rewards import read_rewards
from manyarms.checks import finite_array
from manyarms.protocols import Observations, RevisablePosterior
from manyarms.protocols.overrides import outdated_claim


def revise(
    engine: Engine,
    outcome: str,
    actions: Any,
    old: Any,
    new: Any,
    contexts: Any,
    slots: list[int] | None,
    trials: Any,
) -> bool:
    """As `manyarms.bandit.events.revise`, for one outcome's totals."""
    learner = engine.learners.get(outcome)
    if learner is None or not learner.is_prompt or engine.plan.once or engine.weighed:
        return False
    posterior = learner.posterior
    if not isinstance(posterior, RevisablePosterior):
        return False
    if outdated_claim(posterior, RevisablePosterior, "revise"):
        return False
    rows = engine.space.encode(actions)
    old, counts = read_rewards("rewards", old, trials, len(rows), engine.binary)
    new = finite_array("the new rewards", new, (len(rows),), missing=True)
    withdrawn = np.isnan(new)
    read_rewards("the new rewards", np.where(withdrawn, old, new), trials, len(rows), engine.binary)
    if not len(rows):
        return True
    weights = np.ones(len(rows)) if counts is None else counts
    if bounds := engine.bounds_of.get(outcome):
        bounds.check("the new rewards", new / weights)
    coded = engine.coder.code(engine.coder.read("contexts", contexts, len(rows), slots, True))
    if coded is not None and len(coded) != len(rows):
        coded = coded[np.zeros(len(rows), np.int64)]
    if not posterior.revise(Observations(rows, old / weights, weights, coded), new / weights):
        return False
    engine.rows_changed()  # a withdrawal widens the posterior, which no cache expects
    engine.prune_if_moved(len(rows))
    gone = withdrawn & (outcome == log.REWARD)
    results, tries = (
        engine.log.results - int(gone.sum()),
        engine.log.trials - int(weights[gone].sum()),
    )
    engine.log = log.Log(engine.coder, results, tries)
    return True

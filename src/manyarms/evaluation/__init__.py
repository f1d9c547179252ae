"""What another policy would have earned, from a log with propensities."""

from typing import Any

from manyarms.checks import probability, whole_number
from manyarms.evaluation.estimators import Estimate, Evaluation, estimate
from manyarms.evaluation.logs import Reading, read_log
from manyarms.evaluation.policies import read_policy

__all__ = ["Estimate", "Evaluation", "evaluate"]


def evaluate(
    log: Any,
    policy: Any = "uniform",
    *,
    action: str | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    context: str | list[str] | None = None,
    slot: str | None = None,
    first_slot: int | None = None,
    empty_reward: float | str | None = None,
    actions: Any = None,
    confidence: float = 0.95,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Evaluation:
    """Estimate a policy's mean reward per decision, or say why the log cannot support a number.

    Args:
        log: a `Campaign` or its file, or a table (a frame, CSV, Excel or Parquet).
        policy: "uniform"; a dict from action to probability; a function from a context's dict to
            an action or to such a dict; or a `Bandit`, `Campaign` or campaign file, as it is now.
        action, reward, propensity: the log's columns, if they have unusual names.
        context: the context's columns. The default is the slot and those that start `context_`.
        slot: the column of places in a slate, if it is not called `slot` or `position`.
        first_slot: the number of a slate's first place, if the log leaves that unclear.
        empty_reward: what a row with no reward earned, or "skip" if it was lost by chance.
        actions: what "uniform" chooses from, as a list or a count. The default is a campaign's
            actions, or else those in the log.
        sheet, encoding: a workbook's sheet, and a text file's encoding.
    """
    confidence = probability("confidence", confidence)
    first_slot = None if first_slot is None else whole_number("first_slot", first_slot, 0)
    reading = Reading(action, reward, propensity, context, slot, empty_reward, sheet, encoding)
    read = read_log(log, reading)
    target, notes = read_policy(policy, read, actions, first_slot)
    columns = read.actions, read.rewards, read.propensities, read.context_codes()
    return estimate(*columns, target, confidence, (*read.notes, *notes))

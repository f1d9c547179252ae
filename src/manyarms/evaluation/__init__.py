"""What another policy would have earned, from a log with propensities."""

from typing import Any

from manyarms.checks import probability
from manyarms.evaluation.estimators import Estimate, Evaluation, estimate
from manyarms.evaluation.logs import read_log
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
    actions: Any = None,
    confidence: float = 0.95,
) -> Evaluation:
    """Estimate a policy's mean reward per decision, or say why the log cannot support a number.

    Args:
        log: a `Campaign` or its file, or a table (a frame, CSV, Excel or Parquet).
        policy: "uniform"; a dict from action to probability; a function from a context's dict to
            an action or to such a dict; or a `Bandit`, `Campaign` or campaign file, as it is now.
        action, reward, propensity: the log's columns, if they have unusual names.
        context: the context's columns. The default is `slot` and those that start `context_`.
        actions: what "uniform" chooses from, as a list or a count. The default is a campaign's
            actions, or else those in the log.
    """
    confidence = probability("confidence", confidence)
    read = read_log(log, action, reward, propensity, context)
    target, notes = read_policy(policy, read, actions)
    columns = read.actions, read.rewards, read.propensities, read.context_codes()
    return estimate(*columns, target, confidence, (*read.notes, *notes))

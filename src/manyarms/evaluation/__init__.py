"""What another policy would have earned, from a log with propensities."""

from contextlib import ExitStack
from typing import Any

from manyarms.campaign.campaign import Campaign
from manyarms.checks import probability, whole_number
from manyarms.errors import InputError
from manyarms.evaluation import replaying
from manyarms.evaluation.estimators import Estimate, Evaluation, Replay, estimate
from manyarms.evaluation.logs import Reading, opened
from manyarms.evaluation.policies import is_named_campaign, read_policy

__all__ = ["Estimate", "Evaluation", "Replay", "evaluate"]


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
    candidates: str | None = None,
    empty_reward: float | str | None = None,
    actions: Any = None,
    replay: bool = False,
    horizon: int | None = None,
    runs: int | None = None,
    confidence: float = 0.95,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Evaluation:
    """Estimate a policy's mean reward per decision, or say why the log cannot support a number.

    Args:
        log: a `Campaign` or its file, or a table (a frame, CSV, Excel or Parquet).
        policy: "uniform"; a dict from action to probability; a function from a context's dict to
            an action or to such a dict; or a `Bandit`, `Campaign` or campaign file, as it is now.
            Each is held to a row's candidates. A function gets them if it has an argument so named.
        action, reward, propensity: the log's columns, if they have unusual names.
        context: the context's columns. The default is the slot and those that start `context_`.
        slot: the column of places in a slate, if it is not called `slot` or `position`.
        first_slot: the number of a slate's first place, if the log leaves that unclear.
        candidates: the column of lists that each row chose from, if it is not called so.
        empty_reward: what a row with no reward earned, or "skip" if it was lost by chance.
        actions: what "uniform" chooses from, as a list or a count. The default is a campaign's
            actions, or else those in the log.
        replay: let copies of a bandit or campaign learn as they go through the log.
        horizon: how many decisions a replay speaks for. The default is what the log supports.
        runs: how many copies share the log, 5 by default. Fewer reach a longer horizon.
        sheet, encoding: a workbook's sheet, and a text file's encoding.
    """
    confidence = probability("confidence", confidence)
    first_slot = None if first_slot is None else whole_number("first_slot", first_slot, 0)
    if not replay and (horizon is not None or runs is not None):
        raise InputError("horizon and runs are a replay's; add --replay (in Python, replay=True)")
    if actions is not None and not (isinstance(policy, str) and policy == "uniform"):
        raise InputError("actions says what the uniform policy chooses from; leave it out")
    horizon = None if horizon is None else whole_number("horizon", horizon, replaying.LEAST_HORIZON)
    runs = replaying.RUNS if runs is None else whole_number("runs", runs)
    columns = action, reward, propensity, context, slot, candidates
    with ExitStack() as files:
        read = files.enter_context(opened(log, Reading(*columns, empty_reward, sheet, encoding)))
        if is_named_campaign(policy):
            policy = files.enter_context(Campaign.open(policy))
        if replay:
            return replaying.replay(policy, read, first_slot, horizon, runs, confidence)
        target, notes = read_policy(policy, read, actions, first_slot)
        return estimate(read, target, confidence, (*read.notes, *notes))

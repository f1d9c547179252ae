"""`manyarms evaluate`: what another policy would have earned."""

from dataclasses import asdict
from pathlib import Path

from manyarms.cli.campaign import Flag, Names

NO_ESTIMATE = 1


def evaluate(
    log: Path,
    /,
    *,
    policy: str = "uniform",
    action: str | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    context: Names = (),
    actions: int | None = None,
    confidence: float = 0.95,
    json: Flag = False,
) -> int:
    """Estimate a policy's reward per decision from a log. Exit 1 if the log cannot support one.

    Args:
        log: A campaign's file, or a table with an action, a reward and a propensity in each row.
        policy: `uniform`, or a campaign's file for its policy as it is now.
        action: The column of actions. By default action, item_id, item or arm.
        reward: The column of rewards. By default reward or click.
        propensity: The column of propensities. By default propensity, propensity_score or pscore.
        context: The context's columns, as A,B. By default slot and those that start context_.
        actions: How many actions `uniform` chooses from, if the log does not hold them all.
        confidence: The intervals' level.
        json: Print one JSON object.
    """
    from manyarms import evaluation
    from manyarms.cli.console import print_json
    from manyarms.cli.options import Columns

    names = Columns(reward="", features=context).keywords()["features"]
    result = evaluation.evaluate(
        log, policy, action=action, reward=reward, propensity=propensity, context=names,
        actions=actions, confidence=confidence,
    )  # fmt: skip
    if json:
        print_json(asdict(result))
    else:
        print(result)
    return NO_ESTIMATE if result.refusal else 0

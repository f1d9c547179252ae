"""`manyarms evaluate`: what another policy would have earned."""

from dataclasses import asdict
from typing import Literal

from manyarms.cli.options import Flag, Names

NO_ESTIMATE = 1


def evaluate(
    log: str,
    /,
    *,
    policy: str = "uniform",
    action: str | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    context: Names = (),
    slot: str | None = None,
    first_slot: int | None = None,
    candidates: str | None = None,
    empty_reward: float | Literal["skip"] | None = None,
    actions: int | None = None,
    replay: Flag = False,
    horizon: int | None = None,
    runs: int | None = None,
    confidence: float = 0.95,
    sheet: str | None = None,
    encoding: str | None = None,
    json: Flag = False,
) -> int:
    """Estimate a policy's reward per decision from a log. Exit 1 if the log cannot support one.

    Args:
        log: A campaign's file, or a table with an action, a reward and a propensity in each row.
        policy: `uniform`, or a campaign's file for its policy as it is now.
        action: The column of actions. By default action, item_id, item or arm.
        reward: The column of rewards. By default reward or click.
        propensity: The column of propensities. By default propensity, propensity_score or pscore.
        context: The context's columns, as A,B. By default the slot and those that start context_.
        slot: The column of places in a slate. By default slot or position.
        first_slot: The number of a slate's first place, if the log leaves that unclear.
        candidates: The column of JSON lists that each row chose from. By default candidates.
        empty_reward: What a row with no reward earned, such as 0; or skip, if lost by chance.
        actions: How many actions `uniform` chooses from, if the log does not hold them all.
        replay: Let copies of the policy's campaign learn as they go through the log.
        horizon: How many decisions a replay speaks for. By default what the log supports.
        runs: How many copies share the log. By default 5; fewer reach a longer horizon.
        confidence: The intervals' level.
        sheet: The workbook's sheet that holds the log.
        encoding: The text file's encoding, such as shift_jis.
        json: Print one JSON object.
    """
    from manyarms import evaluation
    from manyarms.cli.console import print_json
    from manyarms.cli.options import split_names

    names = split_names(context) or None
    result = evaluation.evaluate(
        log, policy, action=action, reward=reward, propensity=propensity, context=names,
        slot=slot, first_slot=first_slot, empty_reward=empty_reward, actions=actions,
        candidates=candidates, replay=replay, horizon=horizon, runs=runs,
        confidence=confidence, sheet=sheet, encoding=encoding,
    )  # fmt: skip
    if json:
        print_json(asdict(result))
    else:
        print(result)
    return NO_ESTIMATE if result.refusal else 0

"""Each route, as a call of the campaign."""

import asyncio
from typing import Annotated, Any

from fastapi import FastAPI, Query

from manyarms.campaign import Campaign, Decision
from manyarms.errors import InputError
from manyarms.limits import check_limit
from manyarms.service import messages
from manyarms.service.commits import Committer


def add_routes(app: FastAPI, campaign: Campaign) -> None:
    commits = Committer(campaign)
    _add_decisions(app, campaign, commits)
    _add_items(app, campaign, commits)
    _add_reports(app, campaign)


def _numbers(reward: Any) -> Any:
    """With 1 for true, since a batch that has a limit in it is read as text."""
    if isinstance(reward, dict):
        return {name: _numbers(value) for name, value in reward.items()}
    return float(reward) if isinstance(reward, bool) else reward


def _add_decisions(app: FastAPI, campaign: Campaign, commits: Committer) -> None:
    def choose_alone(body: messages.Choose) -> list[Decision]:
        options = body.model_dump(include={"context", "among", "exclude", "key"})
        if body.slate and body.same:
            raise InputError("give slate or same, not both")
        if body.slate:
            check_limit("slots in a slate", body.n, messages.SLATE)
            return campaign.choose_slate(body.n, **options)
        return campaign.choose_many(body.n, distinct=body.distinct, same=body.same, **options)

    def choose_together(bodies: list[messages.Choose]) -> list[list[Decision]]:
        one = bodies[0]
        if len(bodies) == 1:
            return [choose_alone(one)]
        decisions = campaign.choose_many(
            len(bodies),
            context=None if one.context is None else [body.context for body in bodies],
            among=one.among,
            exclude=one.exclude,
            key=[body.key for body in bodies],
        )
        return [[decision] for decision in decisions]

    def observe_together(bodies: list[messages.Observe]) -> list[Any]:
        return observe_all(bodies, bodies[0].correct)

    def observe_all(results: list[Any], correct: bool) -> list[Any]:
        ids, rewards = [it.decision for it in results], [_numbers(it.reward) for it in results]
        trials, plates = [it.trials for it in results], [it.plate for it in results]
        if len({isinstance(reward, dict) for reward in rewards}) > 1:
            raise InputError("give every reward by outcome, or none")
        return campaign.observe_many(ids, rewards, correct=correct, trials=trials, plates=plates)

    @app.post("/choose", response_model=messages.Decisions)
    async def choose(body: messages.Choose) -> Any:
        """Choose one action, a batch or a slate. A retry with the same `key` gets the same."""
        if body.n != 1 or body.slate or body.distinct or body.same:
            return {"decisions": await commits.run(lambda: choose_alone(body))}
        kind = ("choose", type(body.context).__name__, repr(body.among), repr(body.exclude))
        return {"decisions": await commits.merge(choose_together, body, kind)}

    @app.post("/observe", response_model=messages.Observed)
    async def observe(body: messages.Observe) -> Any:
        """Report a reward or outcomes. A repeat is harmless; a change needs `correct`."""
        kind = ("observe", body.correct, isinstance(body.reward, dict))
        effect = await commits.merge(observe_together, body, kind)
        return {"decision": body.decision, "effect": effect}

    @app.post("/observe_many", response_model=messages.ObservedMany)
    async def observe_many(body: messages.ObserveMany) -> Any:
        """Report a batch of rewards, which applies whole or not at all."""
        return {"effects": await commits.run(lambda: observe_all(body.results, body.correct))}

    @app.post("/record", response_model=messages.Recorded)
    async def record(body: messages.Record) -> Any:
        """Report the reward of an action that was not suggested."""
        return {"decision": await commits.run(lambda: campaign.record(**dict(body)))}

    @app.post("/fail", response_model=messages.Observed)
    async def fail(body: messages.Fail) -> Any:
        """Mark a decision as tried with no result."""
        effect = await commits.run(
            lambda: campaign.fail(body.decision, outcome=body.outcome, correct=body.correct)
        )
        return {"decision": body.decision, "effect": effect}

    @app.post("/retract", response_model=messages.Observed)
    async def retract(body: messages.Retract) -> Any:
        """Unlearn a result, or withdraw a decision that was never shown."""
        effect = await commits.run(lambda: campaign.retract(body.decision, outcome=body.outcome))
        return {"decision": body.decision, "effect": effect}


def _add_items(app: FastAPI, campaign: Campaign, commits: Committer) -> None:
    @app.post("/items/add", response_model=messages.Changed)
    async def add(body: messages.Add) -> Any:
        """Add items, in the form that the catalogue was made from."""
        return {"actions": await commits.run(lambda: campaign.add(body.items))}

    @app.post("/items/edit", response_model=messages.Changed)
    async def edit(body: messages.Edit) -> Any:
        """Give items new features. An object may hold only the columns that change."""
        await commits.run(lambda: campaign.edit(body.actions, body.items))
        return {"actions": body.actions}

    @app.post("/items/remove", response_model=messages.Changed)
    async def remove(body: messages.Remove) -> Any:
        """Stop offering items. Rewards that are still to come for them are learnt from."""
        await commits.run(lambda: campaign.remove(body.actions))
        return {"actions": body.actions}

    @app.post("/items/availability", response_model=messages.Changed)
    async def availability(body: messages.Availability) -> Any:
        """Mark items as out of stock, or as back."""
        await commits.run(lambda: campaign.set_available(body.actions, body.available))
        return {"actions": body.actions}


def _add_reports(app: FastAPI, campaign: Campaign) -> None:
    @app.post("/best", response_model=messages.Ranking)
    async def best(body: messages.Best) -> Any:
        """The best actions, or with several goals the trade-off front. This makes no decision."""
        ranking = await asyncio.to_thread(lambda: campaign.best(**dict(body)))
        return {"best": ranking.to_dicts()}

    @app.get("/status")
    def status(
        progress: Annotated[bool, Query(description="Add the progress; reads the log.")] = False,
        tolerance: Annotated[float | None, Query(description="For the progress's advice.")] = None,
        batch: Annotated[int | None, Query(description="The tests it looks ahead.")] = None,
    ) -> Any:
        """How many decisions are pending, observed, defaulted, failed and retracted."""
        counts = {**campaign.status(), "unavailable": len(campaign.unavailable)}
        extra = {"progress": campaign.progress(tolerance, batch=batch)} if progress else {}
        return messages.reply(counts | extra)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Whether the service is up. It needs no token."""
        return {"status": "ok"}

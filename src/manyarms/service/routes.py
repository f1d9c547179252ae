"""Each route, as a call of the campaign."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Query, Response

from manyarms.campaign import Campaign, Decisions
from manyarms.campaign.choosing import Request
from manyarms.campaign.serving.served import Served
from manyarms.errors import ExhaustedError, InputError, ManyarmsError
from manyarms.limits import check_limit
from manyarms.service import messages
from manyarms.service.commits import Committer, Work
from manyarms.service.metrics import Metrics

_HEALTH_SECONDS = 3.0
_Post = Callable[[str, Any], Callable[[Any], Any]]


class Routes:
    """Those of one campaign."""

    def __init__(self, name: str, served: Served, metrics: Metrics) -> None:
        self._name, self.served, self._metrics = name, served, metrics
        self._commits = Committer(lambda: served.front.transaction())
        self._probe: asyncio.Future[None] | None = None
        metrics.watch(name, served)

    def stop(self) -> None:
        self._commits.rest()
        self.served.stop()

    def add_to(self, app: FastAPI, prefix: str) -> None:
        def post(path: str, reply: Any) -> Callable[[Any], Any]:
            return app.post(prefix + path, response_model=reply)

        self._add_choosing(post)
        self._add_results(post)
        self._add_items(post)
        self._add_reports(app, prefix)

    async def _run(self, call: Callable[[Campaign], Any]) -> Any:
        return await self._commits.run(lambda: call(self.served.front))

    def _add_choosing(self, post: _Post) -> None:
        served, counter = self.served, self._metrics.decisions.labels(self._name)

        def together(requests: list[Request]) -> list[Request]:
            """Single choices from the same actions are cheaper as one batch."""
            one, count = requests[0], len(requests)
            contexts = None if one.context is None else [it.context for it in requests]
            return [Request(count, contexts, [it.key for it in requests], one.among, one.exclude)]

        def ahead(requests: list[Request]) -> list[Request]:
            for request in requests:
                served.choose_ahead(request)
            return requests

        def apart(requests: list[Request]) -> list[Decisions]:
            return [Decisions([it]) for it in served.decide(requests)[0]]

        each = Work(served.decide, ahead)
        merged = Work(apart, lambda requests: ahead(together(requests)))

        @post("/choose", messages.Decisions)
        async def choose(body: messages.Choose) -> Any:
            """Choose one action, a batch or a slate. A retry with the same `key` gets the same."""
            if body.slate and body.same:
                raise InputError("give slate or same, not both")
            if body.slate:
                check_limit("slots in a slate", body.n, messages.SLATE)
            form = body.distinct or body.slate, body.slate, body.same or None
            request = Request(
                body.n, body.context, body.key, body.among, body.exclude, *form,
                body.skip_unknown, body.allow_short,
            )  # fmt: skip
            listed = isinstance(body.among, list) or body.exclude is not None
            if body.n != 1 or any(form) or listed or body.skip_unknown or body.allow_short:
                made = await self._commits.merge(each, request, "choose")
            else:
                kind = "choose one", type(body.context).__name__, str(body.among)
                made = await self._commits.merge(merged, request, kind)
            counter.inc(len(made))
            return {"decisions": made} | ({"skipped": made.skipped} if body.skip_unknown else {})

    def _add_results(self, post: _Post) -> None:
        def observe_all(correct: bool, batches: list[list[Any]]) -> list[list[Any]]:
            results = [result for batch in batches for result in batch]
            ids, rewards = [it.decision for it in results], [_numbers(it.reward) for it in results]
            if len({isinstance(reward, dict) for reward in rewards}) > 1:
                raise InputError("give every reward by outcome, or none")
            effects = self.served.front.observe_many(
                ids, rewards, correct=correct, trials=[it.trials for it in results],
                plates=[it.plate for it in results], keys=[it.key for it in results],
            )  # fmt: skip
            rest = iter(effects)
            return [[next(rest) for _ in batch] for batch in batches]

        works = {correct: Work(partial(observe_all, correct)) for correct in (False, True)}

        async def report(results: list[Any], correct: bool) -> Any:
            kind = "observe", correct, bool(results) and isinstance(results[0].reward, dict)
            effects = await self._commits.merge(works[correct], results, kind)
            self._count([it.reward for it in results], effects)
            return effects

        @post("/observe", messages.Observed)
        async def observe(body: messages.Observe) -> Any:
            """Report a reward or outcomes. A repeat is harmless; a change needs `correct`."""
            return {"decision": body.decision, "effect": (await report([body], body.correct))[0]}

        @post("/observe_many", messages.ObservedMany)
        async def observe_many(body: messages.ObserveMany) -> Any:
            """Report a batch of rewards, which applies whole or not at all."""
            return {"effects": await report(body.results, body.correct)}

        @post("/record", messages.Recorded)
        async def record(body: messages.Record) -> Any:
            """Report the reward of an action that was not suggested."""
            decision = await self._run(lambda it: it.record(**dict(body)))
            self._count([body.reward], ["recorded"])
            return {"decision": decision}

        @post("/fail", messages.Observed)
        async def fail(body: messages.Fail) -> Any:
            """Mark a decision as tried with no result."""
            options: dict[str, Any] = {"outcome": body.outcome, "correct": body.correct}
            effect = await self._run(lambda it: it.fail(body.decision, **options))
            return {"decision": body.decision, "effect": effect}

        @post("/retract", messages.Observed)
        async def retract(body: messages.Retract) -> Any:
            """Unlearn a result, or withdraw a decision that was never shown."""
            effect = await self._run(lambda it: it.retract(body.decision, outcome=body.outcome))
            return {"decision": body.decision, "effect": effect}

    def _count(self, rewards: Sequence[Any], effects: Sequence[str]) -> None:
        outcomes = self.served.front.settings.outcomes
        self._metrics.count_results(self._name, outcomes, rewards, effects)

    def _add_items(self, post: _Post) -> None:
        @post("/items/add", messages.Changed)
        async def add(body: messages.Add) -> Any:
            """Add items, in the form that the catalogue was made from."""
            return {"actions": await self._run(lambda it: it.add(body.items))}

        @post("/items/edit", messages.Changed)
        async def edit(body: messages.Edit) -> Any:
            """Give items new features. An object may hold only the columns that change."""
            await self._run(lambda it: it.edit(body.actions, body.items))
            return {"actions": body.actions}

        @post("/items/remove", messages.Changed)
        async def remove(body: messages.Remove) -> Any:
            """Stop offering items. Rewards that are still to come for them are learnt from."""
            await self._run(lambda it: it.remove(body.actions))
            return {"actions": body.actions}

        @post("/items/availability", messages.Changed)
        async def availability(body: messages.Availability) -> Any:
            """Mark items as out of stock, or as back."""
            await self._run(lambda it: it.set_available(body.actions, body.available))
            return {"actions": body.actions}

    def _add_reports(self, app: FastAPI, prefix: str) -> None:
        def ranking(body: messages.Best) -> Any:
            with self.served.reporter(informed=True) as campaign:
                return campaign.best(**dict(body)).to_dicts()

        @app.post(f"{prefix}/best", response_model=messages.Ranking)
        async def best(body: messages.Best) -> Any:
            """The best actions, or with several goals the front. This makes no decision."""
            return {"best": await asyncio.to_thread(ranking, body)}

        @app.get(f"{prefix}/status")
        def status(
            progress: Annotated[bool, Query(description="Add progress; reads the log.")] = False,
            tolerance: Annotated[float | None, Query(description="For its advice.")] = None,
            batch: Annotated[int | None, Query(description="The tests it looks ahead.")] = None,
        ) -> Any:
            """How many decisions are pending, observed, defaulted, failed and retracted."""
            with self.served.reporter(informed=progress) as campaign:
                counts = {**campaign.status(), "unavailable": len(campaign.unavailable)}
                extra = {"progress": campaign.progress(tolerance, batch=batch)} if progress else {}
            return messages.reply(counts | extra)

        if prefix:

            @app.get(f"{prefix}/health")
            async def health() -> Response:
                """503 if a choice would fail. It needs no token."""
                return await health_reply([self])

    async def fault(self) -> str | None:
        """Why a choice would fail, in words that anyone may read."""
        if self._probe is None or self._probe.done():
            self._probe = asyncio.ensure_future(self._commits.run(self.served.check))
            self._probe.add_done_callback(lambda it: it.cancelled() or it.exception())
        try:
            await asyncio.wait_for(asyncio.shield(self._probe), _HEALTH_SECONDS)
        except TimeoutError:
            return f"the store has not answered in {_HEALTH_SECONDS:g} seconds"
        except ExhaustedError:
            return "no action is eligible"
        except ManyarmsError:
            return "the store cannot be written to"
        return None


async def health_reply(campaigns: Sequence[Routes]) -> Response:
    faults = [*filter(None, await asyncio.gather(*(routes.fault() for routes in campaigns)))]
    return messages.refuse(503, faults[0]) if faults else messages.reply({"status": "ok"})


def _numbers(reward: Any) -> Any:
    """With 1 for true, since a batch that has a limit in it is read as text."""
    if isinstance(reward, dict):
        return {name: _numbers(value) for name, value in reward.items()}
    return float(reward) if isinstance(reward, bool) else reward

"""A bandit whose every decision and reward is on disk."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from types import EllipsisType
from typing import Any, Self

import polars as pl

from manyarms import limits
from manyarms.addresses import Named, place_of
from manyarms.bandit import events
from manyarms.bandit.events import as_observed
from manyarms.bandit.inspecting import outcome_meant
from manyarms.bandit.loop import Bandit
from manyarms.bandit.progress import Progress
from manyarms.campaign import (
    choosing,
    compacting,
    entries,
    erasing,
    export,
    loading,
    results,
    saving,
)
from manyarms.campaign.choosing import Decision, Decisions, Request
from manyarms.campaign.export import Exported
from manyarms.campaign.reports import FAILED, RETRACTED, Effect
from manyarms.campaign.session import Session
from manyarms.checks import whole_number
from manyarms.errors import InputError, UnsupportedError
from manyarms.protocols import Model, Space
from manyarms.rules import Rule
from manyarms.spaces.catalogue.source import as_list
from manyarms.spaces.masks import check_aligned
from manyarms.storage import Report
from manyarms.tables import read_table


class Campaign:
    """A bandit in a file, which threads and processes may share. Use `create` or `open`.

    In place of a file, "postgresql://user@host/database#name" lets any number of hosts share it.
    When a call returns, what it did is on disk. When it raises, it did nothing, unless the error
    says that a connection was lost during the commit.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._in_transaction = False
        self.path = session.store.path
        self.settings = session.settings

    @classmethod
    def create(
        cls,
        path: Named,
        space: Space,
        model: Model | None = None,
        *,
        window: float | timedelta | EllipsisType | None = ...,
        default_reward: float | Mapping[str, float | None] = 0.0,
        propensity_draws: int = 100,
        **options: Any,
    ) -> Self:
        """Start a campaign in a new file. An existing file is never overwritten.

        Args:
            window: seconds after which an unanswered decision gets `default_reward`. A campaign
                of 0-or-1 rewards must give it; None says that every 0 will be reported.
            default_reward: with several outcomes, a dict. One that it leaves out stays missing.
            propensity_draws: the draws behind each logged propensity; 0 logs none.
            options: those of `Bandit`, such as goals, limits, rule, seed and once.
        """
        bandit = Bandit(space, model, **options)
        saving.create(place_of(path), bandit, window, default_reward, propensity_draws)
        return cls.open(path, space=space, model=bandit.model, rule=bandit.rule)

    @classmethod
    def open(
        cls,
        path: Named,
        *,
        space: Space | None = None,
        model: Model | None = None,
        rule: Rule | None = None,
        link: Callable[..., Any] | None = None,
    ) -> Self:
        """Carry on with a file from `create` or `save`.

        A file holds no code, so pass a `space`, `model`, `rule` or `link` of your own again.
        For a library that has moved, pass a `Catalogue` of its new place as `space`, once.
        """
        return cls(
            Session.open(
                place_of(path), {"space": space, "model": model, "rule": rule, "link": link}
            )
        )

    @property
    def name(self) -> str:
        """The file's without its suffix, or what follows the # of an address."""
        return self.path.stem if isinstance(self.path, Path) else self.path.name

    def close(self) -> None:
        """Close the file. Nothing is lost if this is never called."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Campaign({str(self.path)!r})"

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the calls in a block share one commit. None is on disk until the block ends."""
        with self._session.transaction():
            if self._in_transaction:
                yield
                return
            self._session.keep_up()
            self._in_transaction = True
            try:
                yield
            finally:
                self._in_transaction = False

    def settle(self) -> None:
        """Close overdue windows and learn every late reward now. Choices do so in small steps."""
        session = self._session
        with session.lock:
            self._close_windows()
            session.revise(whole=True)

    # Choosing

    def choose(
        self, *, context: Any = None, among: Any = None, exclude: Any = None, key: str | None = None
    ) -> Decision:
        """As `Bandit.choose`. A retry with the same `key` gets the same decision."""
        return self._decide(Request(1, context, key, among, exclude))[0]

    def choose_many(
        self,
        n: int,
        *,
        distinct: bool = False,
        context: Any = None,
        among: Any = None,
        exclude: Any = None,
        same: str | Sequence[str] | None = None,
        key: str | Sequence[str | None] | None = None,
        skip_unknown: bool = False,
        allow_short: bool = False,
    ) -> Decisions:
        """As `Bandit.choose_many`. `key` is one for the batch, or one for each decision.

        Args:
            skip_unknown: pass over unknown or removed ids, also in `exclude`. The list that is
                returned names them in `skipped`.
            allow_short: if too few actions are eligible, give those that are.
        """
        form = bool(distinct), False, same, bool(skip_unknown), bool(allow_short)
        return self._decide(Request(n, context, key, among, exclude, *form))

    def choose_slate(
        self,
        k: int,
        *,
        context: Any = None,
        among: Any = None,
        exclude: Any = None,
        key: str | None = None,
        skip_unknown: bool = False,
        allow_short: bool = False,
    ) -> Decisions:
        """As `Bandit.choose_slate`. Each decision carries its slot, so `observe` needs none."""
        form = True, True, None, bool(skip_unknown), bool(allow_short)
        return self._decide(Request(k, context, key, among, exclude, *form))

    def _decide(self, request: Request) -> Decisions:
        with self.transaction():
            return choosing.decide(self._session, [request])[0]

    # Learning

    def observe(
        self,
        decision_id: int | Decision,
        reward: Any,
        *,
        correct: bool = False,
        trials: int | None = None,
        plate: Any = None,
        key: str | None = None,
    ) -> Effect:
        """Report a decision's reward, at any time and in any order.

        `reward` and `plate` are as for `Bandit.observe`, so each outcome may come in its own call.
        Returns "recorded"; "repeat" if it was on file; "late" if it replaced the window's
        default; or "corrected". Another value than the one on file needs `correct=True`.
        Rewards with a `key` each add up, and any after the first returns "added".
        """
        plates = None if plate is None else [plate]
        return self._report([decision_id], "reward", reward, correct, [key], trials, plates)[0]

    def observe_many(
        self,
        decision_ids: Any,
        rewards: Any,
        *,
        correct: bool = False,
        trials: Any = None,
        plates: Any = None,
        censored: Any = None,
        keys: Sequence[str | None] | None = None,
    ) -> list[Effect]:
        """`observe` for a batch, which applies whole or not at all."""
        details = {"trials": trials, "plates": plates, "censored": censored}
        check_aligned(decision_ids=decision_ids, rewards=rewards, keys=keys, **details)
        decisions = as_list("decision_ids", decision_ids)
        named = None if keys is None else as_list("keys", keys)
        if named is not None and len(named) != len(decisions):
            raise InputError(f"keys has {len(named)} entries, for {len(decisions)} decisions")
        return self._report(decisions, "rewards", rewards, correct, named, *details.values())

    def _report(
        self, decisions: list[Any], name: str, rewards: Any, correct: bool, keys: Any, *details: Any
    ) -> list[Effect]:
        ids = [*map(results.as_id, decisions)]
        with self._session.transaction():
            reported = results.observed(self._session, name, rewards, len(ids), *details)
            return results.learn(self._session, ids, reported, correct=correct, part_keys=keys)

    def observe_table(
        self,
        table: Any,
        *,
        reward: str = "reward",
        correct: bool = False,
        new: bool = False,
        ignore: Sequence[str] = (),
        task: tuple[str, str] | None = None,
    ) -> Counter[str]:
        """`observe` the rows of a file or frame with `decision` and reward or outcome columns.

        An empty reward is skipped, and `failed` marks a failure. A row with no decision names an
        action that was not suggested. Returns how many rows had each effect, or were "empty".

        Args:
            new: count rows that nothing tells from a result on file as replicates of it.
            ignore: columns that look like factors which the campaign lacks, but are none.
            task: a column, and its value for this campaign. Rows with another are related data.
        """
        # Matching rows needs more to be imported than a service does.
        from manyarms.campaign.observing import Observer
        from manyarms.screening.tasks import Task

        present = None if task is None else Task(*map(str, task))
        observer = Observer(self.session, reward, correct, new, ignore, present)
        return observer.observe([read_table(table, ["decision", reward, *self.settings.outcomes])])[
            0
        ]

    @property
    def session(self) -> Session:
        """The open file and its replayed state, for the layers above."""
        return self._session

    def record(
        self,
        action: Any,
        reward: Any,
        *,
        context: Any = None,
        slot: int | None = None,
        trials: int | None = None,
        plate: Any = None,
        task: Any = None,
        key: str | None = None,
    ) -> int:
        """Report the reward of an action that was not suggested, and return an id for it.

        It may be off the grid or not in the catalogue, and from a related `task`. A repeat is known
        by its `key`, or under `once` by its action.
        """
        session = self._session
        slots = None if slot is None else [whole_number("slot", slot, 0, limits.BATCH)]
        with session.transaction():
            bandit = session.replica.bandit
            reported = results.observed(session, "reward", reward, 1, trials, [plate])
            if not any(report for (report,) in reported.values()):
                raise InputError("reward has no outcome, so there is nothing to record")
            texts = entries.context_texts(bandit, context, 1)
            actions, tasks = as_observed(bandit, [action], [task])
            played = entries.make_entries(bandit.space, actions, texts, slots)
            played = [played[0]._replace(task=results.labels("task", tasks, 1)[0])]
            ids = results.decisions_for(session, played, [key])
            results.learn(session, ids, reported)
        return ids[0]

    def fail(
        self, decision_id: int | Decision, *, outcome: str | None = None, correct: bool = False
    ) -> Effect:
        """Mark a test as tried with no result. It is not learnt from, nor repeated under `once`.

        With `outcome`, only that measurement failed.
        """
        return self._mark(decision_id, FAILED, outcome, correct)

    def retract(self, decision_id: int | Decision, *, outcome: str | None = None) -> Effect:
        """Unlearn a result or one `outcome`, or withdraw a decision so that it gets no default."""
        return self._mark(decision_id, RETRACTED, outcome, False)

    def _mark(self, decision: Any, report: Report, outcome: str | None, correct: bool) -> Effect:
        with self._session.transaction():
            bandit = self._session.replica.bandit
            names = bandit.outcomes if outcome is None else [outcome_meant(bandit, outcome)]
            reported = {name: [report] for name in names}
            ids = [results.as_id(decision)]
            return results.learn(self._session, ids, reported, correct=correct)[0]

    # Changing the actions

    def add(self, rows: Any) -> list[Any]:
        """As `Bandit.add`."""
        return self._change(lambda bandit: bandit.add(rows))

    def edit(self, actions: Any, rows: Any) -> None:
        """As `Bandit.edit`."""
        self._change(lambda bandit: bandit.edit(actions, rows))

    def remove(self, actions: Any) -> None:
        """As `Bandit.remove`. Rewards that are still to come for them are learnt from."""
        self._change(lambda bandit: bandit.remove(actions))

    def _change(self, make: Callable[[Bandit], object]) -> list[Any]:
        session = self._session
        with session.transaction():
            replica = session.replica
            events.clear(replica.bandit)
            try:
                make(replica.bandit)
                for event in events.events(replica.bandit):
                    change = entries.change_of(replica.bandit.space, event)
                    replica.advance_to(session.store.append_change(change))
                    return list(event.actions)
            except BaseException:
                session.forget()
                raise
        return []

    def set_available(self, actions: Any, available: bool = True) -> None:
        """Mark actions as out of stock, or as back. All that was learnt of them is kept."""
        with self._session.transaction():
            replica = self._session.replica
            if not replica.bandit.space.lasting_rows:
                raise UnsupportedError(
                    "this grid has too many combinations to mark any; pass among= or exclude="
                )
            rows = events.row_numbers(replica.bandit, actions, "set_available")
            self._session.store.set_available(rows, available)
            replica.follow()

    def set_metadata(self, key: str, value: Any) -> None:
        """Keep a JSON value of your own in the file, such as the rewards' unit."""
        plain = json.loads(entries.as_json("value", value))
        with self._session.transaction():
            self._session.store.set_metadata(str(key), plain)

    # Erasing and compacting

    def erase(self, key: str, users: Any, *, dry_run: bool = False) -> dict[Any, int]:
        """Remove and unlearn the decisions whose context has one of these users under `key`.

        Returns how many each user had. A number and its text are the same user. It commits as it
        goes, so that servers carry on; if it is cut short, call it again.
        """
        return erasing.erase(self._session, key, users, dry_run)

    def compact(self, older_than: float | timedelta) -> int:
        """Pool the decisions that are older than so many seconds, and return how many they were.

        Their results are still learnt from, and can be erased, but not exported or changed. It
        commits as it goes, so that servers carry on; if it is cut short, call it again.
        """
        return compacting.compact(self._session, older_than)

    # Reading

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of what `set_metadata` has kept."""
        with self._session.transaction(write=False):
            return self._session.store.metadata()

    @contextmanager
    def _informed(self) -> Iterator[Bandit]:
        """The bandit with every result learnt. The file is not locked while it is used."""
        with self._session.lock:
            self.settle()
            with self._session.transaction(write=False):
                bandit = self._session.replica.bandit
            yield bandit

    @property
    def space(self) -> Space:
        """A copy of the space as it is now."""
        with self._session.transaction(write=False):
            return self._session.replica.bandit.space.private()

    @property
    def unavailable(self) -> list[Any]:
        """The actions that are marked as out of stock."""
        with self._session.transaction(write=False):
            replica = self._session.replica
            rows = replica.unavailable
            return replica.bandit.space.decode(rows.array()) if rows else []

    def predict(self, actions: Any, **options: Any) -> pl.DataFrame:
        """As `Bandit.predict`."""
        with self._informed() as bandit:
            return bandit.predict(actions, **options)

    def explain(self, by: str = "factor", **options: Any) -> pl.DataFrame:
        """As `Bandit.explain`."""
        with self._informed() as bandit:
            return bandit.explain(by, **options)

    def best(self, n: int | None = None, *, exclude: Any = None, **options: Any) -> pl.DataFrame:
        """As `Bandit.best`, of the actions that are available."""
        with self._informed() as bandit:
            with self._session.transaction(write=False):
                barred = choosing.excluded(self._session.replica, exclude)
            return bandit.best(n, exclude=barred, **options)

    def plate_shifts(self, outcome: str | None = None) -> dict[Any, float]:
        """As `Bandit.plate_shifts`. The labels are text."""
        with self._informed() as bandit:
            return bandit.plate_shifts(outcome)

    def progress(
        self,
        tolerance: float | None = None,
        confidence: float = 0.95,
        *,
        batch: int | None = None,
        context: Any = None,
    ) -> Progress:
        """As `Bandit.progress`. It reads every result in the file."""
        return self.snapshot().progress(tolerance, confidence, batch=batch, context=context)

    def snapshot(self, *, results: bool = True) -> Bandit:
        """A bandit of its own with this posterior, and every result in its log if `results`."""
        self.settle()
        return loading.snapshot(self._session, results)

    def _close_windows(self) -> None:
        with self._session.transaction(write=False):
            overdue = self._session.windows.any_overdue()
        if overdue:
            with self._session.transaction():
                self._session.close_windows()

    def status(self) -> dict[str, int]:
        """How many decisions there are, in all and of each status.

        With several outcomes, `partial` ones have some and await others. `related` counts those
        from related tasks again, if there are any.
        """
        self._close_windows()
        with self._session.transaction(write=False):
            store = self._session.store
            counts, related = store.counts(partial=len(self.settings.outcomes) > 1), store.related()
        return {"decisions": sum(counts.values()), **counts} | (
            {"related": related} if related else {}
        )

    def export(self, *, pending: bool = False, candidates: bool = False) -> pl.DataFrame:
        """Every decision, or those that await an outcome.

        The columns are `decision`, `action`, `reward` (null until known), `status`, `propensity`,
        `slot`, `trials`, `suggested` and `time`, then a `context_…` for each part of the context.
        With goals, each outcome has a column in place of `reward`. `censored`, `plate`, `task` and
        `features` are there if any result has them. `candidates` adds what each was chosen from.
        """
        exported = self.exported(pending=pending)
        return export.with_candidates(self._session, exported) if candidates else exported.frame

    def exported(self, *, pending: bool = False) -> Exported:
        """`export` with the stored candidates, for the layers above."""
        self._close_windows()
        with self._session.store.decoding():
            return export.decisions(self._session, pending)

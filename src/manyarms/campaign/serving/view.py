"""A campaign as a server sees it: the published posterior, and the actions as they are now."""

from collections.abc import Callable
from typing import Any

import numpy as np

from manyarms.bandit import events
from manyarms.bandit.inspecting import has_fixed_contexts
from manyarms.campaign.replica import Replica
from manyarms.campaign.serving.notes import Posterior
from manyarms.campaign.serving.rehearsal import rehearse
from manyarms.campaign.session import Session
from manyarms.campaign.settings import Settings
from manyarms.protocols import State
from manyarms.storage import Store, StoredEvent

_PAGE = 256


def _space(state: State) -> set[str]:
    return {key for key in state if key.startswith("space.")}


def _same_space(one: State, other: State) -> bool:
    keys = _space(one)
    return keys == _space(other) and all(np.array_equal(one[key], other[key]) for key in keys)


class View(Replica):
    """A replica that learns nothing. It follows only what bears on which actions are eligible."""

    posterior: Posterior
    known_change = -1
    """The last change to the actions that it is known to have taken in."""

    def __init__(
        self, store: Store, settings: Settings, posterior: Posterior, spare: "View | None" = None
    ) -> None:
        """It takes over the bandit of a `spare` view with the same actions, and so its indexes."""
        state, bandit = posterior.state, None
        if spare is not None and not spare.changes and _same_space(spare.posterior.state, state):
            state, bandit = {key: state[key] for key in state.keys() - _space(state)}, spare.bandit
        self._start(store, settings, bandit or settings.start(), served=True)
        self.bandit.restore(state)
        self.event, self.posterior = posterior.event, posterior

    @property
    def passive(self) -> bool:
        """Whether choices and results have no effect on it, so that it need not read them."""
        bandit = self.bandit
        # Under a stated model, the first decision or result fixes the shape of contexts.
        shaped = (
            bandit.model.flexible_contexts or has_fixed_contexts(bandit) or bandit.decisions > 0
        )
        return shaped and not bandit.once

    def check_current(self) -> None:
        """It serves on through an erasure, until the learner has published again."""

    def amend(self) -> None:
        self.revisions = self._store.last("revisions")

    def follow(self, enough: Callable[[], bool] = lambda: False, *, check: bool = False) -> bool:
        while True:
            with self._store.reading():
                page = self._store.events(self.event, _PAGE, changes=self.passive)
                change = self._store.last("change")
            for event in page:
                with self._store.decoding():
                    self._apply(event, check)
                self._note(event)
            if len(page) < _PAGE:
                self.known_change = change
                return True

    def hand_over(self, store: Store) -> None:
        """Catch up, and then read through another thread's connection."""
        self.follow()
        _ = self.unavailable
        self._store = store

    def _replay(self, call: events.Event, check: bool) -> None:
        if call.kind == "observed":
            events.note_unlearnt(self.bandit, call)
        else:
            super()._replay(call, check)

    def advance_to(self, *replayed: StoredEvent) -> None:
        for event in replayed:
            if event.kind != "chose" or not self.passive:
                self._note(event)

    def _note(self, event: StoredEvent) -> None:
        self.event = event.number
        self.changes += event.kind in ("added", "edited", "removed")
        events.clear(self.bandit)


class ServedSession(Session):
    """It writes to the log as any session does, and leaves all learning to the learner."""

    def __init__(self, store: Store, settings: Settings, posterior: Posterior) -> None:
        super().__init__(store, settings)
        self._posterior, self._offered = posterior, list[View]()
        self._spare: list[View | None] = []
        self._unchanged: tuple[Any, int] | None = None
        self._drawn = 0
        self.view: View | None = None

    def offer(self, posterior: Posterior, store: Store, *, rehearsed: bool = False) -> None:
        """Serve from this next. Any thread may do the work, with a store of its own."""
        view = View(store, self.settings, posterior, self._spare.pop() if self._spare else None)
        view.hand_over(self.store)
        if rehearsed:
            rehearse(view, store, self.settings)
        self._offered[:] = [view]

    def newest(self) -> View | None:
        """The view of the latest posterior. It may not know the latest changes."""
        if self._offered:
            old, self.view, self._replica = self.view, self._offered.pop(), None
            if old is not None:  # the learner may not have seen the latest contexts' keys yet
                events.note_keys(self.view.bandit, events.context_shape(old.bandit).blank, 1)
            self._spare[:] = [old]
        return self.view

    @property
    def replica(self) -> Replica:
        if self._replica is None:
            self._catch_up()
            self._unchanged = None  # it may have followed what is not committed yet
        return super().replica

    def _is_far_behind(self) -> bool:
        return False

    def _catch_up(self, *, correct: bool = False) -> Replica:
        store, view = self.store, self.newest()
        self._unchanged = self._replica = self.view = None
        if self._connections != store.database.connections:  # it may have been restored
            self._posterior = view.posterior if view else self._posterior
            self._connections, view = store.database.connections, None
        if (view.posterior if view else self._posterior).event > store.last("events"):
            stored = Replica.newest(store, self.settings)
            view, self._posterior = None, Posterior(stored.bandit.state(), stored.event, "")
        view = view or View(store, self.settings, self._posterior)
        view.amend()
        view.follow()
        self._replica, self.view, self._posterior = view, view, view.posterior
        self._unchanged = (view, view.event) if view.passive else None
        self._drawn = max(self._drawn, store.last("decisions"))
        return view

    def forget(self) -> None:
        self._posterior = self.view.posterior if self.view else self._posterior
        self._replica = self.view = None

    def _undo(self) -> None:
        if self.view is None or self._unchanged != (self.view, self.view.event):
            self.forget()

    def draws_for(self, replica: Replica, count: int) -> int | None:
        if not (isinstance(replica, View) and replica.passive):
            return None
        self._drawn += count
        return self._drawn - count

    def keep_up(self) -> None:
        pass

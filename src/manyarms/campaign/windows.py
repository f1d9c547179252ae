"""When a reward is due to be learnt, and the defaults of decisions that were never answered."""

import time

from manyarms.campaign.settings import Settings
from manyarms.storage import Report, Store
from manyarms.storage.errors import damaged


class Windows:
    """Every method runs inside its caller's transaction."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self.in_order = settings.window is not None and not settings.options["once"]
        """Whether a reward waits for the decisions before it.

        Clicks come sooner than silence. Learnt as they came, they would make any item look
        perfect for its first window, and win it all the traffic.
        """

    def any_overdue(self) -> bool:
        return any(self._overdue(1, outcome) for outcome in self._settings.defaults)

    def _overdue(self, most: int, outcome: str | None) -> list[int]:
        window = self._settings.window
        return [] if window is None else self._store.overdue(time.time() - window, most, outcome)

    def close(self, most: int) -> int:
        """Give up to so many overdue decisions each default. Return the most that got one."""
        store, closed = self._store, 0
        for outcome, value in self._settings.defaults.items():
            if overdue := self._overdue(most, outcome):
                held = store.reports(overdue, outcome)
                if [report.status for report in held.values()] != ["pending"] * len(overdue):
                    raise damaged(store.path, "its index of pending decisions is wrong")
                default = Report("defaulted", value, None if value is None else 1.0)
                ready = store.reports(self._ready(outcome, len(overdue)), outcome)
                self._log(held | ready, dict.fromkeys(overdue, default) | ready, outcome)
                closed = max(closed, len(overdue))
        return closed

    def log_ready(self, outcome: str | None) -> None:
        """Log the rewards that have no pending decision before them."""
        if ids := self._ready(outcome, 0):
            held = self._store.reports(ids, outcome)
            self._log(held, held, outcome)

    def _ready(self, outcome: str | None, closing: int) -> list[int]:
        return self._store.ready(outcome, closing) if self.in_order else []

    def _log(self, held: dict[int, Report], new: dict[int, Report], outcome: str | None) -> None:
        numbered = self._store.add_results(dict(sorted(new.items())), outcome)
        self._store.set_reports(held, numbered, outcome)

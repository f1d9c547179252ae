"""When to refit and to solve. Waits grow with the results, so the cost of a round levels off."""

import math
from dataclasses import dataclass

from manyarms.tuning import TUNING

_MOST_UNSOLVED, _MOST_UNFITTED = 4096, 1 << 16  # so that a long run still notices a change


@dataclass
class Schedule:
    """Time is the `count` of results, less what has been forgotten."""

    count: float = 0.0
    refit_due: float = 0.0
    solve_due: float = 0.0
    scatter_at_refit: float = 0.0
    """Of the rewards."""
    count_at_fit: float = 0.0
    information_at_fit: float = 0.0
    """Both are as of the last refit that had news, and so fitted the shared variances."""

    def wants_refit(self, scatter: float, more: int = 0) -> bool:
        """After `more` results. Early, if the rewards' `scatter` has doubled: scales are stale."""
        return self.count + more >= self.refit_due or scatter > 2 * self.scatter_at_refit

    def has_news(self, information: float, scatter: float) -> bool:
        """Whether the information has grown, or the count or the rewards' variance fourfold."""
        return (
            information > TUNING.growth**0.5 * self.information_at_fit
            or self.count > 4 * self.count_at_fit
            or scatter > 4 * self.scatter_at_refit * self.count / max(self.count_at_fit, 1)
        )

    def put_off_refit(self) -> None:
        self.refit_due = self.count + min((TUNING.growth - 1) * self.count, _MOST_UNFITTED)

    def put_off_solve(self, *, for_ever: bool) -> None:
        waiting = math.inf if for_ever else min(TUNING.staleness * self.count, _MOST_UNSOLVED)
        self.solve_due = self.count + waiting

    def fade(self, keep: float) -> None:
        lost = (1 - keep) * self.count
        self.count, self.refit_due = self.count - lost, self.refit_due - lost
        self.count_at_fit = self.information_at_fit = 0.0
        self.scatter_at_refit *= keep

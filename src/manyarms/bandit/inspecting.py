"""What campaigns, reports and the simulator may ask of a bandit, beyond its public methods."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from manyarms.bandit import deciding
from manyarms.bandit.loop import Bandit
from manyarms.protocols import Contexts, Ints, Posterior, Rows, Stream
from manyarms.rules import Request, Search


def best_few(
    bandit: Bandit, most: int, context: Any, exclude: Any, level: float = 0.9
) -> pl.DataFrame | None:
    """`best` for as many actions as are eligible, up to `most`. None if none is."""
    count = 1
    with bandit.lock:
        if bandit.space.schema.size is not None:
            outlook, contexts = bandit.engine.outlook(context, None, exclude)
            count = int((outlook.top(outlook.posterior.expected(contexts), most).index >= 0).sum())
        return bandit.best(count, context=context, exclude=exclude, level=level) if count else None


@dataclass(frozen=True)
class LastCall:
    """The call in which a bandit without `once` has just made `size` choices."""

    bandit: Bandit
    size: int
    distinct: bool
    slate: bool
    among: Any
    exclude: Any

    def _asked(self, size: int, first: int, context: Any) -> tuple[Posterior, Search, Request]:
        return deciding.rehearsal(
            self.bandit.engine,
            size,
            first,
            context,
            self.slate,
            self.among,
            self.exclude,
            self.size,
        )

    def was_random(self, context: Any) -> bool:
        """Whether the rule says that these choices have propensities."""
        posterior, search, request = self._asked(self.size, 0, context)
        request = replace(request, distinct=self.distinct and self.size > 1)
        return self.bandit.rule.is_random(posterior, search, request)

    def rehearse(self, n: int, size: int, first: int, context: Any) -> Ints:
        """As `Bandit.rehearse`, with the rounds that were left at that call."""
        return self.bandit.rule.rehearse(*self._asked(size, first, context), n)


def optimism(bandit: Bandit, first: int, rows: Rows, contexts: Contexts | None) -> float:
    """Σ a·(draw − posterior mean) over the decisions from `first` on. Draws are made again."""
    posterior, total = bandit.engine.learner.posterior, 0.0
    for at in range(len(rows)):
        row, context = rows[at : at + 1], None if contexts is None else contexts[at : at + 1]
        drawn = posterior.draw(Stream(bandit.engine.key, first + at), 1, context)
        total += (drawn.values(row) - posterior.expected(context).values(row)).item()
    return total

"""What reports and the simulator may ask of a bandit, beyond its public methods."""

from typing import Any

import polars as pl

from manyarms.bandit.loop import Bandit
from manyarms.protocols import Contexts, Rows, Stream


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


def optimism(bandit: Bandit, first: int, rows: Rows, contexts: Contexts | None) -> float:
    """Σ a·(draw − posterior mean) over the decisions from `first` on. Draws are made again."""
    posterior, total = bandit.engine.learner.posterior, 0.0
    for at in range(len(rows)):
        row, context = rows[at : at + 1], None if contexts is None else contexts[at : at + 1]
        drawn = posterior.draw(Stream(bandit.engine.key, first + at), 1, context)
        total += (drawn.values(row) - posterior.expected(context).values(row)).item()
    return total

"""What a campaign expects of every action, tested or not."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.inspecting import results_of
from manyarms.bandit.loop import Bandit
from manyarms.campaign.export import action_series, outcome_column
from manyarms.campaign.sheets import described
from manyarms.errors import UnsupportedError
from manyarms.protocols import Ints
from manyarms.screening.candidates import BLOCK
from manyarms.screening.predictions import predicted, with_best
from manyarms.screening.screen import CHANCE
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid


def predicted_rows(bandit: Bandit, context: Any) -> Iterator[pl.DataFrame]:
    """The actions with their mean results and their predictions, a part at a time.

    Results off a grid come first.
    Of a grid that cannot be listed, it gives those that were tested and the best.
    """
    if bandit.space.schema.size is None:
        raise UnsupportedError("a table of predictions needs a Catalogue or a Grid")
    space, results = bandit.space, results_of(bandit)
    given = results["action"].to_list()
    # A catalogue gives a result for a row that it lacks by its features.
    off = dict | np.ndarray if isinstance(space, Catalogue) else ()
    listed = [at for at, action in enumerate(given) if not isinstance(action, off)]
    tested = space.encode([given[at] for at in listed]).index if listed else np.arange(0)
    means = {name: results[name].gather(listed).filter(tested >= 0) for name in bandit.outcomes}
    # The default model knows no outcome's scale before its first result.
    unknown = {
        it for it in bandit.outcomes if bandit.model.learns_prior and not results[it].count()
    }
    if isinstance(space, Grid) and (strays := np.flatnonzero(tested < 0).tolist()):
        own = results[strays].select(bandit.outcomes)
        yield _part(bandit, [given[at] for at in strays], own.to_dict(), unknown, context)
    for rows in _parts(bandit, context, tested := tested[tested >= 0]):
        measured = {
            name: pl.Series(rows).replace_strict(tested, it, default=None, return_dtype=pl.Float64)
            for name, it in means.items()
        }
        yield _part(bandit, space.decode(rows), measured, unknown, context)


def _part(
    bandit: Bandit,
    actions: list[Any],
    measured: dict[str, pl.Series],
    unknown: set[str],
    context: Any,
) -> pl.DataFrame:
    columns = [action_series(actions)]
    for outcome in bandit.outcomes:
        columns.append(measured[outcome].alias(outcome_column(outcome)))
        is_known = outcome not in unknown
        columns += predicted(bandit, actions, outcome, is_known=is_known, context=context)
    if bandit.limits and CHANCE in (joint := bandit.predict(actions, context=context)):
        columns.append(joint[CHANCE])
    return described(bandit.space, pl.DataFrame(columns), bandit.outcomes)


def _parts(bandit: Bandit, context: Any, tested: Ints) -> Iterator[Ints]:
    space = bandit.space
    if not isinstance(space, Grid):
        size = space.schema.size or 0
        return (np.arange(start, min(start + BLOCK, size)) for start in range(0, size, BLOCK))
    if space.continuous or not (offered := space.offered()).listable:
        return iter([with_best(bandit, tested, context=context)])
    return iter(np.split(offered.index, range(BLOCK, len(offered.index), BLOCK)))

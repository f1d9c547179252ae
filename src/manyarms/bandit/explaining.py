"""What a posterior says of the factors: their shares, their levels' effects, and the best pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyarms.bandit.engine import Engine
from manyarms.bandit.shares import Functions, factor_names, variances
from manyarms.bandit.summary import Outlook
from manyarms.errors import InputError, UnsupportedError
from manyarms.protocols import Contexts, Floats, Ints, Rows, Space
from manyarms.scores.values import Values
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.threads import one_blas_thread

LEVEL = 0.9
_DRAWS, _DRAWN_AT_ONCE = 200, 4096
_DOUBT_DRAWS, _DISCOUNT = 8, 0.1
"""That part of the doubt about a factor's effect is taken off the variance that it explains."""
_ROWS, _MOST_ROWS, _ROWS_A_LEVEL, _CELLS = 8192, 40_000, 80, 1 << 22
_FEW_VALUES, _STEPS = 10, 6
_PAIRED, _WIDEST_TABLE, _BANDS = 6, 24, 8

_COLUMNS: dict[str, dict[str, Any]] = {
    "factor": {"factor": str, "share": float},
    "level": {"factor": str, "level": str, "effect": float, "low": float, "high": float},
    "pair": {"factor": str, "level": str, "other_factor": str, "other_level": str, "mean": float},
}


class Grouping(NamedTuple):
    """The surveyed rows by their level of a category, or their step of a number."""

    factor: str
    ordered: bool
    levels: list[str]
    places: Ints
    """Each row's, among `levels`."""

    def means(self, values: Floats) -> Floats:
        """At each level, of `values` that have a row for each surveyed row."""
        from scipy.sparse import csc_array

        shares = 1 / np.bincount(self.places)[self.places]
        return np.asarray(csc_array((shares, self.places, np.arange(len(shares) + 1))) @ values)


class Effect(NamedTuple):
    """How far the mean reward of the actions at each level lies from that of all actions."""

    factor: str
    ordered: bool
    levels: list[str]
    mean: Floats
    low: Floats
    high: Floats


class Pair(NamedTuple):
    """The mean reward at each two levels, or NaN where no surveyed action has them."""

    down: Grouping
    across: Grouping
    means: Floats


def level_text(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.7g}"
    return str("(empty)" if value in ("", None) else value)


def _level_names(space: Space, place: int) -> Sequence[Any]:
    if isinstance(space, Catalogue):
        return space.features.levels[place]
    if isinstance(space, Grid):
        return space.levels_of(space.schema.category_names[place])
    return range(space.schema.levels[place])


def _steps(name: str, column: Floats) -> Grouping:
    values, places = np.unique(column, return_inverse=True)
    if len(values) <= _FEW_VALUES:
        return Grouping(name, True, [*map(level_text, values)], places)
    steps = np.quantile(column, np.arange(1, _STEPS) / _STEPS).searchsorted(column)
    present, places = np.unique(steps, return_inverse=True)
    ends = np.array([(it.min(), it.max()) for it in (column[steps == each] for each in present)])
    # Enough digits to tell the steps apart, however far they are from zero.
    narrowest = np.diff(ends[:, 0]).min(initial=np.ptp(ends))
    ends = ends.astype(float).round(1 - int(np.floor(np.log10(narrowest)))) + 0.0
    names = [" to ".join(dict.fromkeys(f"{end:.12g}" for end in pair)) for pair in ends]
    return Grouping(name, True, names, places)


@dataclass(frozen=True)
class Explanation:
    """Estimates for one outcome, over the space's own actions or a fixed random part of them."""

    outlook: Outlook
    contexts: Contexts | None
    minimize: bool

    @classmethod
    def of(cls, engine: Engine, outcome: str | None, context: Any) -> "Explanation":
        outlook, contexts = engine.outlook(context, outcome=engine.key_of(outcome))
        name = outcome or next(iter(engine.outcome_keys))
        goals = engine.goals.aims.goals if engine.goals else ()
        least = any(goal.kind == "min" and goal.tree.detail == name for goal in goals)
        return cls(outlook, contexts, least or engine.plan.minimize)

    @cached_property
    def _survey(self) -> tuple[Rows, float]:
        """Some actions, and the part of all actions that they leave out."""
        space, schema = self.outlook.space, self.outlook.space.schema
        count = min(max(_ROWS, _ROWS_A_LEVEL * max(schema.levels, default=0)), _MOST_ROWS)
        count = min(count, max(_CELLS // (1 + schema.dim + len(schema.levels)), 500))
        if schema.listed:
            rows = space.offered().sample(count)
            return rows, 1 - len(rows) / max(len(space.offered()), 1)
        if isinstance(space, Grid) and space.lasting_rows:
            return space.rows(space.at_random(np.random.default_rng(0), count)), 1.0
        return space.offered().sample(count), 1.0

    @cached_property
    def shares(self) -> dict[str, float]:
        """Each factor's share of the variation in expected rewards, the largest first."""
        names = factor_names(self.outlook.space.schema)
        if not names or len(self._survey[0]) < 2:
            return dict.fromkeys(names, 0.0)
        found = self._variances(names)
        found /= found.sum() or 1
        return {names[at]: float(found[at]) for at in np.argsort(-found, kind="stable")}

    def _variances(self, names: list[str]) -> Floats:
        posterior = self.outlook.posterior
        expected = posterior.mean_draw(self.contexts)
        if isinstance(expected, Values):
            # A table of rewards has none for made-up rows, so each factor is judged alone.
            alone = map(self._grouping, names)
            return np.array([it.means(self._means)[it.places].var() if it else 0.0 for it in alone])
        worlds = posterior.belief(self.outlook.stream, _DOUBT_DRAWS, self.contexts)

        def mean_and_errors(scores: Floats) -> Floats:
            rewards = posterior.to_reward(scores).clip(*self.outlook.bounds)
            return np.concatenate([rewards[:1], rewards[1:] - rewards[0]])

        functions = Functions([expected, worlds], mean_and_errors)
        with one_blas_thread():
            found, *errors = variances(functions, self._survey[0], self.outlook.space.schema)
        # Chosen results crowd into whichever levels were tried first, which then look good.
        return np.asarray(np.maximum(found - _DISCOUNT * np.mean(errors, 0), _DISCOUNT * found))

    @cached_property
    def _draws(self) -> Floats:
        rows = self._survey[0]
        draws = np.empty((_DRAWS, len(rows)))
        with one_blas_thread():
            for part, scores in self.outlook.worlds(_DRAWS, self.contexts):
                for start in range(0, len(rows), _DRAWN_AT_ONCE):
                    block = slice(start, start + _DRAWN_AT_ONCE)
                    draws[part, block] = self.outlook.posterior.to_reward(
                        scores.values(rows[block])
                    )
        return draws.clip(*self.outlook.bounds, out=draws)

    @cached_property
    def _means(self) -> Floats:
        return np.asarray(self._draws.mean(axis=0))

    @cached_property
    def _number_places(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.outlook.space.schema.number_names)}

    def _grouping(self, name: str) -> Grouping | None:
        """None unless the factor has several levels, which a column of molecules does not."""
        space, rows = self.outlook.space, self._survey[0]
        if len(rows) and name in self._number_places:
            grouping = _steps(name, rows.numbers[:, self._number_places[name]])
        elif name in space.schema.category_names:
            place = space.schema.category_names.index(name)
            codes, places = np.unique(rows.codes[:, place], return_inverse=True)
            levels = _level_names(space, place)
            grouping = Grouping(name, False, [level_text(levels[it]) for it in codes], places)
        else:
            return None
        return grouping if len(grouping.levels) > 1 else None

    def _groupings(self, most: int | None) -> list[Grouping]:
        """Of the strongest factors."""
        return [*islice(filter(None, map(self._grouping, self.shares)), most)]

    def effects(self, most: int | None = None) -> list[Effect]:
        """For the `most` strongest factors. A category's best levels come first."""
        from scipy.special import ndtri

        effects, centred = [], None
        for grouping in self._groupings(most):
            if centred is None:
                centred = np.subtract(self._draws.T, self._draws.mean(axis=1), order="C")
            draws = grouping.means(centred).T
            mean, sizes = draws.mean(axis=0), np.bincount(grouping.places)
            # The surveyed actions at a level are themselves a sample of those that have it.
            within = np.var(self._means - mean[grouping.places])
            error = ndtri((1 + LEVEL) / 2) * np.sqrt(self._survey[1] * within / sizes)
            ends = np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
            below, above = np.hypot(ends - mean, error)
            order = self._order(grouping, mean)
            names = [grouping.levels[at] for at in order]
            columns = (column[order] for column in (mean, mean - below, mean + above))
            effects.append(Effect(grouping.factor, grouping.ordered, names, *columns))
        return effects

    def _order(self, grouping: Grouping, means: Floats) -> Ints:
        if grouping.ordered:
            return np.arange(len(means))
        return np.argsort(means if self.minimize else -means, kind="stable")

    def _ranked(self, grouping: Grouping) -> Grouping:
        """With the best levels first, in bands if they are too many for a table."""
        order = self._order(grouping, grouping.means(self._means))
        ranks, names = np.argsort(order), [grouping.levels[at] for at in order]
        if len(order) > _WIDEST_TABLE:
            starts = np.arange(_BANDS + 1) * len(order) // _BANDS
            names = [f"ranks {a + 1:,} to {b:,}" for a, b in pairwise(starts)]
            ranks = starts.searchsorted(ranks, "right") - 1
        return grouping._replace(levels=names, places=ranks[grouping.places])

    def pair(self) -> Pair | None:
        """The two factors that together account for most of the variation."""
        best, least = None, np.inf
        for down, across in combinations(map(self._ranked, self._groupings(_PAIRED)), 2):
            shape = len(down.levels), len(across.levels)
            cells = np.ravel_multi_index((down.places, across.places), shape)
            sizes = np.bincount(cells, minlength=shape[0] * shape[1])
            means = np.bincount(cells, self._means, len(sizes)) / np.where(sizes, sizes, np.nan)
            spare = max(len(cells) - np.count_nonzero(sizes), 1)
            if (left := ((self._means - means[cells]) ** 2).sum() / spare) < least:
                best, least = Pair(down, across, means.reshape(shape)), left
        return best if any(self.shares.values()) else None

    def records(self, by: str) -> list[tuple[Any, ...]]:
        if by == "factor":
            return [*self.shares.items()]
        if by == "level":
            return [(it.factor, *row) for it in self.effects() for row in zip(*it[2:], strict=True)]
        if (pair := self.pair()) is None:
            return []
        down, across, means = pair
        return [
            (down.factor, down.levels[i], across.factor, across.levels[j], means[i, j])
            for i, j in np.argwhere(~np.isnan(means))
        ]


def explain(engine: Engine, by: str, outcome: str | None, context: Any) -> pl.DataFrame:
    """The frame of `Bandit.explain`."""
    if not isinstance(by, str) or by not in _COLUMNS:
        raise InputError(f'by must be "factor", "level" or "pair", not {by!r:.60}')
    if not factor_names(engine.space.schema):
        raise UnsupportedError("these actions have no columns to explain by; use best or predict")

    def frame(name: str | None) -> pl.DataFrame:
        records = Explanation.of(engine, name, context).records(by)
        return pl.DataFrame(records, _COLUMNS[by], orient="row")

    if outcome is not None or len(engine.outcome_keys) == 1:
        return frame(outcome)
    return pl.concat(
        frame(it).select(pl.lit(it).alias("outcome"), pl.all()) for it in engine.outcome_keys
    )

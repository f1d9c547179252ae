"""What a bandit has learnt, for people: its best actions and the effect of each factor."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from manyarms.bandit.events import context_shape
from manyarms.bandit.inspecting import best_few
from manyarms.bandit.loop import Bandit
from manyarms.protocols import Floats, Ints, Rows, Space
from manyarms.simulation import Result
from manyarms.simulation.policies import ByRule, Thompson
from manyarms.simulation.truths import TableTruth
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.threads import one_blas_thread

LEVEL = 0.9
MOST_LEVELS, MOST_FACTORS = 24, 16

_LEADERS, _SETTINGS_SHOWN = 10, 16
_DRAWS, _ROWS, _CELLS = 200, 20_000, 4_000_000
_FEW_VALUES, _BINS = 8, 5


class Leader(NamedTuple):
    """One of the best actions. `known` is its true reward, where a backtest knows that."""

    name: list[tuple[str, str]]
    """Its id, or else its settings, as pairs of a column and a value."""
    mean: float
    low: float
    high: float
    chance_best: float | None
    known: float | None


class Effect(NamedTuple):
    """How far the mean reward of the actions at each level lies from that of all actions."""

    factor: str
    levels: list[str]
    mean: Floats
    low: Floats
    high: Floats


class Findings(NamedTuple):
    leaders: list[Leader]
    effects: list[Effect]


def _text(value: Any) -> str:
    return (
        f"{value:.4g}"
        if isinstance(value, float | np.floating)
        else str("(empty)" if value in ("", None) else value)
    )


def _name(space: Space, action: Any) -> list[tuple[str, str]]:
    if isinstance(space, Catalogue) and space.features.ids is None:
        table, schema = space.table([action]), space.schema
        columns = [c for c in table.columns if c in (*schema.number_names, *schema.category_names)]
        if not 0 < len(columns) <= _SETTINGS_SHOWN:
            return [("row", str(action))]
        action = table.select(columns).row(0, named=True)
    if isinstance(action, list):
        action = dict(zip(space.schema.number_names, action, strict=True))
    if not isinstance(action, dict):
        return [("", str(action))]
    settings = [(key, _text(value)) for key, value in action.items()]
    return (
        settings if len(settings) <= _SETTINGS_SHOWN else [*settings[:_SETTINGS_SHOWN], ("", "…")]
    )


def _leaders(bandit: Bandit, context: Any, exclude: Any, truth: Floats | None) -> list[Leader]:
    space, best = bandit.space, best_few(bandit, _LEADERS, context, exclude, LEVEL)
    if best is None:
        return []
    return [
        Leader(
            _name(space, action),
            mean,
            low,
            high,
            chance,
            None if truth is None else float(truth[space.locate(action)[0]]),
        )
        for action, mean, low, high, chance in best.drop("search").rows()
    ]


def _level_names(space: Space) -> list[Sequence[Any]]:
    if isinstance(space, Catalogue):
        return [*space.features.levels]
    if isinstance(space, Grid):
        return [space.levels_of(name) for name in space.schema.category_names]
    return [range(count) for count in space.schema.levels]


def _groupings(space: Space, rows: Rows) -> Iterator[tuple[str, bool, list[str], Ints]]:
    """Each factor's name, whether its levels have an order, their names, and each row's level."""
    schema = space.schema
    for name, levels, codes in zip(
        schema.category_names, _level_names(space), rows.codes.T, strict=True
    ):
        present, groups = np.unique(codes, return_inverse=True)
        yield name, False, [_text(levels[code]) for code in present], groups
    for name, column in zip(schema.number_names, rows.numbers.T, strict=True):
        values, groups = np.unique(column, return_inverse=True)
        if len(values) <= _FEW_VALUES:
            yield name, True, [*map(_text, values)], groups
            continue
        bins = np.quantile(column, np.arange(1, _BINS) / _BINS).searchsorted(column)
        present, groups = np.unique(bins, return_inverse=True)
        parts = [column[bins == each] for each in present]
        yield name, True, [f"{part.min():.3g} to {part.max():.3g}" for part in parts], groups


def _effects(bandit: Bandit, context: Any) -> list[Effect]:
    """From posterior draws on the space's rows, or on a random part of them."""
    space, schema = bandit.space, bandit.space.schema
    if not (columns := schema.dim + len(schema.levels)):
        return []
    if not len(rows := space.offered().sample(min(_ROWS, max(500, _CELLS // columns)))):
        return []
    actions = space.decode(rows.numbers if space.schema.size is None else rows.index)
    with one_blas_thread():
        rewards = bandit.sample(actions, _DRAWS, context=context)
    rewards = rewards - rewards.mean(axis=1, keepdims=True)
    expected, ranked = rewards.mean(axis=0), []
    for grouping in _groupings(space, rows):
        sizes = np.bincount(grouping[-1])
        if len(sizes) > 1:
            explained = (np.bincount(grouping[-1], expected) ** 2 / sizes).sum()
            ranked.append((explained, grouping))
    effects = []
    ranked.sort(key=lambda pair: -pair[0])
    for _, (name, ordered, levels, groups) in ranked[:MOST_FACTORS]:
        draws = np.array([np.bincount(groups, draw) for draw in rewards]) / np.bincount(groups)
        mean = draws.mean(axis=0)
        low, high = np.quantile(draws, [0.5 - LEVEL / 2, 0.5 + LEVEL / 2], axis=0)
        shown = np.arange(len(mean)) if ordered else np.argsort(mean if bandit.minimize else -mean)
        if len(shown) > MOST_LEVELS:
            shown = np.concatenate([shown[: MOST_LEVELS // 2], shown[-MOST_LEVELS // 2 :]])
            name = f"{name} ({MOST_LEVELS} of {len(mean):,})"
        names = [levels[place] for place in shown]
        effects.append(Effect(name, names, mean[shown], low[shown], high[shown]))
    return effects


def findings(
    bandit: Bandit, context: Any = None, exclude: Any = None, truth: Floats | None = None
) -> Findings:
    """Nothing, for a bandit whose best action depends on a context that is not given."""
    if context is None and context_shape(bandit).needed:
        return Findings([], [])
    return Findings(_leaders(bandit, context, exclude, truth), _effects(bandit, context))


def backtest_findings(result: Result) -> Findings:
    """What the first run of a backtest of a rule learnt."""
    truth = result.problem.truth
    if not (isinstance(truth, TableTruth) and isinstance(result.entry.policy, Thompson | ByRule)):
        return Findings([], [])
    return findings(result.replay(0), truth=truth.table)

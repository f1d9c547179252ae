"""The tested actions by their results: the best of them, or the trade-off front."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from manyarms.bandit.inspecting import bounds_of, measured_by
from manyarms.bandit.known import Known
from manyarms.bandit.loop import Bandit
from manyarms.features.actions import keys_of
from manyarms.protocols import Bools, Floats, Ints
from manyarms.report.naming import Names, Setting
from manyarms.screening.standing import Standing
from manyarms.tables.conditions.aims import Aims
from manyarms.tables.rewards import SIGNS

_BEST, _OF_THE_FRONT = 8, 24


class Entry(NamedTuple):
    name: list[Setting]
    values: dict[str, str]
    """Of each goal, and of each other column that the goals and limits read."""


@dataclass(frozen=True)
class Standings:
    """Mean results without their plates' shifts."""

    aims: Aims
    values: Floats
    """Tested actions × goals."""
    met: Bools
    """Whether they are known to meet the limits."""
    ranked: Ints
    """The front by the first goal; with one goal, the best few."""
    entries: list[Entry]
    """For `ranked`, or for an even spread of a long front."""

    @classmethod
    def of(cls, bandit: Bandit, names: Names) -> Self:
        space, aims = bandit.space, aims_of(bandit)
        rows, means, _, every_side, _ = measured_by(bandit)
        columns: dict[str, Any] = {}
        for name in aims.names:
            if name not in means:
                columns[name] = Known(space).column(name, rows)
            else:
                ends = bounds_of(bandit, name)
                columns[name] = (
                    means[name].clip(*ends) if bandit.plate_shifts(name) else means[name]
                )
        frame, keys = pl.DataFrame(columns, nan_to_null=True), keys_of(rows)
        sides = {name: it for name, it in every_side.items() if name in columns}
        standing, values = Standing(keys, columns, sides), aims.values(frame)
        ranked = standing.ranked(aims)[: None if aims.goals[1:] else _BEST]
        spread = np.linspace(0, len(ranked) - 1, min(len(ranked), _OF_THE_FRONT))
        entries = []
        for at in ranked[spread.round().astype(int)].tolist():
            cells = {
                goal.label: value
                for goal, value in zip(aims.goals, values[at], strict=True)
                if goal.tree.kind != "column"
            } | frame.row(at, named=True)
            signs = {name: SIGNS[it[at]] for name, it in sides.items()}
            texts = {name: signs.get(name, "") + _text(it) for name, it in cells.items()}
            row, listed = rows[at : at + 1], rows.index[at] >= 0
            action = (space.decode(row.index) if listed else space.describe(row))[0]
            own = names.of(action, listed)
            entries.append(Entry([it for it in own if it.column not in texts] or own, texts))
        return cls(aims, values, standing.met(aims), ranked, entries)


def aims_of(bandit: Bandit) -> Aims:
    """Its own, or those that `minimize` stands for."""
    return bandit.aims or Aims.read(f"{'min' if bandit.minimize else 'max'} {bandit.outcomes[0]}")


def _text(value: Any) -> str:
    if not isinstance(value, float):
        return "–" if value is None else str(value)
    return f"{value:.{max(4, len(f'{abs(value):.0f}') + 1)}g}"

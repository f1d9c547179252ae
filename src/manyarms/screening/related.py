"""Results from a setting that no candidate has, which are learnt from as related data."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl

from manyarms.protocols import Bools
from manyarms.screening.cells import WEIGHED, close
from manyarms.screening.extras import may_be_a_factor
from manyarms.screening.results import Home, bare_name
from manyarms.screening.tasks import Task
from manyarms.tables.numbers import parse_numbers
from manyarms.tables.proteins import ELSEWHERE, WRITTEN
from manyarms.tables.table import Table, as_text


def by_task(
    table: Table, home: Home, reward: str, task: Task | None, others: Collection[str] = ()
) -> dict[str | None, Table]:
    """The rows of each related task, and under None the rest. `others` is as for `Task.split`.

    A row that differs where all candidates agree is of a related task too: they give the model no
    column for that difference, so it would be pooled with a candidate's results.
    """
    parts: dict[str | None, Table] = task.split(table, others) if task else {None: table}
    if None in parts and (settings := _settings(parts[None], home, reward)).count():
        present = parts.pop(None)
        for name in settings.unique(maintain_order=True):
            parts[name] = replace(present.take(np.flatnonzero(settings.eq_missing(name))), notes=())
    return parts


def as_if_present(table: Table, home: Home) -> Table:
    """Another task's rows, made like the candidates in all that those have in common."""
    table, _ = _cut_to_sites(table, home)
    cells = {name: pl.lit(as_text(it)[0], pl.String) for name, it in _shared(table, home).items()}
    return replace(table, cells=table.cells.with_columns(**cells))


def _settings(table: Table, home: Home, reward: str) -> pl.Series:
    """For each row, how it differs where all candidates agree, as in `dose = 1`, or null."""
    differences = [pl.repeat(None, len(table), dtype=pl.String, eager=True)]
    # Of a library the frame is only a sample, in which a feature may happen not to vary.
    ignored = {*map(bare_name, [*home.ignore, *(home.features if len(home.frame) > 1 else ())])}
    for name, shared in _shared(table, home).items():
        is_factor = bare_name(name) not in ignored and may_be_a_factor(name, reward)
        if is_factor and shared.dtype.is_numeric():
            shown = parse_numbers(table, name).values.cast(pl.Float64).to_numpy()
            differs = ~close(shared[0], shown, within=WEIGHED) & ~np.isnan(shown)
            words = pl.Series([f"{shared.name} = {number:g}" for number in shown], dtype=pl.String)
            differences.append(words.set(pl.Series(~differs), None))
    if (elsewhere := _cut_to_sites(table, home)[1]).any():
        differences.append(pl.Series([ELSEWHERE if it else None for it in elsewhere]))
    joined = pl.concat_str(differences, separator=" and ", ignore_nulls=True)
    return pl.select(joined.replace("", None)).to_series()


def _shared(table: Table, home: Home) -> dict[str, pl.Series]:
    """The table's columns in which all candidates have one value, each with the candidates'."""
    own = {bare_name(name): name for name in table.cells.columns}
    return {
        own[bare_name(it.name)]: it
        for it in home.frame
        if bare_name(it.name) in own and not it.dtype.is_nested() and it.count()
        if it.eq_missing(it[:1]).all()
    }


def _cut_to_sites(table: Table, home: Home) -> tuple[Table, Bools]:
    return home.kinds.cut_to_sites(table, (it for it in home.features if it not in WRITTEN))

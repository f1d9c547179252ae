"""What each row of a log was chosen from: a campaign's record of it, or a table's column."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from manyarms.campaign.candidates import ALL_BUT, CANDIDATES, CandidateSets
from manyarms.campaign.sheets import action_name
from manyarms.errors import InputError, UnsupportedError
from manyarms.protocols import Ints
from manyarms.tables import Table

# Naming every action of a space this small is quicker than finding those that were candidates.
_ALL_NAMED = 100_000


class Offered(NamedTuple):
    """One request's candidates: these, or else all the actions but these."""

    places: Ints
    """Sorted positions in `Candidates.actions`."""
    all_but: bool
    records: dict[str, dict[str, Any]]
    """More candidates, which came with features of their own, by name."""


def name_of(action: Any) -> str:
    """Equal actions have equal names, whether they were read from text or not."""
    if isinstance(action, dict):
        return json.dumps({key: action_name(it) for key, it in action.items()}, sort_keys=True)
    return action_name(action)


class Candidates:
    """Each row's set of candidates. Sets are quickest to get in the order of the rows."""

    def __init__(
        self,
        of_row: Ints,
        offered: Callable[[int], Offered],
        actions: Callable[[], list[Any]],
        *,
        limited: bool,
        partial: bool = False,
    ) -> None:
        self.of_row, self.offered, self._actions = of_row, lru_cache(16)(offered), actions
        self._partial, self.limited = partial, limited
        """Whether any set may lack an action."""

    @cached_property
    def actions(self) -> list[Any]:
        return self._actions()

    @cached_property
    def names(self) -> list[str]:
        return [*map(name_of, self.actions)]

    def listed(self, offered: Offered) -> list[Any]:
        """As a request's `among` would have them."""
        if offered.all_but and self._partial:
            raise UnsupportedError(
                f"a request chose from a whole space of over {_ALL_NAMED:,} actions, too many to "
                "list for a function. Give one that has no argument called candidates"
            )
        places = offered.places
        places = np.delete(np.arange(len(self.actions)), places) if offered.all_but else places
        return [*map(self.actions.__getitem__, places.tolist()), *offered.records.values()]


def _named(number: int, records: Iterable[tuple[Any, dict[str, Any]]]) -> dict[str, dict[str, Any]]:
    """A record with no id is an action of its set alone."""
    return {
        f"record {at} of set {number}" if id is None else name_of(id): record
        for at, (id, record) in enumerate(records)
    }


def of_campaign(sets: CandidateSets) -> Candidates:
    size, rows = sets.space.schema.size or 0, None
    if size > _ALL_NAMED:
        # A condition or a mask may be large, so repeats are dropped as they come.
        rows, waiting, count = np.empty(0, np.int64), [], 0
        for number in range(len(sets)):
            waiting.append(sets[number].rows)
            if (count := count + len(waiting[-1])) > len(rows) or number == len(sets) - 1:
                rows, waiting, count = np.unique(np.concatenate([rows, *waiting])), [], 0

    def offered(number: int) -> Offered:
        found, all_but, records = sets[number]
        named = _named(number, ((sets.id_of(record), record) for record in records))
        return Offered(found if rows is None else rows.searchsorted(found), all_but, named)

    def actions() -> list[Any]:
        named = np.arange(size) if rows is None else rows
        return sets.space.decode(named) if len(named) else []

    return Candidates(
        sets.of_decision, offered, actions, limited=sets.limited, partial=rows is not None
    )


def column_of(table: Table, name: str | None) -> str | None:
    """The column that is named, or else one called `candidates` unless it only counts them."""
    if name is not None or not (found := table.find(CANDIDATES)):
        return None if name is None else table.column(name)
    cells = table.cells[found]
    counts = cells.dtype != pl.Object and not cells.dtype.is_nested()
    counts = counts and cells.cast(pl.Float64, strict=False).count() == cells.count()
    return None if counts else found


def of_table(table: Table, column: str | None, played: pl.Series) -> Candidates:
    """`played` has the log's distinct actions."""
    if column is None:
        everything = Offered(np.empty(0, np.int64), True, {})
        of_row = np.zeros(len(table), np.int64)
        return Candidates(of_row, lambda number: everything, played.to_list, limited=False)
    cells = table.cells[column]
    if cells.dtype == pl.Object:
        cells = pl.Series([_as_json(cell) for cell in cells], dtype=pl.String)
    runs = cells.rle_id().to_numpy()
    starts = np.flatnonzero(np.diff(runs.astype(np.int64), prepend=-1))
    vocabulary, sets, numbers, of_run = _Vocabulary(), list[Offered](), dict[Any, int](), []
    for row in starts.tolist():
        cell = cells[row]
        text = _as_json(cell.to_list()) if isinstance(cell, pl.Series) else _as_json(cell)
        if text not in numbers:
            numbers[text] = len(sets)
            try:
                sets.append(vocabulary.read(text, len(sets)))
            except (ValueError, TypeError, KeyError):
                raise InputError(
                    f"{table.place(row, column)}: {text!r:.60} is not a list of candidates. Give "
                    'one as JSON, such as ["hat", "coat"], or leave it empty for every action'
                ) from None
        of_run.append(numbers[text])
    of_row = np.array(of_run, np.int64)[runs]
    for action in played.drop_nulls():
        vocabulary.place(action)
    return Candidates(of_row, sets.__getitem__, lambda: vocabulary.actions, limited=True)


def _as_json(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    return json.dumps(cell, default=lambda it: it.tolist() if hasattr(it, "tolist") else [*it])


class _Vocabulary:
    """Numbers the actions of a table's cells as they come."""

    def __init__(self) -> None:
        self.actions: list[Any] = []
        self._by_name: dict[str, int] = {}
        self._by_value: dict[Any, int] = {}

    def place(self, action: Any) -> int:
        if action is None or isinstance(action, list):
            raise TypeError
        place = self._by_name.setdefault(name_of(action), len(self.actions))
        if place == len(self.actions):
            self.actions.append(action)
        if not isinstance(action, dict):
            self._by_value[action] = place
        return place

    def read(self, text: str | None, number: int) -> Offered:
        cell = {ALL_BUT: []} if text is None else json.loads(text)
        all_but = isinstance(cell, dict) and len(cell) == 1
        if not isinstance(given := cell[ALL_BUT] if all_but else cell, list):
            raise TypeError
        records: list[tuple[Any, dict[str, Any]]] = []
        places: list[Any]
        if dict in {*map(type, given)}:
            records = [(it["action"], dict(it["features"])) for it in given if _is_record(it)]
            places = [self.place(it) for it in given if not _is_record(it)]
        elif None in (places := [*map(self._by_value.get, given)]):
            places = [*map(self.place, given)]
        return Offered(np.unique(np.array(places, np.int64)), all_but, _named(number, records))


def _is_record(candidate: Any) -> bool:
    return isinstance(candidate, dict) and isinstance(candidate.get("features"), Mapping)


def played_records(candidates: Candidates, texts: pl.Series, features: pl.Series) -> pl.Series:
    """Fill in the names of actions that came as records, which an export shows as `features`."""
    rows, names = (texts.is_null() & features.is_not_null()).arg_true(), []
    for row, text in zip(rows, features.gather(rows), strict=True):
        whole = json.loads(text)
        records = candidates.offered(int(candidates.of_row[row])).records
        alike = (name for name, it in records.items() if _agrees(it, whole))
        names.append(next(alike, text))
    return texts.clone().scatter(rows, names) if names else texts


def _agrees(record: dict[str, Any], whole: dict[str, Any]) -> bool:
    """A record with a known id may hold only some columns. NaN stands for a missing value."""
    return all(whole.get(key) == it or it != it or it is None for key, it in record.items())

"""What past decisions were chosen from: each request's offer, and the stock at the time."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from manyarms.campaign import offers
from manyarms.campaign.session import Session
from manyarms.protocols import Ints, RowSet, Space
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.storage import StoredEvent

CANDIDATES = "candidates"
ALL_BUT = "except"
_CHANGES = ("added", "edited", "removed", "stocked")
_PAGE = 1000
# A condition on a larger grid is not listed, and counts as unknown.
_LISTED_ROWS = 1_000_000


class Eligible(NamedTuple):
    """These sorted rows and records, or else all the rows but these."""

    rows: Ints
    all_but: bool = False
    records: Sequence[dict[str, Any]] = ()


class Stock:
    """The campaign's actions after any number of its changes. Going forward is quickest."""

    def __init__(self, session: Session) -> None:
        self._session, store = session, session.store
        with session.transaction(write=False):
            self.now = session.replica.bandit.space.private()
            last, self._out_now = store.last("events"), store.unavailable()
            changed = store.outdated or store.last("change")
        self._events: list[StoredEvent] = []
        self.starts: list[int] = []
        """For each change that a decision followed, the id of the first that did."""
        for event in self._logged(last if changed else 0):
            if event.kind in _CHANGES:
                self._events.append(event)
            elif event.kind == "chose":
                self.starts += [event.first] * (len(self._events) - len(self.starts))
        self._rewind()

    def _logged(self, last: int) -> Iterator[StoredEvent]:
        session, after = self._session, 0
        while after < last:
            with session.lock, session.store.reading():
                page = session.store.events(after, _PAGE)
            yield from (event for event in page if event.number <= last)
            after = page[-1].number if page else last

    @cached_property
    def _changes(self) -> list[dict[str, Any]]:
        """Release 0.1 did not log what went out of stock. What it left so is worked out backwards
        from the present, and nothing counts as out of stock before its last change."""
        session, out, changes = self._session, RowSet(self._out_now), []
        for event in reversed(self._events):
            with session.lock, session.store.reading():
                logged = session.store.has_change(event.number)
                change = session.store.change(event.number) if logged else None
            if change is None:
                change, out = (
                    {"kind": "stocked", "index": out.array(), "available": False},
                    RowSet(),
                )
            elif change["kind"] == "stocked":
                (out.add if change["available"] else out.discard)(change["index"])
            changes.append(change)
        return changes[::-1]

    def _rewind(self) -> None:
        self._space, self._made = self._session.settings.space.private(), 0
        self._out, self._removed = RowSet(), RowSet()
        self._missing: Ints | None = None

    def after(self, count: int) -> tuple[Space, Ints]:
        """The space after so many changes, and today's rows that were not on offer in it."""
        if count < self._made:
            self._rewind()
        for change in self._changes[self._made : count]:
            self._apply(change)
        self._made = count
        if self._missing is None:
            later = np.arange(self._space.schema.size or 0, self.now.schema.size or 0)
            self._missing = np.union1d(self._out.array(), np.append(self._removed.array(), later))
        return self._space, self._missing

    def _apply(self, change: dict[str, Any]) -> None:
        catalogue, index, self._missing = cast(Catalogue, self._space), change["index"], None
        match change["kind"]:
            case "stocked":
                (self._out.discard if change["available"] else self._out.add)(index)
            case "added":
                self._removed.discard(catalogue.add(change["rows"], lambda schema: None))
            case "edited":
                catalogue.edit(catalogue.decode(index), change["rows"], lambda schema: None)
            case "removed":
                self._removed.add(catalogue.remove(catalogue.decode(index)))


class CandidateSets:
    """The distinct sets of candidates of some decisions, numbered in the order of their first use.

    Where a request's candidates are unknown, all that was on offer is given.
    """

    def __init__(self, session: Session, ids: pl.Series, offered: pl.Series) -> None:
        self._session, self._stock = session, Stock(session)
        self.space = self._stock.now
        changes = np.searchsorted(self._stock.starts, ids.to_numpy(), "right")
        keys = pl.DataFrame({"changes": changes, "offered": offered})
        self._keys = keys.unique(maintain_order=True)
        numbered = self._keys.with_row_index()
        numbered = keys.join(
            numbered, keys.columns, "left", nulls_equal=True, maintain_order="left"
        )
        self.of_decision: Ints = numbered["index"].to_numpy().astype(np.int64)
        grown = self.space.schema.size != session.settings.space.schema.size
        self.limited = bool(self._stock.starts or offered.count() or grown)
        """Whether any set may lack one of today's rows."""

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, number: int) -> Eligible:
        session, (changes, held) = self._session, self._keys.row(number)
        with session.lock, session.store.decoding():
            offer = offers.decode(session.store.offer(held)) or offers.Offer()
        if offer.rows is not None and isinstance(self.space, Catalogue):
            return Eligible(offer.rows, False, offer.records)  # it was stored as it was searched
        space, missing = self._stock.after(changes)
        missing = np.union1d(missing, offer.excluded) if len(offer.excluded) else missing
        rows, size = offer.rows, space.schema.size or 0
        listable = isinstance(space, Catalogue) or (
            isinstance(space, Grid) and size <= _LISTED_ROWS
        )
        if offer.condition is not None and listable:
            rows = np.arange(size)
        if rows is None:
            return Eligible(missing, True)
        rows = rows[space.allows(rows, offer.condition)]
        return Eligible(np.setdiff1d(rows, missing, assume_unique=True))

    def id_of(self, record: dict[str, Any]) -> Any:
        """None if it came with none."""
        return record.get(cast(Catalogue, self.space).features.id_name or "")

    def as_json(self, *, numbered: bool) -> pl.Series:
        """The export's column. With `numbered`, a grid's actions are their row numbers."""
        texts: list[str | None] = []
        for rows, all_but, records in map(self.__getitem__, range(len(self))):
            by_number = numbered and not isinstance(self.space, Catalogue)
            actions = rows.tolist() if by_number or not len(rows) else self.space.decode(rows)
            actions += [{"action": self.id_of(it), "features": it} for it in records]
            cell = {ALL_BUT: actions} if all_but else actions
            text = json.dumps(cell, separators=(",", ":"), ensure_ascii=False, default=str)
            texts.append(None if all_but and not actions else text)
        return pl.Series(CANDIDATES, texts, pl.String).gather(self.of_decision)

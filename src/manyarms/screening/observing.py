"""Files of results, entered in a campaign so that each result counts once."""

import hashlib
import json
import secrets
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.context_keys import SLOT
from manyarms.bandit.events import context_shape
from manyarms.campaign import choosing, entries, export, results
from manyarms.campaign.reports import FAILED
from manyarms.campaign.session import Session
from manyarms.campaign.sheets import OWN_COLUMNS, read_contexts, sheet_name
from manyarms.errors import InputError
from manyarms.protocols import Ints
from manyarms.screening.copies import FILE, Marks, Pairing, Result, comparable
from manyarms.screening.extras import check_extras, check_sheets
from manyarms.screening.locating import HOME, check_decisions, locate, whole_numbers
from manyarms.screening.results import Home, ResultFile, check_bounds, read_results
from manyarms.spaces.catalogue import Catalogue
from manyarms.storage import Entry, Report
from manyarms.tables import Table, scale_of
from manyarms.tables.scales import Scale

_SCALE = "reward_scale"
# The mark of a sheet of decisions: when they were made. Rows added to it by hand share it.
_BATCHES = "decision"
# A factor that the campaign lacks is looked for among the results of this many decisions.
_RECENT = 10_000
_NO_SOURCE: tuple[Marks, Marks] = {}, {}


@dataclass(frozen=True)
class Observer:
    """Enters tables of results. The options are those of `Campaign.observe_table`."""

    session: Session
    reward: str = "reward"
    correct: bool = False
    new: bool = False
    ignore: Collection[str] = ()

    def observe(self, tables: Sequence[Table], actions: Any = None) -> list[Counter[str]]:
        """Enter all the tables or none, and count each one's effects.

        `actions` are those of a single table's filled rows, if the caller knows them.
        """
        session = self.session
        with session.transaction():
            home, held = self._home(tables), session.store.metadata().get(_SCALE)
            files, scale = read_results(tables, self.reward, home, self._scale(held, tables))
            counts = [self._enter(file, home, actions) for file in files]
            news = any(set(count) - {"repeat", "empty"} for count in counts)
            if news or scale["unit"] != (held and held["unit"]):
                session.store.set_metadata(_SCALE, scale)
        return counts

    def _home(self, tables: Sequence[Table]) -> Home:
        bandit = self.session.replica.bandit
        space, shape, frame = bandit.space, context_shape(bandit), pl.DataFrame()
        if isinstance(space, Catalogue) and space.features.frame.width:
            frame = space.table().rename(sheet_name)
        features = [*space.schema.number_names, *space.schema.category_names]
        features += [*map(sheet_name, features), *shape.numbers, *shape.categories]
        names = (name for table in tables for name in table.cells.columns)
        features += (name for name in names if name.lower().startswith(export.CONTEXT))
        # In an export, `time` is when a decision was made. Elsewhere it may be a factor.
        is_export = any(table.find("propensity") for table in tables)
        own = [name for name in OWN_COLUMNS if is_export or name != "time"]
        return Home(HOME, frame, set(features), [*own, "features", *self.ignore])

    def _scale(self, held: Scale | None, tables: Sequence[Table]) -> Scale:
        """The scale of the rewards on file, without those that are about to be corrected."""
        if held is not None and not self.correct:
            return held
        log = export.decisions(self.session, False).filter(status="observed")
        for table in tables if self.correct else ():
            log = log.filter(~pl.col("decision").is_in(_decisions(table)))
        return scale_of(log["reward"].to_numpy(), HOME, held["unit"] if held else None)

    def _enter(self, file: ResultFile, home: Home, actions: Any) -> Counter[str]:
        store, bandit, table = self.session.store, self.session.replica.bandit, file.table
        listed = _decisions(file.whole) if actions is None else np.full(len(file.whole), -1)
        ids, reported = listed[file.filled], self._outcomes(file, counted=actions is None)
        chosen = self._chosen(table, ids)
        unnumbered = np.flatnonzero(ids < 0)
        played = self._played(table.take(unnumbered), actions) if len(unnumbered) else []
        entry_of = dict(zip(unnumbered.tolist(), played, strict=True))
        span = store.span(listed.tolist())
        shared = {FILE: _file_mark(file)} | ({_BATCHES: json.dumps(span)} if span else {})
        own = []
        for at, id in enumerate(ids.tolist()):
            entry = entry_of.get(at) or Entry(chosen.get(id, -id), None)
            # Where actions repeat, what a log says beside a decision is its setting, and no fault.
            extras = file.extras[at] if bandit.once or id < 0 else {}
            own.append(_result(entry, reported[at], {**file.marks[at], **shared}, extras))
        earlier = self._earlier(played, listed, span)
        if any(result.extras for result in own):
            others = store.recent_sources(_RECENT).items()
            known = {*earlier, *listed.tolist()}
            rest = [Result(id, None, *source) for id, source in others if id not in known]
            check_extras(table, own, [*rest, *earlier.values()], HOME)
        if played:
            new = [own[at] for at in entry_of]
            check_sheets(table.take(unnumbered), (result.action for result in new))
            pairs = self._pair(table.take(unnumbered), new, [*earlier.values()], home)
            ids[unnumbered[[*pairs]]] = np.array([*earlier], np.int64)[[*pairs.values()]]
            self._add_decisions(ids, entry_of)
        effects = results.learn(
            self.session,
            ids.tolist(),
            reported,
            correct=self.correct,
            place=lambda at: f"{table.place(at)}: ",
        )
        store.set_sources(
            {
                id: (result.marks, result.extras)
                for id, result, effect in zip(ids.tolist(), own, effects, strict=True)
                if effect != "repeat"
            }
        )
        return Counter([*effects, *["empty"] * (len(file.whole) - len(table))])

    def _outcomes(self, file: ResultFile, *, counted: bool) -> list[Report]:
        table, values, settings = file.table, file.values, self.session.settings
        trials = whole_numbers(table, "trials") if counted else np.ones(len(table), np.int64)
        trials[trials < 0] = 1
        if settings.model.binary:
            for row in np.flatnonzero((values < 0) | (values > trials) | (values % 1 > 0))[:1]:
                raise InputError(
                    f"{table.place(row, table.column(self.reward))}: this campaign's rewards are "
                    f"0 or 1, not {values[row]:g}"
                )
        bounds = self.session.replica.bandit.bounds
        check_bounds(table, self.reward, values / np.maximum(trials, 1), bounds)
        known = results.observed(
            self.session, self.reward, np.nan_to_num(values), trials, len(table)
        )
        return [FAILED if np.isnan(value) else it for value, it in zip(values, known, strict=True)]

    def _played(self, table: Table, actions: Any) -> list[Entry]:
        """The actions, contexts and slots of rows that have no decision."""
        bandit = self.session.replica.bandit
        if actions is not None:
            return entries.make_entries(bandit.space, actions, [None] * len(table))
        slots = [None if slot < 0 else slot for slot in whole_numbers(table, SLOT).tolist()]
        texts = entries.context_texts(bandit, read_contexts(bandit, table), len(table))
        return entries.make_entries(bandit.space, locate(bandit.space, table), texts, slots)

    def _chosen(self, table: Table, ids: Ints) -> dict[int, int]:
        """The row number of each decision's action, which the table must not contradict."""
        chosen = self.session.store.rows(ids.tolist())
        if len(checked := np.flatnonzero(np.isin(ids, [*chosen]))):
            rows = np.array([chosen[id] for id in ids[checked].tolist()])
            cells = table.cells.drop(filter(None, map(table.find, self.ignore)))
            told = replace(table, cells=cells).take(checked)
            check_decisions(self.session.replica.bandit.space, told, ids[checked], rows)
        return chosen

    def _earlier(
        self, played: list[Entry], listed: Ints, span: tuple[float, float] | None
    ) -> dict[int, Result]:
        """What is on file for these actions, but for the decisions that the table lists."""
        held = self.session.store.reported(played, everything=self.session.replica.bandit.once)
        earlier = {}
        for id in sorted(held.keys() - set(listed.tolist())):
            entry, report, source = held[id]
            marks, extras = source or _NO_SOURCE
            if span and _BATCHES in marks:  # sheets may have been joined or split
                first, last = json.loads(marks[_BATCHES])
                if first <= span[1] and span[0] <= last:
                    marks = {**marks, _BATCHES: json.dumps(span)}
            earlier[id] = _result(entry, report, marks, extras)
        return earlier

    def _pair(
        self, table: Table, new: list[Result], earlier: list[Result], home: Home
    ) -> dict[int, int]:
        """For each row that is about a result or a decision on file, the position of that."""
        pairing = Pairing(new, earlier, home.fixed_marks)
        pairing.match(equal=True, certain=True)
        once = self.session.replica.bandit.once
        if self.new:
            answered = (old for old, result in enumerate(earlier) if result.value or not once)
            pairing.match(equal=False, certain=False, skip=answered)
            return pairing.pairs
        pairing.match(equal=False, certain=True)
        certain, alike = dict(pairing.pairs), pairing.match(equal=True, certain=False)
        unlike = pairing.match(equal=False, certain=False)
        if once:  # an action has one decision, unless its marks say otherwise
            return pairing.pairs
        files = Counter(earlier[old].marks.get(FILE) for old in alike.values())
        for at, old in sorted(alike.items()):
            # A date makes a row new, unless it was added to a file that came without one.
            name = earlier[old].marks.get(FILE)
            whole_file = name is None or name.endswith(f" {files[name]}")
            if whole_file or not pairing.is_dated(new[at].marks):
                raise InputError(
                    f"{table.place(at)}: the campaign has the same result for this action already, "
                    "and no decision, plate or date tells a copy from a replicate. Delete the rows "
                    "that were handed in before, and add --new if the rest are new. A plate or "
                    "date column in every file avoids this."
                )
        if self.correct and unlike:
            raise InputError(
                f"{table.place(min(unlike))}: no decision, plate or date says which result this "
                "corrects. Give its decision, which an export shows, or leave out --correct if "
                "the result is new."
            )
        return certain

    def _add_decisions(self, ids: Ints, entry_of: dict[int, Entry]) -> None:
        """Fill in the ids that are still missing with those of new decisions."""
        fresh = [entry_of[at] for at in np.flatnonzero(ids < 0).tolist()]
        choosing.check_shape(self.session, any(it.context or it.slot is not None for it in fresh))
        if fresh:
            first = self.session.store.add_decisions(fresh, suggested=False)
            ids[ids < 0] = np.arange(first, first + len(fresh))


def _decisions(table: Table) -> Ints:
    return whole_numbers(table, table.find("decision") or "decision_id")


def _file_mark(file: ResultFile) -> str:
    """A name for the file as it was saved, and how many results it has. A frame is always new."""
    path, saved = Path(file.whole.name), secrets.token_hex(8)
    if path.is_file():
        state = path.resolve(), path.stat().st_mtime_ns, file.values.tolist()
        saved = hashlib.sha256(ascii(state).encode()).hexdigest()[:16]
    return f"{saved} {len(file.table)}"


def _result(entry: Entry, report: Report, marks: Marks, extras: Marks) -> Result:
    value = None
    if report.status == "failed":
        value = "failed", 1.0
    elif report.reward is not None and report.status != "defaulted":
        value = comparable(report.reward), report.trials or 1.0
    return Result(entry[:4], value, marks, extras)

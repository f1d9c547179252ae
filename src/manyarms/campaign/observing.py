"""Files of results, entered in a campaign so that each result counts once."""

import hashlib
import json
import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from manyarms.bandit.context_keys import SLOT
from manyarms.campaign import choosing, entries, results
from manyarms.campaign.locating import HOME, Weighed, check_decisions, locate, whole_numbers
from manyarms.campaign.reports import FAILED, STRONGEST_FIRST, Effect
from manyarms.campaign.result_files import Files, Reader
from manyarms.campaign.session import Session
from manyarms.campaign.sheets import read_contexts
from manyarms.errors import InputError
from manyarms.protocols import Ints
from manyarms.screening.cells import meaning
from manyarms.screening.copies import FILE, Marks, Pairing, Result, comparable
from manyarms.screening.extras import check_extras, check_sheets
from manyarms.screening.related import as_if_present, by_task
from manyarms.screening.results import Home, ResultFile
from manyarms.screening.tasks import Task
from manyarms.storage import Entry, Report
from manyarms.tables import Table

_TASK = "present_task"
# The mark of a sheet of decisions: when they were made. Rows added to it by hand share it.
_BATCHES = "decision"
# A factor that the campaign lacks is looked for among the results of this many decisions.
_RECENT = 10_000
_NO_SOURCE: tuple[Marks, Marks] = {}, {}


@dataclass(frozen=True)
class _Sheet:
    """One table's rows of one task, and what is known of them as each outcome is entered."""

    table: Table
    task: str | None
    ids: Ints
    """Each row's decision, or -1 until it has one."""
    rows: Ints | None
    """Each row's action, if the caller knows it."""
    span: tuple[float, float] | None
    """When the decisions that it lists were made."""
    marks: Marks
    """Those that all its results share."""
    played: dict[int, Entry]
    weighed: Weighed


@dataclass(frozen=True)
class Observer:
    """Enters tables of results. The options are those of `Campaign.observe_table`."""

    session: Session
    reward: str = "reward"
    correct: bool = False
    new: bool = False
    ignore: Collection[str] = ()
    task: Task | None = None

    def observe(
        self, tables: Sequence[Table], rows: Ints | None = None, related: str | None = None
    ) -> list[Counter[str]]:
        """Enter all the tables or none, and count each one's effects.

        A caller who knows them gives the `rows` of a single table's actions, or the `related` task
        that the tables come from.
        """
        counts = [Counter[str]() for _ in tables]
        with self.session.transaction():
            task = self.present_task()
            reader = Reader(self.session, self.reward, [*self.ignore, *(task or ())[:1]], tables)
            tasks = defaultdict[str | None, list[tuple[int, Table]]](list)
            for at, table in enumerate(tables):
                is_one = related or rows is not None or not len(table)
                parts = (
                    {related: table} if is_one else by_task(table, reader.home, self.reward, task)
                )
                for name, part in parts.items():
                    tasks[name].append((at, part if name is None else _foreign(part, reader.home)))
            for name, each in tasks.items():
                corrected = [_decisions(table) for _, table in each] if self.correct else []
                read, scales = reader.read([table for _, table in each], name is None, corrected)
                for (at, table), files in zip(each, read, strict=True):
                    count = self._enter(self._sheet(table, files, rows, name), files, reader)
                    if name and not (task or related):  # the user did not ask for it, so say so
                        count["related"] = count.pop("recorded", 0)
                    counts[at] += count
                reader.keep(scales, any(set(count) - {"repeat", "empty"} for count in counts))
        return counts

    def present_task(self) -> Task | None:
        """The campaign's own task. The first one that is given is kept in the file."""
        store = self.session.store
        held: Any = store.metadata().get(_TASK)
        if held is None and self.task is not None:
            store.set_metadata(_TASK, held := [*self.task])
        if self.task is not None and meaning(self.task.value) != meaning(held[1]):
            raise InputError(
                f"this campaign searches for {'='.join(held)}, which is fixed. Leave the task out, "
                "or start another campaign"
            )
        return self.task or (held and Task(*held))

    def _sheet(self, table: Table, files: Files, rows: Ints | None, task: str | None) -> _Sheet:
        """Find the action of each row that has a result, and check those that have a decision."""
        store, space = self.session.store, self.session.replica.bandit.space
        ids = _decisions(table) if rows is None else np.full(len(table), -1)
        filled = np.unique(np.concatenate([file.filled for file in files.values()]))
        span, chosen = store.span(ids.tolist()), store.played(ids[filled].tolist())
        marks = {FILE: _file_mark(table, files, len(filled))}
        marks |= {_BATCHES: json.dumps(span)} if span else {}
        sheet = _Sheet(table, task, ids, rows, span, marks, {}, {})
        if len(part := filled[np.isin(ids[filled], [*chosen])]):
            played = [chosen[id] for id in ids[part].tolist()]
            cells = table.cells.drop(filter(None, map(table.find, self.ignore)))
            told = replace(table, cells=cells).take(part)
            _note(sheet, part, played, check_decisions(space, told, ids[part], played))
        if len(part := filled[ids[filled] < 0]):
            played, weighed = self._played(table.take(part), None if rows is None else rows[part])
            _note(sheet, part, [entry._replace(task=task) for entry in played], weighed)
            check_sheets(table.take(part), (entry[:4] for entry in played))
        return sheet

    def _enter(self, sheet: _Sheet, files: Files, reader: Reader) -> Counter[str]:
        effects: list[Effect] = ["empty"] * len(sheet.table)
        for outcome, file in files.items():
            reported = reader.reports(file, outcome, counted=sheet.rows is None)
            own = self._enter_outcome(sheet, file, outcome, reported, reader.home)
            for row, effect in zip(file.filled.tolist(), own, strict=True):
                effects[row] = min(effects[row], effect, key=STRONGEST_FIRST.index)
        # A row that says only `failed`, under any one outcome, has no others to wait for.
        failed = np.any([file.rewards.failed for file in files.values()], axis=0)
        failed &= ~np.any([file.rewards.known for file in files.values()], axis=0)
        for outcome in self.session.settings.outcomes if failed.any() else ():
            stored = self.session.settings.stored_name(outcome)
            held = self.session.store.reports(sheet.ids[failed].tolist(), stored)
            waiting = [id for id, report in held.items() if report.status == "pending"]
            results.learn(self.session, waiting, {outcome: [FAILED] * len(waiting)})
        return Counter(effects)

    def _enter_outcome(
        self, sheet: _Sheet, file: ResultFile, outcome: str, reported: list[Report], home: Home
    ) -> list[Effect]:
        store, once, table = self.session.store, self.session.replica.bandit.once, file.table
        ids, own, played = sheet.ids[file.filled], list[Result](), dict[int, Entry]()
        for at, (row, id) in enumerate(zip(file.filled.tolist(), ids.tolist(), strict=True)):
            entry = sheet.played.get(row) or Entry(-id, None)
            played |= {at: entry} if id < 0 else {}
            if row in sheet.weighed and reported[at].status == "observed":
                reported[at] = reported[at]._replace(weighed=sheet.weighed[row])
            # Where actions repeat, what a log says beside a decision is its setting, and no fault.
            extras = file.extras[at] if once or id < 0 else {}
            own.append(_result(entry, reported[at], {**file.marks[at], **sheet.marks}, extras))
        earlier = self._earlier([*played.values()], outcome, sheet)
        if any(result.extras for result in own):
            others = store.recent_sources(_RECENT).items()
            known = {*earlier, *sheet.ids.tolist()}
            rest = [Result(id, None, *source) for id, source in others if id not in known]
            check_extras(table, own, [*rest, *earlier.values()], HOME)
        if len(unnumbered := np.flatnonzero(ids < 0)):
            new = [own[at] for at in played]
            pairs = self._pair(table.take(unnumbered), new, [*earlier.values()], home)
            ids[unnumbered[[*pairs]]] = np.array([*earlier], np.int64)[[*pairs.values()]]
            self._add_decisions(ids, played)
            sheet.ids[file.filled] = ids
        effects = results.learn(
            self.session,
            ids.tolist(),
            {outcome: reported},
            correct=self.correct,
            place=lambda at: f"{table.place(at)}: ",
        )
        store.set_sources(
            {
                id: (result.marks, result.extras)
                for id, result, effect in zip(ids.tolist(), own, effects, strict=True)
                if effect not in ("repeat", "erased")
            }
        )
        return effects

    def _played(self, table: Table, rows: Ints | None) -> tuple[list[Entry], Weighed]:
        """The actions, contexts and slots of rows that have no decision."""
        bandit = self.session.replica.bandit
        if rows is not None:
            return [Entry(row, None) for row in rows.tolist()], {}
        slots = [None if slot < 0 else slot for slot in whole_numbers(table, SLOT).tolist()]
        texts = entries.context_texts(bandit, read_contexts(bandit, table), len(table))
        played, weighed = locate(bandit.space, table)
        each = zip(played, texts, slots, strict=True)
        return [Entry(*entry[:2], text, slot) for entry, text, slot in each], weighed

    def _earlier(self, played: list[Entry], outcome: str, sheet: _Sheet) -> dict[int, Result]:
        """What is on file for these actions, but for the decisions that the table's rows have."""
        stored, once = self.session.settings.stored_name(outcome), self.session.replica.bandit.once
        held = self.session.store.reported(played, stored, everything=once)
        earlier, span = {}, sheet.span
        for id in sorted(held.keys() - set(sheet.ids.tolist())):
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
            first = self.session.add_decisions(fresh, suggested=False)
            ids[ids < 0] = np.arange(first, first + len(fresh))


def _decisions(table: Table) -> Ints:
    return whole_numbers(table, table.find("decision") or "decision_id")


def _note(sheet: _Sheet, rows: Ints, played: list[Entry], weighed: Weighed) -> None:
    sheet.played.update(zip(rows.tolist(), played, strict=True))
    sheet.weighed.update({int(rows[at]): text for at, text in weighed.items()})


def _foreign(table: Table, home: Home) -> Table:
    """A related task's rows. Any decisions and actions that they name are another campaign's."""
    numbering = filter(None, map(table.find, ("decision", "decision_id", "action")))
    cells = table.cells.drop(numbering) if table.find("decision") else table.cells
    return as_if_present(replace(table, cells=cells), home)


def _file_mark(table: Table, files: Files, count: int) -> str:
    """A name for the file as it was saved, and how many results it has. A frame is always new."""
    path, saved = Path(table.name), secrets.token_hex(8)
    if path.is_file():
        values = [value for file in files.values() for value in file.values.tolist()]
        state = path.resolve(), path.stat().st_mtime_ns, values
        saved = hashlib.sha256(ascii(state).encode()).hexdigest()[:16]
    return f"{saved} {count}"


def _result(entry: Entry, report: Report, marks: Marks, extras: Marks) -> Result:
    value = None
    if report.status == "failed":
        value = "failed", 1.0
    elif report.reward is not None and report.status != "defaulted":
        value = comparable(report.reward, report.censored or 0), report.trials or 1.0
    return Result(entry[:4], value, marks, extras)

"""What a table of candidates and its files of results add up to, for `suggest`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from manyarms.bandit.bounds import Bounds
from manyarms.bandit.gain import LARGEST_PLATE
from manyarms.protocols import Floats, Ints
from manyarms.screening.candidates import Candidates
from manyarms.screening.history import History
from manyarms.screening.related import as_if_present, by_task
from manyarms.screening.results import Home, ResultFile, check_bounds, read_results
from manyarms.screening.screen import CHANCE, prediction_names
from manyarms.screening.seeking import Sought
from manyarms.tables.table import Table, listing
from manyarms.wording import counted


@dataclass
class Test:
    """One test of an action. Its outcomes may have come in several files."""

    action: int
    """As `Candidates.locate` numbers it."""
    file: int
    plate: str | None
    """The plate or day that it names."""
    batch: str | None
    """What it was tested with: its round, plate, date, sheet or file."""
    values: dict[str, float] = field(default_factory=dict)
    censored: dict[str, int] = field(default_factory=dict)


@dataclass
class Results:
    """The tests of the present task, and those of each related one."""

    tests: list[Test] = field(default_factory=list)
    failed: set[int] = field(default_factory=set)
    """The actions that have only failed."""
    pending: set[int] = field(default_factory=set)
    """The actions that are being tested, and have neither a result nor a failure."""
    copies: int = 0
    """How many values were skipped because an earlier file had given them."""
    related: dict[str, list[Test]] = field(default_factory=dict)
    first_plate: int = 0
    """Its size, if a file that lists all the plates so far shows that."""

    @property
    def actions(self) -> Ints:
        return np.array([test.action for test in self.tests], np.int64)

    @property
    def last_batch(self) -> int:
        """How many tests the last plate had, or 0 if nothing tells plates apart."""
        if not self.tests or (last := self.tests[-1]).batch is None:
            return self.first_plate
        return sum((test.file, test.batch) == (last.file, last.batch) for test in self.tests)

    @property
    def has_plates(self) -> bool:
        """Whether they name several plates or days. With one test each, shifts are only noise."""
        named = [test.plate for test in self.tests if test.plate is not None]
        return 1 < len({*named}) < len(named)


def values_of(tests: Sequence[Test], outcome: str) -> tuple[Floats, Ints]:
    """Each test's value, or NaN, and whether it is at a limit, as in `Observations.censored`."""
    values = np.array([test.values.get(outcome, np.nan) for test in tests])
    return values, np.array([test.censored.get(outcome, 0) for test in tests], np.int64)


def gather(
    candidates: Candidates, tables: Sequence[Table], bounds: Mapping[str, Bounds]
) -> Results:
    """The results in the candidates' own table and in these. Notes go to the candidates'."""
    notes, task = candidates.notes, candidates.setup.task
    notes += (f"{table.name} has no rows." for table in tables if not len(table))
    notes += (note for table in tables for note in table.notes)
    ignore = [*candidates.setup.ignore, *candidates.sought.aims.names, CHANCE, *(task or ())[:1]]
    home = replace(candidates.home, ignore=[*candidates.home.ignore, *ignore])
    parts = defaultdict[str | None, list[Table]](list)
    parts |= {name: [part] for name, part in candidates.related.items()}
    reward = candidates.sought.outcomes[0]
    for table in filter(len, tables):
        for name, part in by_task(table, home, reward, task, {*candidates.related}).items():
            parts[name].append(part)
    results = _add_up(candidates, [*candidates.own_results, *parts.pop(None, [])], home, bounds)
    for name, each in parts.items():
        alike = [as_if_present(table, home) for table in each]
        if tests := _add_up(candidates, alike, home, bounds).tests:
            results.related[str(name)] = tests
    notes += _notes(candidates, results)
    return results


def _add_up(
    candidates: Candidates, tables: Sequence[Table], home: Home, bounds: Mapping[str, Bounds]
) -> Results:
    """One task's results. A copied result is no replicate, and nor is a later outcome.

    An empty row is a test under way on a plate, but a candidate in their own table.
    """
    sought, results = candidates.sought, Results()
    own = len([table for table in tables if table in candidates.own_results])
    has = [sought.measured_in(table, needed=at >= own) for at, table in enumerate(tables)]
    files: list[dict[str, ResultFile]] = [{} for _ in tables]
    for outcome, typed in sought.typed.items():
        which = [at for at, names in enumerate(has) if outcome in names]
        read = read_results([tables[at] for at in which], typed, home)[0]
        for at, file in zip(which, read, strict=True):
            check_bounds(file.table, typed, file.values, bounds.get(outcome))
            files[at][outcome] = file
    histories = {outcome: History() for outcome in sought.outcomes}
    earlier: defaultdict[int, list[Test]] = defaultdict(list)
    for at, table in enumerate(tables):
        actions, new = candidates.locate(table), dict[int, Test]()
        for outcome, file in files[at].items():
            rows = histories[outcome].add(file, actions[file.filled], home.name)
            results.copies += int(file.rewards.known.sum()) - len(rows)
            results.failed.update(actions[file.rewards.failed].tolist())
            started = file.rewards.started if at < own else file.rewards.pending
            results.pending.update(actions[started].tolist())
            is_plate = at > own
            if at == own and len(rows):
                results.first_plate = _first_plate(file, rows, sought)
                is_plate = results.first_plate == len(rows)
            plates, batches = file.plates(home), _batches(file, is_plate)
            values, censored = file.values.tolist(), file.censored.tolist()
            for row, place in zip(rows.tolist(), file.filled[rows].tolist(), strict=True):
                test = new.setdefault(
                    place, Test(int(actions[place]), at, plates[row], batches[row])
                )
                test.values[outcome], test.censored[outcome] = values[row], censored[row]
        # A late outcome may come with the amounts as planned, and the first with them as weighed.
        planned = {test.action for test in new.values() if test.action >= 0}
        for test in results.tests if planned else ():
            if test.action < 0 and len(test.values) < len(sought.outcomes):
                for row in candidates.meant_among(test.action, planned):
                    earlier[row].append(test)
        fresh = [new[row] for row in sorted(new) if not _completes(new[row], earlier)]
        for test in fresh:
            earlier[test.action].append(test)
        results.tests += fresh
    tested = {action for action, tests in earlier.items() if tests}
    results.failed -= tested
    results.pending -= tested | results.failed
    return results


def _completes(late: Test, earlier: Mapping[int, list[Test]]) -> bool:
    """Add a row's outcomes to an earlier test that lacks some of them and agrees on the rest."""
    for test in earlier.get(late.action, ()):
        agrees = all(test.values.get(name, it) == it for name, it in late.values.items())
        if agrees and late.values.keys() - test.values.keys():
            test.values |= late.values
            test.censored |= late.censored
            return True
    return False


def _first_plate(file: ResultFile, rows: Ints, sought: Sought) -> int:
    """The size of the first plate in the first file, which may list later ones too. 0 if unknown.

    A first plate has no predictions, and later ones do.
    """
    column = file.table.find(prediction_names(sought.outcomes)[sought.outcomes[0]][0])
    unpredicted = file.table.cells[column].gather(rows).null_count() if column else 0
    return unpredicted or (len(rows) if len(rows) <= LARGEST_PLATE else 0)


def _batches(file: ResultFile, is_plate: bool) -> list[str | None]:
    """What each row of `file.table` was tested with, as far as that is known."""
    for mark in ("round", "batch", "plate", "date", "day"):
        if any(mark in marks for marks in file.marks):
            return [f"{mark} {marks[mark]}" if mark in marks else None for marks in file.marks]
    if file.table.sheets is not None:
        return file.table.sheets.to_list()
    return [file.table.name if is_plate else None] * len(file.table)


def _notes(candidates: Candidates, results: Results) -> list[str]:
    notes, tests, task = [], results.tests, candidates.setup.task
    if results.copies:
        notes.append(f"Counted once: {results.copies:,} results that are in more than one file.")
    strays = [candidates.stray(test.action) for test in tests if test.action < 0]
    if weighed := sum(stray.meant >= 0 for stray in strays):
        notes.append(f"Learnt as weighed, a little off a candidate: {counted(weighed, 'result')}.")
    if strays := [stray for stray in strays if stray.meant < 0]:
        notes.append(
            f"Not among the candidates, so learnt from but never offered: "
            f"{counted(len(strays), 'result')} (see {strays[0].place})."
        )
    if limited := sum(any(test.censored.values()) for test in tests):
        notes.append(f"Learnt as limits, written with < or >: {counted(limited, 'result')}.")
    if results.has_plates:
        count = len({test.plate for test in tests} - {None})
        notes.append(
            f"The results name {count:,} plates or days. The shift of each is learnt, and rewards "
            "are reported without it."
        )
    related = listing((f"{name} ({len(its):,})" for name, its in results.related.items()), 6)
    if task is not None:
        notes.append(f"Results with another {task.column}: {related or 'none'}.")
    elif related:
        notes.append(f"Unlike every candidate, so learnt from as related data: {related}.")
    return notes

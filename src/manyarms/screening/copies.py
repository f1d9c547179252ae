"""Telling a copy of a result from a replicate, by its plate, date and other marks."""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from dateutil import parser

from manyarms.screening.cells import meaning
from manyarms.tables.rewards import SIGNS
from manyarms.tables.table import Table, as_text, folded

FILE = "file"
"""The mark of one file as it was once saved. Any other file may hold a copy of its rows."""
_PLATES = ("plate", "barcode", "day")
_SUFFIX = r"_?(id|no\.?|nr|number|name|barcode|position|#)$"
# Results that share one of these are from one occasion.
_OCCASIONS = re.compile(r"decision|plate|barcode|date( of .+)?")
# These start again on each occasion, so they can only tell results apart.
_POSITIONS = re.compile(r"well|row|col(umn)?|rep(licate)?|run|exp(eriment)?|batch|round|day|week")
_DATE_NAME = re.compile(r"(.+_)?(date|timestamp)(_.+)?")
_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.](\d\d?|[A-Za-z]{3})[-/.]\d{2,4})([ T]|$)"

Marks = Mapping[str, str]


class Result(NamedTuple):
    """A reported result, with what its row says about when and where it was measured."""

    action: Hashable
    value: Hashable
    marks: Marks
    extras: Mapping[str, str]
    """Its cells in columns that could be factors, although the candidates lack them."""


def comparable(reward: float | None, censored: int = 0) -> str:
    """A reward as a `Result` holds it. A spreadsheet rounds what it saves."""
    if reward is None or reward != reward:
        return "failed"
    return f"{SIGNS[censored]}{reward + 0:.10g}"


def plate_label(marks: Marks) -> str | None:
    """The plate and the day among these marks, such as `plate 2, 2026-03-01`."""
    parts = [f"{name} {meaning(marks[name])}" for name in _PLATES if name in marks]
    days = (cell for name, cell in marks.items() if name.startswith("date"))
    return ", ".join([*parts, *(re.sub(r"[ T]\d\d?:.*", "", day) for day in days)]) or None


def mark_name(column: str) -> str | None:
    """The mark that a column of this name holds, if any: `Plate no.` holds `plate`."""
    name = re.sub(_SUFFIX, "", folded(column))
    if _DATE_NAME.fullmatch(name):
        return _date_mark(name)
    return name if _OCCASIONS.fullmatch(name) or _POSITIONS.fullmatch(name) else None


def mark_columns(table: Table, features: Collection[str]) -> dict[str, str]:
    """Each column that marks results, with its mark. `features` are folded names."""
    found = {}
    for column in table.cells:
        if folded(column.name) in features or column.dtype.is_nested() or column.dtype.is_object():
            continue
        if mark := mark_name(column.name):
            found[column.name] = mark
        elif not column.dtype.is_numeric():
            top = as_text(column.drop_nulls().head())
            if len(top) and top.str.contains(_DATE).all():
                found[column.name] = _date_mark(folded(column.name))
    return found


def _date_mark(name: str) -> str:
    return "date" if name == "date" else f"date of {name}"


class Pairing:
    """Pairs new results with earlier ones of the same action, each at most once.

    Two results that differ in a mark which both have are never paired. `fixed` are marks that
    belong to an action and not to a test, such as the plate on which a compound is stored.
    """

    def __init__(
        self, new: Sequence[Result], earlier: Sequence[Result], fixed: Collection[str] = ()
    ) -> None:
        self._new, self._earlier, self._fixed = new, earlier, fixed
        self._new_forms, self._earlier_forms = _by_form(new), _by_form(earlier)
        self.pairs: dict[int, int] = {}
        """The position of the earlier result for each new one that has been paired."""

    def is_dated(self, marks: Iterable[str]) -> bool:
        """Whether these marks name an occasion."""
        return any(_OCCASIONS.fullmatch(mark) and mark not in self._fixed for mark in marks)

    def match(self, *, equal: bool, certain: bool, skip: Iterable[int] = ()) -> dict[int, int]:
        """Pair more results, and return those pairs.

        With `equal`, their values must be. With `certain`, they must share a file or an occasion.
        The earlier results in `skip` are left out.
        """
        before, taken = set(self.pairs), {*skip, *self.pairs.values()}
        for by_file in (True, False) if certain else (False,):
            for form, rows in self._new_forms.items():
                for other, olds in self._earlier_forms.items():
                    theirs = dict(other)
                    shared = {
                        mark: style == theirs[mark]
                        for mark, style in form
                        if mark in theirs and (by_file or mark != FILE)
                    }
                    if not certain or (FILE in shared if by_file else self.is_dated(shared)):
                        self._pair(rows, olds, shared, equal, taken)
        return {at: old for at, old in self.pairs.items() if at not in before}

    def _pair(
        self, rows: list[int], olds: list[int], marks: dict[str, bool], equal: bool, taken: set[int]
    ) -> None:
        def key(result: Result) -> Hashable:
            cells = (_mark_key(mark, result.marks[mark], alike) for mark, alike in marks.items())
            return result.action, equal and result.value, *cells

        if not (rows := [at for at in rows if at not in self.pairs]):
            return
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for old in olds:
            if old not in taken:
                waiting[key(self._earlier[old])].append(old)
        for at in rows:
            if queue := waiting.get(key(self._new[at])):
                self.pairs[at] = queue.popleft()
                taken.add(self.pairs[at])


def _by_form(results: Sequence[Result]) -> dict[tuple[tuple[str, str], ...], list[int]]:
    """The positions of results, by which marks they have and how their dates are written."""
    groups = defaultdict(list)
    for at, result in enumerate(results):
        groups[tuple((mark, _style(mark, cell)) for mark, cell in result.marks.items())].append(at)
    return groups


def _style(mark: str, cell: str) -> str:
    """A date's punctuation, and the place of its year."""
    return re.sub(r"\w+", "", re.sub(r"\d{4}", "@", cell)) if mark.startswith("date") else ""


@lru_cache(maxsize=4096)
def _mark_key(mark: str, cell: str, same_style: bool) -> Hashable:
    if same_style:
        cell = re.sub(r"(?<!\d)0+(?=\d)", "", cell)
        return cell if mark.startswith("date") else meaning(cell)
    # A spreadsheet respells a date, in an order that it does not state, and may drop the time.
    try:
        date = parser.parse(cell, default=datetime(2000, 1, 1), ignoretz=True)
    except (ValueError, OverflowError):
        return meaning(cell)
    return date.year, *sorted([date.month, date.day])

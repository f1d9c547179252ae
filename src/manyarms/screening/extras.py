"""Columns that a file of results has and the candidates lack: remarks, outcomes, or factors."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from manyarms.errors import InputError
from manyarms.screening.cells import meaning
from manyarms.screening.copies import Result
from manyarms.tables.selection import is_bookkeeping, names_a_label
from manyarms.tables.table import Table, folded, listing, without_unit

_RECORD_WORDS = (
    "operator|analyst|chemist|scientist|technician|researcher|experimenter|user|person|who|by|"
    "initials|instrument|lab|notebook|eln|page|file|filename|source|vial|lot|status|qc|flag|"
    "checked|note|notes|comment|comments|remark|remarks|observation|observations|appearance|"
    "colou?r|done|tested|measured|bemerkung(en)?|kommentar|remarques?|commentaires?|notas?"
)
_OUTCOME_WORDS = (
    "predicted|yield|ee|er|de|dr|conv|conversion|selectivity|purity|recovery|area|signal|reads|"
    "sd|std|stdev|se|sem|err|error|ci|cv|rsd|rank|raw|outcome|result|impurity|byproduct"
)
_HARMLESS = re.compile(rf"(?<![a-z])({_RECORD_WORDS}|{_OUTCOME_WORDS})(?![a-z])")
_VERDICTS = {"yes", "no", "y", "n", "true", "false", "ok", "good", "bad", "pass", "fail", "done"}
# Titles of sheets that say when, or how far along, and not under which conditions.
_OCCASION = re.compile(
    r"(?<![a-z])(plate|platte|plaque|placa|run|rep(licate|eat)?|batch|round|day|week|exp(eriment)?|"
    r"screen|set|part|page|sheet|tabelle|feuil(le)?|hoja|data|table|results?|candidates?|"
    r"(un)?tested|done|to_?do|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|"
    r"(jan|febr?)(uary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|(sept?|nov|dec)(ember)?|"
    r"oct(ober)?)s?(?![a-z])|^([prd]\d+|1?\d|\d{6,8}|\d+([_.]\d+){2})$"
)
# A factor that is a number has few levels. A measurement has nearly one for each row.
_FEW_LEVELS = 4


def may_be_a_factor(column: str, reward: str) -> bool:
    """Whether a column's name leaves it open that it changes the reward."""
    name = without_unit(folded(column))
    about_reward = without_unit(folded(reward)) in name.split("_")
    return not (about_reward or is_bookkeeping(column) or _HARMLESS.search(name))


def check_sheets(table: Table, actions: Iterable[Hashable]) -> None:
    """Refuse an action that is on two sheets whose titles may be the levels of a factor."""
    if table.sheets is None:
        return
    titles = {title for title in table.sheets.unique() if not _OCCASION.search(folded(title))}
    seen: dict[Hashable, str] = {}
    for row, (action, title) in enumerate(zip(actions, table.sheets, strict=True)):
        if title in titles and (other := seen.setdefault(action, title)) != title:
            raise InputError(
                f"{table.place(row)} is also on the sheet {other!r}, so the two would be pooled. "
                "If the sheets differ in a factor, make it a column, or choose one with --sheet. "
                "If they are replicates, call them 'plate 1', 'plate 2' and so on."
            )


def check_extras(table: Table, new: Sequence[Result], earlier: Sequence[Result], home: str) -> None:
    """Refuse results that differ in what looks like a factor, since they would be pooled.

    `new` are the rows of `table`.
    """
    for name in dict.fromkeys(name for result in new for name in result.extras):
        own = [(at, result) for at, result in enumerate(new) if name in result.extras]
        filled = [*(it for it in earlier if name in it.extras), *(result for _, result in own)]
        spelt = {meaning(result.extras[name]): result.extras[name] for result in filled}
        by_action: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        for result in filled:
            by_action[result.action].add(meaning(result.extras[name]))
        pooled = [at for at, result in own if len(by_action[result.action]) > 1]
        levels, rows = len(spelt), len(filled)
        is_number = any(not isinstance(level, str) for level in spelt)
        if pooled and is_number:
            is_factor = levels <= max(_FEW_LEVELS, rows / 2)
        elif pooled:
            is_factor = levels < rows or (levels <= _FEW_LEVELS and not names_a_label(name))
        else:
            few = min(_FEW_LEVELS, rows / 2) if is_number else max(rows / 2, min(2, rows - 1))
            is_factor = 1 < levels <= few and len(own) == len(new) and not {*spelt} <= _VERDICTS
        if is_factor:
            first = meaning(filled[0].extras[name])
            others = (at for at, result in own if meaning(result.extras[name]) != first)
            row = pooled[-1] if pooled else next(others, 0)
            raise InputError(
                f"{table.place(row, name)}: the results differ in {name} "
                f"({listing(spelt.values(), 5)}), which is not a column of {home}, so they would "
                f'be pooled. To search for one and learn from the rest, add --task "{name}=VALUE". '
                "Or make it a column of the candidates. If it does not affect the reward, add "
                f'--ignore "{name}".'
            )

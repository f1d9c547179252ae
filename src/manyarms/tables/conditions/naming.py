"""Columns' names as people write them in goals: with spaces or a unit, and without quotes."""

import re
from collections.abc import Callable, Sequence

from manyarms.errors import InputError
from manyarms.tables.conditions.functions import FUNCTIONS
from manyarms.tables.conditions.parsing import WORDS, Node
from manyarms.tables.table import folded, listing, without_unit

_QUOTED = r"""("(?:[^"]|"")*"|'(?:[^']|'')*'|`[^`]*`|\[[^\]]*\])"""
_RESERVED = "|".join([*WORDS, "END", "ESCAPE", "DISTINCT", "FROM", "SELECT", "MAX", "MIN"])
_CALLS = "|".join([*FUNCTIONS, "regexp_like", "cast", "try_cast"])
_WORD = rf"(?!(?:{_RESERVED})\b|(?:{_CALLS})\s*\()[^\W\d]\w*"
# With nothing after it to divide by, % is a unit.
_PERCENT = rf"\s*%(?=\s*(?:$|[<>=)*/+,-]|(?:{_RESERVED})\b))"
_UNIT = rf"\s*\[[^\[\]]*\]| +\([^()]*\)|\([^()\w]+\)|{_PERCENT}"
_NAME = rf"{_WORD}(?: +{_WORD})*(?:{_UNIT})?"
_SIGNS = str.maketrans({"≤": "<=", "≥": ">=", "≠": "<>", "−": "-", "×": "*", "÷": "/"})


def quoted(name: str) -> str:
    """Any column's name, as it is written in a goal, a limit or a condition."""
    return '"' + name.replace('"', '""') + '"'


def with_quotes(text: str, columns: Sequence[str]) -> str:
    """The text with quotes around each name that needs them, such as `yield (%)`."""
    lower = text.lower()
    odd = [it for it in columns if not it.isidentifier() and it.lower() in lower]
    odd = sorted((it for it in odd if re.search(r"[^\W\d]", it)), key=len, reverse=True)
    names = "|".join([*(rf"{re.escape(name)}(?!\w)" for name in odd), _NAME])
    pattern = re.compile(rf"{_QUOTED}|(?<![\w.])({names})|(?<=\d){_PERCENT}|(\W)", re.IGNORECASE)

    def rewritten(match: re.Match[str]) -> str:
        kept, name, sign = match.groups("")
        plain = not name or name.isidentifier()
        return kept + (name if plain else quoted(name)) + sign.translate(_SIGNS)

    return pattern.sub(rewritten, text)


def meant(name: str, names: Sequence[str]) -> str | None:
    """The one of `names` that it means, in any letter case and spacing, or without its unit."""
    if name in names:
        return name
    wanted = folded(name)
    found = [it for it in names if folded(it) == wanted]
    found = found or [it for it in names if without_unit(folded(it)) == wanted]
    if len(found) > 1:
        raise InputError(f"{name!r} could be any of {listing(found)}")
    return found[0] if found else None


def names_in(tree: Node) -> list[str]:
    return [*dict.fromkeys(node.detail for node in tree.walk() if node.kind == "column")]


def substituted(tree: Node, column: Callable[[str], Node]) -> Node:
    """The tree with each column replaced by what `column` gives for its name."""
    if tree.kind == "column":
        return column(tree.detail)
    return tree._replace(parts=tuple(substituted(part, column) for part in tree.parts))

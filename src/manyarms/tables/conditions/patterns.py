"""Patterns for text. Polars matches them in linear time; their own size is limited here."""

import re
from collections.abc import Iterable

from manyarms.errors import InputError
from manyarms.limits import check_limit

REPEATS = 1000
CLASSES = 200

_COUNT = re.compile(r"(\\[pPxuU])\{\w+\}|\{(?=[\s\d,#])([^{}]*)")
_CLASS = re.compile(r"\\[wWpP]|\[")


def like_as_regex(pattern: str, escape: str) -> str:
    """The regular expression for a pattern of LIKE."""
    if len(escape) > 1:
        raise InputError("ESCAPE takes one character")
    pieces = re.findall(f"(?s){re.escape(escape)}.|." if escape else "(?s).", pattern)
    wild = {"%": ".*", "_": "."}
    return "(?s)^" + "".join(wild.get(it) or f"\\x{{{ord(it[-1]):x}}}" for it in pieces) + "$"


def check_size(patterns: Iterable[str]) -> None:
    """Refuse counts such as `(a{99}){99}`, which make a short pattern a huge matcher."""
    added = classes = 0
    for pattern in patterns:
        classes += len(_CLASS.findall(pattern))  # one may stand for most of Unicode
        check_limit("character classes in patterns", classes, CLASSES, "Use + or *")
        grown = 0
        for found in _COUNT.finditer(pattern):
            if found[1]:
                continue
            count = max(map(int, re.findall(r"\d{1,9}", found[2])), default=1)
            # A count after a group may repeat all that came before it.
            last = pattern[found.start() - 1]
            grouped = last in ")}?*+" or last.isspace()
            grown += REPEATS + 1 if "#" in found[2] else 0  # a comment could hide the count
            grown += max(count - 1, 0) * (found.start() + grown if grouped else 1)
            check_limit("characters that patterns repeat", added + grown, REPEATS, "Use + or *")
        added += grown

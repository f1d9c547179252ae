"""Whether a new name is likely to be a slip for a known one."""

import re
from collections.abc import Iterable

from manyarms.tables.table import loosely

# Shorter names, such as K and Cs, differ by a letter without any slip.
_TELLING_LENGTH = 3
_SEPARATORS = re.compile(r"[\s_-]+")
# Any number, and the letter in `resin A` or `resinA`.
_SERIES = re.compile(r"\d+|[\s_-][A-Za-z]$|(?<=[a-z])[A-Z]$")


def near_miss(name: str, known: Iterable[str]) -> str | None:
    """The first known name that differs from `name` only in case, spacing or one keystroke.

    Names in a series are no slips for each other: `L12` and `L13`, or `resin A` and `resin B`.
    """
    bare, stem = _bare(name), _stem(name)
    for other in known:
        theirs = _bare(other)
        if bare == theirs or (_one_slip(bare, theirs) and stem != _stem(other)):
            return other
    return None


def _bare(name: str) -> str:
    return _SEPARATORS.sub("", loosely(name))


def _stem(name: str) -> str:
    """What the names in a series share."""
    return _bare(_SERIES.sub("#", name))


def _one_slip(one: str, other: str) -> bool:
    """Whether a character was added, changed, or swapped with the next."""
    if abs(len(one) - len(other)) > 1 or max(len(one), len(other)) < _TELLING_LENGTH:
        return False
    for _ in ("start", "end"):
        pairs = enumerate(zip(one, other, strict=False))
        same = next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))
        one, other = one[same:][::-1], other[same:][::-1]
    is_swap = len(one) == 2 and one == other[::-1]
    return is_swap or max(len(one), len(other)) == 1

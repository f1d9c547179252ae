"""Whether rewards from several sources are in one unit and on one scale."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from manyarms.errors import InputError

# Without a % sign, rewards whose largest is in this range may be percentages.
_PERCENTAGES = (10, 110)
# Fewer rewards than this can all be tiny by chance.
_TELLING = 6


class Scale(TypedDict):
    """What some rewards show of their unit and scale. It is plain data, and can be kept as JSON."""

    source: str
    """Where they are, for messages."""
    unit: str | None
    count: int
    fractions: int
    """How many are strictly between 0 and 1 in size."""
    tenths: int
    """How many of those are at least 0.1."""
    largest: float
    """The size of the largest."""
    decimal_marks: dict[str, str]
    """The decimal mark that files with each separator have used."""


def scale_of(rewards: ArrayLike, source: str, unit: str | None = None) -> Scale:
    """The scale of these rewards. NaN is no reward."""
    sizes = np.abs(np.asarray(rewards, np.float64))
    sizes = sizes[~np.isnan(sizes)]
    return Scale(
        source=source,
        unit=unit,
        count=len(sizes),
        fractions=int(((sizes > 0) & (sizes < 1)).sum()),
        tenths=int(((sizes >= 0.1) & (sizes < 1)).sum()),
        largest=float(sizes.max(initial=0)),
        decimal_marks={},
    )


def common_scale(scales: Sequence[Scale], earlier: Scale | None = None) -> Scale:
    """The scale of all these rewards together. Two that may not be comparable are refused."""
    # Earlier rewards cannot be edited, so giving them again with a unit states theirs.
    if earlier and not earlier["unit"]:
        units = (scale["unit"] for scale in scales if scale["largest"] == earlier["largest"])
        earlier = {**earlier, "unit": next(filter(None, units), None)}
    used = [scale for scale in (earlier, *scales) if scale and scale["count"]]
    if not used:
        return scale_of([], "no rewards")
    named = list({scale["unit"]: scale for scale in used if scale["unit"]}.values())
    if len(named) > 1:
        one, other = named[:2]
        raise InputError(
            f"rewards are in {one['unit']} in {one['source']}, but in {other['unit']} in "
            f"{other['source']}. Convert them to one unit."
        )
    # Two small plates can differ by chance, so each is set against all that cannot be fractions.
    others = [scale for scale in used if scale["unit"] or scale["largest"] > 1]
    for small in used if others else ():
        if _may_be_fractions(small, large := _together(others)):
            again = "give them again, in a file of their own, and " if small is earlier else ""
            raise InputError(
                f"rewards reach only {small['largest']:g} in {small['source']}, but "
                f"{large['largest']:g}{large['unit'] or ''} in {large['source']}, so they could be "
                "fractions beside percentages. If so, convert them to one scale. If not, "
                f"{again}put the unit in brackets after the column's name, such as (%)."
            )
    return _together(used)


def _together(used: Sequence[Scale]) -> Scale:
    telling = max(used, key=lambda scale: (bool(scale["unit"]), scale["largest"]))
    return Scale(
        source=telling["source"],
        unit=telling["unit"],
        count=sum(scale["count"] for scale in used),
        fractions=sum(scale["fractions"] for scale in used),
        tenths=sum(scale["tenths"] for scale in used),
        largest=max(scale["largest"] for scale in used),
        decimal_marks={},
    )


def _may_be_fractions(small: Scale, large: Scale) -> bool:
    if small["unit"] or small["largest"] > 1 or not small["fractions"]:
        return False
    if large["unit"]:
        return large["unit"] == "%"
    # A poor plate also stays below 1, but it is mostly zeros, or the other has such values too.
    return (
        _PERCENTAGES[0] <= large["largest"] <= _PERCENTAGES[1]
        and (small["tenths"] > 1 or small["fractions"] >= _TELLING)
        and small["fractions"] > max(1, small["count"] / 2)
        and large["fractions"] <= large["count"] / 10
    )

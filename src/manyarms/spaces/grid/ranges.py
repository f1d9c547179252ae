"""A numeric factor given by its ends, and the rounded values that it takes."""

import math
import re
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real

from manyarms.checks import positive
from manyarms.errors import InputError
from manyarms.limits import MAGNITUDE, check_limit

STEPS = 100_000
_NUMBER = r"[+-]?(?:\d+(?:[.,]\d+)?|[.,]\d+)(?:e[+-]?\d+)?"
_WRITTEN = re.compile(rf"({_NUMBER}) ?\.\. ?(?![.,])({_NUMBER})(?:[,;]? step ?=? ?({_NUMBER}))?")
_MISWRITTEN = re.compile(rf"({_NUMBER}) ?(?:[-–—…~]|to|\.\.+) ?({_NUMBER})")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def as_decimal(number: float) -> Decimal:
    """The number as it was typed: 0.1 + 0.2 is 0.3."""
    return Decimal(f"{number:.15g}")


@dataclass(frozen=True)
class Range:
    """A factor of a `Grid` that takes any number from `low` to `high`, rounded to a step.

    Args:
        step: suggestions are `low`, `low + step` and so on. By default they are the multiples of
            the power of ten that cuts the range into 100 to 1,000 parts.
    """

    low: float
    high: float
    step: float | None = None

    def __post_init__(self) -> None:
        for name in ("low", "high", "step")[: 2 + (self.step is not None)]:
            end: object = getattr(self, name)
            if isinstance(end, bool) or not isinstance(end, Real | Decimal):
                raise InputError(f"a Range's {name} must be a number, not {end!r}")
            if not abs(float(end)) <= MAGNITUDE:
                raise InputError(f"a Range's {name} must be finite and within ±1e100, not {end}")
            # NumPy's float32 prints as it was typed.
            number = float(str(end)) if hasattr(end, "dtype") else float(end)
            whole = number.is_integer() and abs(number) < 2**53
            object.__setattr__(self, name, int(number) if whole else number)
        if self._span <= 0:
            raise InputError(f"{self} must rise from low to high. For one value, give a list of it")
        if self.step is not None:
            if as_decimal(positive("a Range's step", self.step)) > self._span:
                raise InputError(f"{self} has a step longer than itself; give a smaller one")
            steps = int(self._span / as_decimal(self.step))
            check_limit(f"steps of {self}", steps, STEPS, "Give a larger step.")
        if self.unit < as_decimal(max(abs(self.low), abs(self.high))).scaleb(-13):
            raise InputError(f"{self} is too narrow for its size; measure it from its low end")

    def __repr__(self) -> str:
        return f"Range({self.low}, {self.high}{'' if self.step is None else f', step={self.step}'})"

    @property
    def _span(self) -> Decimal:
        return as_decimal(self.high) - as_decimal(self.low)

    @property
    def unit(self) -> Decimal:
        """The step, given or not."""
        if self.step is not None:
            return as_decimal(self.step)
        return Decimal(1).scaleb(self._span.adjusted() - 2)

    def settled(self, finest: Decimal | None = None) -> "Range":
        """With a step, which if none was given is a power of ten as near `finest` as is allowed."""
        if self.step is not None:
            return self
        unit = self.unit
        while finest is not None and unit > finest and self._span / unit * 10 <= STEPS:
            unit /= 10
        low = math.ceil(as_decimal(self.low) / unit) * unit
        return replace(self, low=float(low), step=float(unit))

    def values(self) -> list[float]:
        """Each is the float nearest to its decimal, or an int if they are all whole."""
        low, unit = as_decimal(self.settled().low), self.unit
        count = int((as_decimal(self.high) - low) / unit) + 1
        places = max(0, *(-int(each.normalize().as_tuple().exponent) for each in (low, unit)))
        first, stride, scale = int(low.scaleb(places)), int(unit.scaleb(places)), 10**places
        scaled = range(first, first + count * stride, stride)
        whole = not places and max(abs(self.low), abs(self.high)) < 2**53
        return [*scaled] if whole else [each / scale for each in scaled]


def read_range(text: str) -> Range | None:
    """The range in text such as `20..80`, `0,1..0,5` or `20..80 step 5`; None for other text.

    Text such as `20-80`, which looks like a range but is not written as one, is refused.
    """
    plain = " ".join(text.lower().replace("\N{MINUS SIGN}", "-").split())
    if written := _WRITTEN.fullmatch(plain):
        numbers = [number for number in written.groups() if number]
        for number in filter(_THOUSANDS.fullmatch, numbers):
            raise InputError(
                f"{number} in {text!r} has two readings. "
                f"Write {number.replace(',', '')} or {number.replace(',', '.')}"
            )
        return Range(*(float(number.replace(",", ".")) for number in numbers))
    near = _MISWRITTEN.match(plain)
    if near and (near.end() == len(plain) or ".." in plain):
        raise InputError(
            f"{text!r} looks like a range. Write it as {near[1]}..{near[2]}, with no unit, "
            "and perhaps a step, as in 20..80 step 5"
        )
    return None

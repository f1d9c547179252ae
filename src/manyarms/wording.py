"""Numbers and refusals as the library's sentences show them."""

import math
from decimal import ROUND_CEILING, Context


def rounded_up(value: float, digits: int) -> float:
    """To `digits` significant digits, or whole units, so that an upper bound stays one."""
    if 10**digits <= abs(value) < 1e15:
        return math.ceil(value)
    # The last digits of a float are its own rounding, and must not turn 15 into 15.1.
    return float(Context(digits, ROUND_CEILING).create_decimal(f"{value:.14g}"))


def figure(value: float | None, *, up: bool = False) -> str:
    """Three significant digits, or whole units. An upper bound is rounded `up`."""
    if value is None:
        return "–"
    value = rounded_up(value, 3) if up else value
    if value == 0 or not 1e-4 <= abs(value) < 1e15:
        return f"{value:.3g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(chance: float) -> str:
    """A chance that came from sampling, which cannot tell the ends from 0 and 1."""
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def with_error(value: float, error: float | None) -> str:
    """A mean and its standard error, to the same decimal place."""
    mean = figure(value)
    if error is None:
        return mean
    if "e" not in mean and error > abs(value):
        mean = f"{value:,.{len(figure(error).partition('.')[2])}f}"
    decimals = len(mean.partition(".")[2])
    visible = "e" not in mean and (error == 0 or error >= 0.5 * 10**-decimals)
    return f"{mean} ± {f'{error:,.{decimals}f}' if visible else f'{error:.1g}'}"


def signed(value: float, largest: float) -> str:
    """A difference, to the decimal place that suits the largest of its kind."""
    scale = figure(largest)
    return f"{value:+.1e}" if "e" in scale else f"{value:+z,.{len(scale.partition('.')[2])}f}"


def reason(refusal: str) -> str:
    """A refusal as a sentence of its own, without its opening "no certificate:"."""
    text = refusal.partition(": ")[2].partition("For a certificate or")[0].rstrip(". ")
    return f"{text[:1].upper()}{text[1:]}."

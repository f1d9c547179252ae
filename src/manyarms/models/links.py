"""Increasing functions from a linear score to a mean reward."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from manyarms.errors import InputError
from manyarms.protocols import Floats

_PROBES = np.linspace(-10, 10, 401)


def _identity(scores: Floats) -> Floats:
    return scores


def _logistic(scores: Floats) -> Floats:
    small = np.exp(-np.abs(scores))
    return np.asarray(np.where(scores >= 0, 1, small) / (1 + small))


_NAMED: dict[str, Callable[[Floats], Floats]] = {
    "identity": _identity,
    "logistic": _logistic,
    "exp": np.exp,
}


@dataclass(frozen=True)
class Link:
    """An increasing function that applies to each entry of an array. `as_link` makes one."""

    name: str
    """"identity", "logistic", "exp", or "custom" for the user's own."""
    function: Callable[[Floats], Any]

    def __call__(self, scores: Any) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(self.function(np.asarray(scores, np.float64)), np.float64)


def as_link(link: str | Link | Callable[[Floats], Any]) -> Link:
    """A link from its name, or from a function of arrays, which is checked on [-10, 10]."""
    if isinstance(link, Link):
        return link
    if isinstance(link, str) and link in _NAMED:
        return Link(link, _NAMED[link])
    if not callable(link):
        names = ", ".join(map(repr, _NAMED))
        raise InputError(f"link must be one of {names} or an increasing function, not {link!r}")
    custom = Link("custom", link)
    _check_increasing(custom)
    return custom


def _check_increasing(link: Link) -> None:
    remedy = "it must map an array to one of the same shape, as numpy.vectorize(link) does"
    try:
        with np.errstate(invalid="ignore", divide="ignore"):
            means = link(_PROBES.copy())
    except (TypeError, ValueError) as error:
        raise InputError(f"link failed on an array ({error}); {remedy}") from error
    if means.shape != _PROBES.shape:
        raise InputError(f"link gave shape {means.shape} for {_PROBES.shape}; {remedy}")
    if np.isnan(means).any():
        score = _PROBES[np.isnan(means).argmax()]
        raise InputError(f"link({score:g}) is NaN; it must be defined for every real score")
    falls = means[1:] < means[:-1] - 1e-12 * np.minimum(np.abs(means[:-1]), 1e300)
    if falls.any():
        start, end = _PROBES[falls.argmax() :][:2]
        raise InputError(f"link must be increasing, but it falls from {start:g} to {end:g}")
    if means[0] == means[-1]:
        raise InputError("link must be increasing, but it is constant from -10 to 10")

"""Rules in the form that kernels play, under a Gaussian belief. The simulator shares them."""

from typing import Any

import numpy as np

from manyarms.kernels.rules.reach import Dial
from manyarms.kernels.simd import aligned_zeros, padded
from manyarms.kernels.simulation.ceiling import new_ceiling
from manyarms.kernels.simulation.loop import LINKS
from manyarms.kernels.simulation.players import RowSearch
from manyarms.kernels.simulation.ucb import LISTS, SAMPLED, UpperBounds
from manyarms.kernels.simulation.weighers import GaussianWeigher
from manyarms.models import linear, matching
from manyarms.models.gaussian.dense import DensePosterior
from manyarms.protocols import Bools, Floats, Ints
from manyarms.rules.weighing import ALL_CANDIDATES, Weighing
from manyarms.spaces.catalogue.search import LinearSearch

_ROWS_SAMPLED = 4096


def link_of(posterior: DensePosterior) -> tuple[int, float] | None:
    """Its link's place in `LINKS` and its slope, or None if the link is written in Python."""
    likelihood = posterior.likelihood
    if type(likelihood) is matching.NoisyLink:
        return LINKS.index(likelihood.link.name), 1.0
    if type(likelihood) is matching.Bernoulli:
        return LINKS.index("logistic"), likelihood.setting
    return (0, 1.0) if type(likelihood) is linear.GaussianNoise else None


def row_search(search: LinearSearch, eligible: Bools, strikes: bool = False) -> RowSearch:
    warm, cold = search.packs(eligible)
    return RowSearch(search.numbers, warm or cold, cold, eligible, strikes)


def _present(count: int, eligible: Bools) -> Ints:
    return np.flatnonzero(eligible) if len(eligible) else np.arange(count)


def weigher(
    rule: Weighing, posterior: DensePosterior, search: Any, key: int, sign: float
) -> GaussianWeigher:
    """`search` is a kernel's search of rows, a ball or a box."""
    few = isinstance(search, RowSearch) and len(search.numbers) <= ALL_CANDIDATES
    listed = _present(len(search.numbers), search.eligible) if few else np.empty(0, np.int64)
    scores, dim, link = 1 + rule.draws, posterior.design.width, link_of(posterior)
    assert link is not None
    points = aligned_zeros((dim, padded(len(listed) or scores)))
    if few:
        points[:, : len(listed)] = search.numbers[listed].T
    return GaussianWeigher(
        posterior.array, np.array([key]), sign, *link, rule.method, rule.setting, search, listed,
        np.full(rule.draws, 1 / rule.draws), aligned_zeros((scores, dim)),
        np.zeros((3, scores), np.int64), points, aligned_zeros((scores, points.shape[1])),
    )  # fmt: skip


def scales_and_lengths(numbers: Floats) -> tuple[Floats, Floats]:
    """Each column's size, and each row's length in those units."""
    some = numbers[:: len(numbers) // _ROWS_SAMPLED + 1].astype(np.float64)
    scales = np.sqrt((some**2).mean(axis=0))
    scales[scales == 0] = 1
    return scales, np.sqrt(np.einsum("kd,kd,d->k", numbers, numbers, scales**-2, dtype=np.float64))


def upper_bounds(
    posterior: DensePosterior,
    numbers: Floats,
    sizes: tuple[Floats, Floats],
    eligible: Bools,
    sign: float,
    width: Dial,
) -> UpperBounds:
    """`sizes` is `scales_and_lengths(numbers)`. It holds until the belief's array is replaced."""
    (scales, lengths), (mean, root) = sizes, posterior.moments()
    deviations = lengths * np.linalg.norm(root * scales, 2) * (1 + 1e-9)
    rows = _present(len(numbers), eligible)
    lists = np.empty((LISTS, len(rows)), np.int32)
    lists[0] = rows
    can_grow = not isinstance(posterior.likelihood, linear.GaussianNoise)
    return UpperBounds(
        numbers, posterior.array, mean[None], sign, width, scales, lengths, deviations,
        np.empty(len(rows)), np.zeros(1, np.int64), np.empty(SAMPLED), lists,
        np.full(LISTS, len(rows)), np.zeros((LISTS, len(mean))), np.full(LISTS, -1.0),
        np.empty(LISTS), np.zeros(1), new_ceiling(posterior.array, len(mean), can_grow),
    )  # fmt: skip

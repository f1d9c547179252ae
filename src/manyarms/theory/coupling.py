"""The joint law of two actions' outcomes, when their noise is independent or shared."""

import numpy as np

from manyarms.errors import InputError
from manyarms.models.finite.fields import TIE
from manyarms.protocols import Floats
from manyarms.theory.problem import Problem


def is_shared(noise: str) -> bool:
    if noise not in ("independent", "shared"):
        raise InputError(f'noise must be "independent" or "shared", not {noise!r}')
    return noise == "shared"


def couple(one: Floats, others: Floats, shared: bool) -> Floats:
    """Joint laws of outcomes that are sorted by reward: actions × parameters × Y × Y."""
    if not shared:
        return one[..., :, None] * others[..., None, :]
    ends, other_ends = one.cumsum(axis=-1)[..., :, None], others.cumsum(axis=-1)[..., None, :]
    starts, other_starts = ends - one[..., :, None], other_ends - others[..., None, :]
    overlap = np.minimum(ends, other_ends) - np.maximum(starts, other_starts)
    return np.where(overlap > 1e-15, overlap, 0)


def pair_laws(problem: Problem, laws: Floats, one: int, shared: bool) -> Floats:
    """Played action `one` with each from it on: actions × pairs of outcomes × parameters.

    `laws` are `problem.laws` of the played actions.
    """
    rewards, others = problem.model.rewards, laws[one:]
    joint: Floats
    if not shared:
        joint = laws[one, :, None] * others[:, None]
    elif rewards is not None:
        ranked = others[:, rewards.argsort()].transpose(0, 2, 1)
        joint = couple(ranked[0], ranked, shared).transpose(0, 2, 3, 1)
    else:
        # One Gaussian in both rewards shows the difference of their means exactly.
        means = problem.means(problem.played[one:])
        gaps = means - means[0]
        alike = np.abs(gaps[:, :, None] - gaps[:, None]) <= TIE * problem.scale
        shown = alike.argmax(axis=1)[:, None] == np.arange(problem.size)[:, None]
        joint = shown[:, :, None] * laws[one]
    return np.ascontiguousarray(joint.reshape(len(others), -1, problem.size))

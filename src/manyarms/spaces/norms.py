"""Proved upper bounds on how long an action can be."""

from itertools import product
from typing import Any

import numpy as np

from manyarms.checks import finite_array
from manyarms.protocols import Floats

_MOST_SIDES_TO_LIST = 12


def as_root(root: Any, dim: int) -> Floats:
    """A checked matrix with `dim` rows. None stands for the identity."""
    return np.eye(dim) if root is None else finite_array("root", root, (dim, None))


def longest_in_box(low: Floats, high: Floats, root: Any = None) -> float:
    """The largest |a @ root| over a box: exact up to 12 sides or for a diagonal root, else above.

    Write a @ root as centre + s @ sides with each |s_i| ≤ 1. In its square, the cross term is at
    most 2 Σ|sides @ centre|. The quadratic term is at most the sum of the absolute entries of
    the sides' Gram matrix, and at most their number times its largest eigenvalue.
    """
    if root is None:
        return float(np.linalg.norm(np.maximum(np.abs(low), np.abs(high))))
    root = as_root(root, len(low))
    centre = (low + high) / 2 @ root
    sides = ((high - low)[:, None] / 2 * root)[high > low]
    if len(sides) <= _MOST_SIDES_TO_LIST:
        signs = np.array(list(product((-1.0, 1.0), repeat=len(sides))))
        return float(np.linalg.norm(centre + signs @ sides, axis=1).max())
    gram = sides @ sides.T
    quadratic = min(np.abs(gram).sum(), len(gram) * np.linalg.eigvalsh(gram)[-1])
    return float(np.sqrt(centre @ centre + 2 * np.abs(sides @ centre).sum() + quadratic))

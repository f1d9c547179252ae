"""Columns of an action and of a context that may be coordinates in one space, as embeddings are."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from manyarms.features.scale import Scale
from manyarms.protocols import Floats, Ints

_NUMBERED = re.compile(r"(?<!\d)(\d{1,9})\]?$")
_SHORTEST = 4  # a few numbered columns are more often separate measurements


def _vectors(names: Sequence[str]) -> list[list[int]]:
    """For each run of names such as e0, e1… or e[0], e[1]…, its columns in that order."""
    runs = defaultdict[str, dict[int, int]](dict)
    for column, name in enumerate(names):
        if found := _NUMBERED.search(name):
            runs[name[: found.start()]][int(found[1])] = column
    return [[run[at] for at in sorted(run)] for run in runs.values() if len(run) >= _SHORTEST]


def paired_columns(action_names: Sequence[str], context_names: Sequence[str]) -> Ints:
    """2 × pairs: a column of each, at the same place in vectors of the same length."""
    contexts = _vectors(context_names)
    pairs = [
        pair
        for action in _vectors(action_names)
        for context in contexts
        if len(action) == len(context)
        for pair in zip(action, context, strict=True)
    ]
    return np.array(pairs, np.int64).reshape(-1, 2).T.copy()


def dot_product_shares(pairs: Ints, actions: Scale, contexts: Scale) -> Floats:
    """Each pair's share of the variance of the vectors' dot product, in their own units."""
    slopes = actions.slope[pairs[0]], contexts.slope[pairs[1]]
    if not (varies := (slopes[0] > 0) & (slopes[1] > 0)).any():
        return np.zeros(len(varies))
    logs = np.full(len(varies), -np.inf)
    logs[varies] = -2 * (np.log(slopes[0][varies]) + np.log(slopes[1][varies]))
    shares = np.exp(logs - logs.max())
    return np.asarray(shares / shares.sum())

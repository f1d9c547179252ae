"""Columns of an action and of a context that may be coordinates in one space, as embeddings are."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from manyarms.features.scale import Scale
from manyarms.protocols import Floats, Ints, Schema

_NUMBERED = re.compile(r"(?<!\d)(\d{1,9})\]?$")
_SHORTEST = 4  # a few numbered columns are more often separate measurements
_EVEN = 0.1  # the share of a prior that ignores the units, in case they are not shared after all


def _vectors(names: Sequence[str]) -> list[list[int]]:
    """For each run of names such as e0, e1… or e[0], e[1]…, its columns in that order."""
    runs = defaultdict[str, dict[int, int]](dict)
    for column, name in enumerate(names):
        if found := _NUMBERED.search(name):
            runs[name[: found.start()]][int(found[1])] = column
    return [[run[at] for at in sorted(run)] for run in runs.values() if len(run) >= _SHORTEST]


def _shares(slopes: Floats) -> Floats:
    """Each column's share of their variance, from the product of `slopes`' rows: 1 ÷ its sd."""
    shares, varies = np.zeros(slopes.shape[1]), (slopes > 0).all(axis=0)
    if varies.any():
        logs = -2 * np.log(slopes[:, varies]).sum(axis=0)
        shares[varies] = np.exp(logs - logs.max())
        shares /= shares.sum()
    return shares


@dataclass(frozen=True)
class Embeddings:
    """The vectors among an action's numeric columns and among a context's, as lists of columns."""

    actions: list[list[int]]
    contexts: list[list[int]]

    @classmethod
    def of(cls, schema: Schema) -> "Embeddings":
        return cls(_vectors(schema.number_names), _vectors(schema.context_number_names))

    @property
    def pairs(self) -> Ints:
        """2 × pairs: a column of each, at the same place in vectors of the same length."""
        pairs = [
            pair
            for action, context in product(self.actions, self.contexts)
            if len(action) == len(context)
            for pair in zip(action, context, strict=True)
        ]
        return np.array(pairs, np.int64).reshape(-1, 2).T.copy()

    def pair_shares(self, actions: Scale, contexts: Scale) -> Floats:
        """Each pair's share of the variance of the vectors' dot products, in their own units."""
        action, context = self.pairs
        return _shares(np.array([actions.slope[action], contexts.slope[context]]))

    def emphasis(self, actions: Scale, contexts: Scale) -> Floats:
        """Action's numbers × context's: multiples of their weights' variances, with a mean of 1.

        A vector's columns share their units, so those that vary more are likely to matter more.
        """
        emphasis = np.ones((len(actions), len(contexts)))
        for action, context in product(self.actions, self.contexts):
            shares = _shares(actions.slope[None, action]), _shares(contexts.slope[None, context])
            even = np.outer(*shares) * len(action) * len(context)
            emphasis[np.ix_(action, context)] = _EVEN + (1 - _EVEN) * even
        return emphasis

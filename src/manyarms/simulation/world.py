"""One run's true mean rewards."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from manyarms.errors import UnsupportedError
from manyarms.kernels.simulation.loop import LINKS, score_rows
from manyarms.models.links import Link, as_link
from manyarms.protocols import Contexts, Floats, Rows, Schema, Scores, Space
from manyarms.scores.weights import Weights

NONE: Floats = np.empty(0)
NO_TABLE: Floats = np.empty((0, 0))

Score = Callable[[Contexts | None], Scores]
"""One score, as it is in a context."""


def as_contexts(numbers: Floats) -> Contexts | None:
    """n × c numbers as the models take them. c = 0 is no context."""
    return Contexts(numbers, np.empty((len(numbers), 0), np.int32)) if numbers.shape[1] else None


class Response(NamedTuple):
    """From a score to a mean reward."""

    link: Link
    slope: float = 1.0

    def __call__(self, scores: Floats) -> Floats:
        return self.link(scores if self.slope == 1 else self.slope * scores)


PLAIN = Response(as_link("identity"))


@dataclass(frozen=True)
class TableWorld:
    """A mean reward for each row. Wherever `contexts` is taken it is n × c, one per round."""

    table: Floats
    laws: Floats = field(default_factory=lambda: NO_TABLE)
    """Each row's running probabilities of the outcomes, where its mean does not settle them."""

    def means(self, rows: Rows, contexts: Floats) -> Floats:
        return self.table[rows.index]

    def extreme(self, space: Space, contexts: Floats, sign: float) -> Floats:
        """The highest mean in each context, or the lowest if `sign` is -1."""
        return np.full(len(contexts), self.table.max() if sign > 0 else self.table.min())


@dataclass(frozen=True)
class ScoreWorld:
    """Mean rewards that rise with a score, so that the space can search for the best."""

    score: Score
    response: Response
    weights: Floats
    """(1 + c) × d, if the score is [1, context] · weights · features. Otherwise empty."""
    laws: Floats = field(default_factory=lambda: NO_TABLE)

    @property
    def compiles(self) -> bool:
        """Whether a kernel can work out its means."""
        return len(self.weights) > 0 and self.response.link.name in LINKS

    def _weights_in(self, contexts: Floats) -> Floats:
        return np.asarray(self.weights[0] + np.einsum("nc,cd->nd", contexts, self.weights[1:]))

    def _score_in(self, context: Floats) -> Scores:
        return self.score(as_contexts(context[None]))

    def means(self, rows: Rows, contexts: Floats) -> Floats:
        if len(self.weights):
            return self.response((self._weights_in(contexts) * rows.dense()).sum(axis=1))
        if not contexts.shape[1]:
            return self.response(self.score(None).values(rows)[0])
        scores = [self._score_in(c).values(rows[i : i + 1])[0, 0] for i, c in enumerate(contexts)]
        return self.response(np.array(scores))

    def extreme(self, space: Space, contexts: Floats, sign: float) -> Floats:
        """The highest mean in each context, or the lowest if `sign` is -1."""
        linear = len(self.weights) > 0
        parts = [Weights(self._weights_in(contexts))] if linear else map(self._score_in, contexts)
        found = [space.top(scores if sign > 0 else -scores) for scores in parts]
        if not all(each.exact for each in found):
            raise UnsupportedError("regret needs the best action, but this space's search is local")
        return self.response(sign * np.concatenate([each.values[:, 0] for each in found]))


World = TableWorld | ScoreWorld


def _scores_of(score: Scores, rows: Rows) -> Floats:
    if not isinstance(score, Weights) or rows.sparse is not None:
        return np.asarray(score.values(rows)[0])
    table = np.empty(len(rows))
    score_rows(rows.numbers, score.matrix, table)
    return table


def world_of(score: Score, response: Response, schema: Schema, laws: Floats = NO_TABLE) -> World:
    """The world with this score: a table of means for a listed space with no contexts."""
    count = schema.context_numbers
    base = score(as_contexts(np.zeros((1, count))))
    if schema.listed and not count:
        table = np.concatenate([_scores_of(base, rows) for rows in schema.source.blocks()])
        return TableWorld(response(table), laws)
    if not isinstance(base, Weights):
        return ScoreWorld(score, response, NO_TABLE, laws)
    moved = (cast(Weights, score(as_contexts(unit[None]))) for unit in np.eye(count))
    slopes = [each.matrix - base.matrix for each in moved]
    return ScoreWorld(score, response, np.concatenate([base.matrix, *slopes]), laws)

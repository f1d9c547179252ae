"""The default model's score: shared effects, their change with the context, and an own effect."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from manyarms.features.actions import keys_of
from manyarms.kernels.adaptive.pool import UNTRIED_SCALE, Entries, add_own_effects, all_fitted_apart
from manyarms.kernels.compiler import plain
from manyarms.protocols import Floats, Ints, Rows, Scores, Stream
from manyarms.scores.effects import Effects
from manyarms.scores.weights import Weights
from manyarms.threads import one_blas_thread

_OWN_COST = 8
_NO_MOMENTS = np.empty((2, 0, 0))


class Tried(Protocol):
    """The actions that have results; see `manyarms.kernels.adaptive.pool`."""

    index: Ints
    statistics: Floats

    @property
    def entries(self) -> Entries: ...

    def rows(self) -> Rows: ...

    def contenders(self, *, all_of_them: bool) -> tuple[Rows, Floats]:
        """Those with row numbers that may be best, and their scores under the shared effects."""

    def row_numbers(self) -> Ints: ...


@dataclass(frozen=True)
class Shared(Scores):
    """`Effects`, plus weights that depend on each draw's context."""

    effects: Effects
    shift: Floats | None = None
    """n × (a constant, the standard value of each numeric column, each category's levels)."""

    def __len__(self) -> int:
        return len(self.effects)

    def __getitem__(self, which: slice) -> "Shared":
        return Shared(self.effects[which], None if self.shift is None else self.shift[which])

    def __neg__(self) -> "Shared":
        return Shared(-self.effects, None if self.shift is None else -self.shift)

    @property
    def additive(self) -> bool:
        return self.effects.additive

    def shifts(self, rows: Rows) -> Floats | float:
        if self.shift is None:
            return 0.0
        scale, levels = self.effects.columns.scale, self.effects.columns.category_levels
        end = 1 + len(scale)
        values = (
            self.shift[:, :end] @ scale.polynomial(rows.numbers).T if end > 1 else self.shift[:, :1]
        )
        for codes, count in zip(rows.codes.T, levels, strict=True):
            effects, end = self.shift[:, end : end + count], end + count
            values = values + effects.take(codes, 1, mode="clip") * ((codes >= 0) & (codes < count))
        return values

    def values(self, rows: Rows) -> Floats:
        return self.effects.values(rows) + self.shifts(rows)

    def sparse_part(self, dim: int) -> tuple[Floats, "Shared"] | None:
        if (weights := self.effects.sparse) is None:
            return None
        return weights, Shared(replace(self.effects, sparse=None), self.shift)

    def as_weights(self) -> Weights | None:
        """Weights on the raw columns that rank the rows alike if `Columns.affine`; or None."""
        effects, columns = self.effects, self.effects.columns
        if columns.levels or effects.squares or effects.curve or effects.borrowed:
            return None
        weights = np.zeros((len(self), len(columns.scale)))
        weights[:, columns.continuous] = effects.polynomial[:, 1:]
        if self.shift is not None:
            weights += self.shift[:, 1:]
        weights *= columns.scale.slope
        if effects.sparse is not None:
            weights = np.hstack([weights, effects.sparse])
        return Weights(weights) if weights.size else None


@dataclass(frozen=True)
class ActionScores(Scores):
    """n draws. An action's own effect is keyed by the draw and the action, and never stored."""

    shared: Shared
    tried: Tried
    settings: Floats
    """As `add_own_effects` takes them."""
    stream: Stream
    context_of: Ints
    """Which of the distinct contexts each draw is in."""
    in_contexts: Callable[[Rows], Floats] | None = None
    """Gives 2 × contexts × rows: the mean and variance that each context adds to an own effect."""
    sign: float = 1.0

    gathered_below = 0.95  # the rows left out are mostly tried ones, which are the dearest

    def __len__(self) -> int:
        return len(self.context_of)

    def __getitem__(self, which: slice) -> "ActionScores":
        stream = Stream(self.stream.key, self.stream.first + which.indices(len(self))[0])
        return replace(
            self, shared=self.shared[which], stream=stream, context_of=self.context_of[which]
        )

    def __neg__(self) -> "ActionScores":
        return replace(self, sign=-self.sign)

    @property
    def is_random(self) -> bool:
        return bool(self.settings[UNTRIED_SCALE])

    @property
    def cost(self) -> int:
        """About how many weights it takes to score a row."""
        return self.shared.effects.cost + _OWN_COST * (1 if self.in_contexts is None else 2)

    def values(self, rows: Rows) -> Floats:
        with one_blas_thread():
            values = self.shared.effects.values(rows)
            if not (rows.numbers.size or rows.codes.size):
                return self.completed(rows, values)
            # An action's results may be for other features, such as yesterday's price. Its own
            # effect is taken from those, and what the new ones change is added in full.
            features, fitted = (
                (plain(rows.numbers), plain(rows.codes, np.int32)),
                np.empty(len(rows)),
            )
            all_fitted_apart(self.tried.entries, keys_of(rows), *features, fitted)
            if not len(apart := np.flatnonzero(fitted == fitted)):
                return self.completed(rows, values)
            change, values[:, apart] = values[:, apart] - fitted[apart], fitted[apart]
            values = self.completed(rows, values)
            values[:, apart] += self.sign * change
            return values

    def column_terms(self, rows: Rows) -> Floats | None:
        """Own effects are left out, since no column explains them."""
        effects, shift = self.shared.effects, self.shared.shift
        if (terms := effects.column_terms(rows)) is not None and shift is not None:
            standard = effects.columns.scale.polynomial(rows.numbers)[:, 1:]
            terms += shift[:, None, 1 : 1 + standard.shape[1]] * standard
        return None if terms is None else self.sign * terms

    def completed(self, rows: Rows, values: Floats) -> Floats:
        """Turn n × rows `values` of the shared effects into whole scores, in place."""
        moments = _NO_MOMENTS if self.in_contexts is None else self.in_contexts(rows)
        own = keys_of(rows), self.tried.index, self.tried.statistics, self.settings
        add_own_effects(values, *own, moments, self.context_of, *self.stream)
        if self.shared.shift is not None:
            values += self.shared.shifts(rows)
        return values if self.sign > 0 else -values

    def outlines(self) -> list[Scores]:
        """Quicker scores that rank untried actions much as these do; none if all are alike.

        They leave out own effects, curves and fine tables. A line alone has the quickest search.
        """
        effects = self.shared.effects.outline()
        line = replace(
            effects, polynomial=effects.polynomial[:, : 1 + len(effects.columns.continuous)]
        )
        weights, shift = Shared(line, self.shared.shift).as_weights(), self.shared.shift
        outlines: list[Scores] = [] if weights is None else [weights]
        differ = effects.cost > 1 or (shift is not None and shift.shape[1] > 1)
        if differ and (weights is None or effects.squares or not effects.columns.affine):
            outlines.append(Shared(effects, shift))
        return outlines if self.sign > 0 else [-outline for outline in outlines]

    def around(self, rows: Rows) -> Scores | None:
        """For each of `rows`, a score that is highest near it on the curve's scales, if any."""
        if (curve := self.shared.effects.curve) is None:
            return None
        columns = self.shared.effects.columns
        steep = curve.stretch[columns.continuous] ** 2
        centres = columns.polynomial(rows, squares=False)
        bends = np.tile(-(2**0.5) * steep, (len(rows), 1))
        weights = np.hstack([centres[:, :1], 2 * steep * centres[:, 1:], bends])
        return Shared(Effects(columns, weights))

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        """Each draw's values and gradients at its own points, n × points × dim."""
        values, gradients = self.shared.effects.slopes(points)
        if (shift := self.shared.shift) is not None:
            scale = self.shared.effects.columns.scale
            weights = shift[:, None, 1:] * scale.factor
            values += shift[:, :1] + np.vecdot(points - scale.centre, weights)
            gradients += weights
        return self.sign * values, self.sign * gradients

"""One fit to a tally, and the scores that are drawn from it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from manyarms.kernels.lookups import Adjustment, Draws
from manyarms.kernels.random import substream, uniforms
from manyarms.models.adaptive.columns import Latest
from manyarms.models.adaptive.effects import Effects
from manyarms.models.adaptive.solvers import MOST_EXACT, Exact, solve
from manyarms.models.adaptive.tally import Tally, names_of
from manyarms.models.adaptive.targets import targets_of
from manyarms.protocols import Floats, Ints, Rows, Stream
from manyarms.scores.lookups import Packed

_CAUTION = 0.6


class Temper(NamedTuple):
    """How far draws stray from the posterior mean, as multiples of the posterior's own spread."""

    effects: float
    untried: float
    """For the residuals of untried rows."""
    tried: float
    bonus: float = 0.0
    """Added to untried rows."""
    unshrunk: float = 0.0
    """A least spread for tried rows, as a multiple of the standard error of their own mean."""


class Survey(NamedTuple):
    """Some rows, recoded, with their mean scores."""

    rows: Rows
    mean: Floats
    tried: Ints
    """The places of the tried ones."""
    entry: Ints
    """Their places in the tally."""


class Fit:
    """Given the effects' score s, a tried row's own is normal: mean (1 − `gain`) y + `gain` s."""

    def __init__(self, effects: Effects, tally: Tally, binary: bool) -> None:
        self.effects, self.tally = effects, tally
        self.warp, self._scores, noise, doubt = targets_of(tally, binary)
        self.noise = noise + doubt * effects.residual
        self._errors, self._rows = self.noise + effects.residual, effects.columns.recode(tally.rows)
        self.solution = solve(effects, self._rows, self._scores, self._errors)
        self.gain = self.noise / self._errors
        self.tried_mean = self._scores + self.gain * (self.solution.fitted - self._scores)
        self._surveys: Latest[Survey] = Latest(effects.columns.size)
        self._adjustments: dict[Temper, Latest[Adjustment]] = {}

    @cached_property
    def local(self) -> Exact | None:
        """The exact solution on all rows or the best ones, whose covariance is right near those."""
        if isinstance(self.solution, Exact):
            return self.solution
        best = np.argsort(-self.tried_mean, kind="stable")[:MOST_EXACT]
        problem = self._rows[best], self._scores[best], self._errors[best]
        return Exact(self.effects, *problem) if len(best) else None

    def survey(self, rows: Rows) -> Survey:
        return self._surveys.answer(rows, self._survey)

    def _survey(self, rows: Rows) -> Survey:
        recoded = self.effects.columns.recode_searched(rows)
        weights, table = np.split(self.solution.mean[:, 0], [self.effects.dim])
        mean = self.effects.terms.sums(table, recoded.codes)
        if len(weights):
            mean += np.einsum("ij,j->i", recoded.numbers, weights)
        suspects = np.flatnonzero(np.isin(rows.index, self.tally.rows.index))
        names = names_of(rows[suspects])
        entry = np.searchsorted(self.tally.name, names).clip(max=len(self.tally) - 1)
        same = self.tally.name[entry] == names
        mean[suspects[same]] = self.tried_mean[entry[same]]
        return Survey(recoded, mean, suspects[same], entry[same])

    def _adjustment(self, rows: Rows, temper: Temper) -> Adjustment:
        recoded, mean, tried, entry = self.survey(rows)
        residual = self.effects.residual**0.5
        base, gain = mean + temper.bonus, np.ones(len(rows))
        spread = np.full(len(rows), temper.untried * residual)
        base[tried], gain[tried] = mean[tried], self.gain[entry]
        spread[tried] = np.maximum(
            temper.tried * residual * np.sqrt(gain[tried]),
            temper.unshrunk * np.sqrt(self.noise[entry]),
        )
        name = rows.index.copy()
        if len(nameless := np.flatnonzero(name < 0)):
            name[nameless] = names_of(recoded[nameless])
        return Adjustment(base, gain, spread, name)

    def scores(self, stream: Stream, n: int, temper: Temper) -> Packed:
        """n independent draws."""
        dim, latest = self.effects.dim, Latest[Adjustment](self.effects.columns.size)
        latest = self._adjustments.setdefault(temper, latest)

        def view(rows: Rows) -> tuple[Rows, Adjustment]:
            adjustment = latest.answer(rows, lambda rows: self._adjustment(rows, temper))
            return self.effects.columns.recode_searched(rows), adjustment

        deviations = temper.effects * self.solution.deviations(stream, n)
        keys = (uniforms(substream(stream, 1), n) * 2.0**52).astype(np.int64)
        draws = Draws(deviations[dim:], deviations[:dim].T, np.ones(n), keys)
        return Packed(self.effects.coarse, draws, view)

    @property
    def caution(self) -> float:
        """How much to widen beliefs about the effects and about untried rows.

        Rewards vary more among the best rows, which get chosen, than the one prior allows.
        """
        return 1 + _CAUTION / (1 + len(self.tally) / MOST_EXACT)

    def moments(self, rows: Rows) -> tuple[Floats, Floats]:
        """The mean and standard deviation of each row's score."""
        mean, gain, spread, _ = self._adjustment(rows, Temper(self.caution, self.caution, 1.0))
        variance = self.solution.variance(self.effects.columns.recode(rows))
        return mean, np.sqrt((self.caution * gain) ** 2 * variance + spread**2)

    def rewards(self, scores: Floats) -> Floats:
        """Undo the warp. A worst reward that several rows share, such as no yield, is a floor."""
        rewards, means = self.warp.inverse(scores), self.tally.mean
        worst = means.min(initial=np.inf)
        return np.maximum(rewards, worst) if 2 < (means == worst).sum() < len(means) else rewards

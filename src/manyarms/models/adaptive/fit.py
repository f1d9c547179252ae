"""One fit to a tally, and the scores that are drawn from it."""

from collections.abc import Callable

import numpy as np

from manyarms.kernels.lookups import Adjustment, Draws
from manyarms.kernels.random import substream, uniforms
from manyarms.models.adaptive.effects import Effects
from manyarms.models.adaptive.solvers import solve
from manyarms.models.adaptive.tally import Tally, names_of
from manyarms.models.adaptive.targets import targets_of
from manyarms.protocols import Floats, Ints, Rows, Stream
from manyarms.scores.lookups import Packed, View


class Fit:
    """Given the effects' score s for a row, the row's own is N(`lift` + `gain` × s, `spread`²)."""

    def __init__(self, effects: Effects, tally: Tally, binary: bool) -> None:
        self.effects, self.tally = effects, tally
        self.warp, scores, noise, doubt = targets_of(tally, binary)
        noise = noise + doubt * effects.residual
        errors = noise + effects.residual
        self.solution = solve(effects, effects.columns.recode(tally.rows), scores, errors)
        self.gain = noise / errors
        self.lift = (1 - self.gain) * scores
        self.spread = np.sqrt(self.gain * effects.residual)

    def adjustment(
        self, rows: Rows, untried: float, tried: float, bonus: float = 0.0
    ) -> tuple[Rows, Adjustment]:
        """Recoded rows and their means. Untried rows get the spread `untried`, and a `bonus`.

        The spreads of tried rows are multiplied by `tried`.
        """
        recoded = self.effects.columns.recode_searched(rows)
        dim, mean = self.effects.dim, self.solution.mean
        draws = Draws(mean[dim:], mean[:dim].T, np.zeros(1), np.zeros(1, np.int64))
        base = Packed(self.effects.terms, draws).values(recoded)[0]
        places, known = self._matches(rows)
        own = self.lift[known] + self.gain[known] * base[places]
        base += bonus
        gain, spread = np.ones(len(rows)), np.full(len(rows), untried)
        base[places], gain[places] = own, self.gain[known]
        spread[places] = tried * self.spread[known]
        name = rows.index.copy()
        nameless = np.flatnonzero(name < 0)
        name[nameless] = names_of(recoded[nameless])
        return recoded, Adjustment(base, gain, spread, name)

    def _matches(self, rows: Rows) -> tuple[Ints, Ints]:
        """The places of the tried rows among `rows`, and in the tally."""
        suspects = np.flatnonzero(np.isin(rows.index, self.tally.rows.index))
        names = names_of(rows[suspects])
        known = np.searchsorted(self.tally.name, names).clip(max=len(self.tally) - 1)
        same = self.tally.name[known] == names
        return suspects[same], known[same]

    def scores(self, stream: Stream, n: int, scale: float, view: View) -> Packed:
        """n draws whose effects deviate from their mean by `scale` of what the posterior says."""
        dim = self.effects.dim
        deviations = scale * self.solution.deviations(stream, n)
        keys = (uniforms(substream(stream, 1), n) * 2.0**52).astype(np.int64)
        draws = Draws(deviations[dim:], deviations[:dim].T, np.ones(n), keys)
        return Packed(self.effects.coarse, draws, view)

    def moments(self, rows: Rows) -> tuple[Floats, Floats]:
        """The mean and standard deviation of each row's score."""
        recoded, (mean, gain, spread, _) = self.adjustment(rows, self.effects.residual**0.5, 1.0)
        return mean, np.sqrt(gain**2 * self.solution.variance(recoded) + spread**2)


def remembering(view: View, size: int) -> Callable[[Rows], tuple[Rows, Adjustment]]:
    """`view`, keeping its answer for a whole catalogue, which every search brings again."""
    kept: list[tuple[Rows, tuple[Rows, Adjustment]]] = []

    def remembered(rows: Rows) -> tuple[Rows, Adjustment]:
        if len(rows) != size:
            return view(rows)
        if not kept or kept[0][0] is not rows:
            kept[:] = [(rows, view(rows))]
        return kept[0][1]

    return remembered

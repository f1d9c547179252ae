"""How much wider than the fit's own an honest spread is, by how earlier forecasts turned out."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri

from manyarms.models.adaptive.knowledge import Knowledge
from manyarms.protocols import Floats, Observations, Scores, Spread
from manyarms.threads import one_blas_thread
from manyarms.tuning import TUNING

FEWEST_CHECKED = 4  # smaller updates are not checked, which keeps single rounds quick
_CHECKED_A_BATCH = 32  # so that no one batch fills the memory
_REMEMBERED = 160  # forecasts; older ones came from another fit
_GUESS_WORTH = 16  # how many forecasts `TUNING.caution` counts for
_LEVEL = 0.9  # that of the intervals that are reported by default
_UNWIDENED = Spread(1.0, 1.0, 1.0, 1.0, 1.0, 1.0)


@dataclass
class Calibration:
    """Chosen actions are those that a fit overrates, so its intervals are too narrow for them."""

    needed: Floats = field(default_factory=lambda: np.empty(0))
    """For the latest forecasts, the multiple of its spread that each 90% interval needed."""
    widening: float = TUNING.caution

    def check(self, results: Observations, expected: Scores, known: Knowledge) -> None:
        """Compare the first results of some actions with what was `expected` of them."""
        shared, exact = known.shared, True if results.censored is None else results.censored == 0
        new = np.flatnonzero((shared.pool.slots(results.rows) < 0) & exact)
        results = results[new[:: 1 + len(new) // (_CHECKED_A_BATCH + 1)]]
        likelihood, mean = shared.likelihood, expected.values(results.rows)[0]
        misses = likelihood.score(results.rewards) - mean
        if results.plates is not None and known.corrections.shifts.any():
            plates = results.plates + 1  # intervals are of rewards without their plate's shift
            misses -= np.bincount(plates, misses)[plates] / np.bincount(plates)[plates]
        # A result at a limit agrees with any forecast beyond that limit.
        misses[shared.limited_rewards(mean) == results.rewards] = 0
        error = np.sqrt(likelihood.noise.pooled / results.weights)
        noise = np.diff(likelihood.score(results.rewards + [[-1], [1]] * error), axis=0)[0] ** 2 / 4
        noise += likelihood.noise.unseen * (not shared.columns.size)
        with one_blas_thread():
            self._add(misses, shared.variance(results.rows, _UNWIDENED), noise)

    def _add(self, misses: Floats, variances: Floats, noise: Floats) -> None:
        """Forecasts of results that have measured `noise`, as well as the fit's `variances`."""
        telling = noise < variances / 2
        excess = (misses / ndtri((1 + _LEVEL) / 2)) ** 2 - noise
        fresh = np.sqrt(np.maximum(excess, 0)[telling] / variances[telling])
        self.needed = np.append(self.needed, fresh)[-_REMEMBERED:]
        if count := len(self.needed):
            measured = np.clip(np.quantile(self.needed, TUNING.calibrated_at), 0.9, 10)
            weights = count, _GUESS_WORTH
            self.widening = float(np.average([measured, TUNING.caution], weights=weights))

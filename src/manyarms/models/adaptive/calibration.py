"""How much wider than the fit's own an honest spread is, by how earlier forecasts turned out."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri

from manyarms.protocols import Floats
from manyarms.tuning import TUNING

CHECKED_A_BATCH = 32
_REMEMBERED, _GUESS_WORTH, _LEVEL = 160, 16, 0.9


@dataclass
class Calibration:
    """Chosen actions are those that a fit overrates, so its intervals are too narrow for them."""

    needed: Floats = field(default_factory=lambda: np.empty(0))
    """For the latest forecasts, the multiple of its spread that each 90% interval needed."""
    widening: float = TUNING.caution

    def add(self, misses: Floats, variances: Floats, noise: Floats) -> None:
        """Forecasts of results that have measured `noise`, as well as the fit's `variances`."""
        telling = noise < variances / 2
        excess = (misses / ndtri((1 + _LEVEL) / 2)) ** 2 - noise
        fresh = np.sqrt(np.maximum(excess, 0)[telling] / variances[telling])
        self.needed = np.append(self.needed, fresh)[-_REMEMBERED:]
        if count := len(self.needed):
            measured = np.clip(np.quantile(self.needed, TUNING.calibrated_at), 0.9, 10)
            self.widening = float(
                np.average([measured, TUNING.caution], weights=[count, _GUESS_WORTH])
            )

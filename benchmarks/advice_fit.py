"""Print the weights for `manyarms.bandit.gain`: `python -m benchmarks.advice_fit DATA_FOLDER`."""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from scipy import optimize

from benchmarks import screens
from manyarms.bandit import gain

_TOLERANCES = (0.005, 0.02, 0.05, 0.1, 0.2, 0.4)
# A table's usual search counts for more than its reverse, or than its shuffled rewards.
_USUAL_WEIGHT = 3


def examples(case):
    """The measures and floor at each look of each run, whether a gain followed, and a weight."""
    for seed, (size, start, policy) in enumerate(screens.designs(case) * 3):
        merits, _ = screens.screen(case, size, start, policy, seed, lambda bandit, size: None)
        for results, share in product(size * np.arange(1, screens.LOOKS + 1), _TOLERANCES):
            tolerance = share * np.ptp(case.rewards)
            for batch in (gain.default_batch(size, results), size, 3 * size, size // 4):
                if (measured := gain.measures(merits[:results], tolerance, batch)) is not None:
                    outcome = screens.gained(merits, results, batch, tolerance)
                    floor = gain.poor_start(results, batch, size)
                    yield measured, floor, outcome, _USUAL_WEIGHT if case.usual else 1


def fit(data):
    """The weights of greatest likelihood."""
    rows = [row for case in screens.cases(data, screens.FITTED) for row in examples(case)]
    measured, floors, outcomes, counts = map(np.array, zip(*rows, strict=True))

    def loss(weights):
        chances = gain.chance_from(measured, floors, weights)
        return -np.average(np.log(np.where(outcomes, chances, 1 - chances)), weights=counts)

    return optimize.minimize(loss, gain.WEIGHTS).x


if __name__ == "__main__":
    print(fit(Path(sys.argv[1])).round(2).tolist())

"""What the results alone say of the tested actions, with no model."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyarms.protocols import Bools, Floats, Observations, Rows

# Rewards such as ratings can agree by chance in fewer repeats than this.
_REPEATS_TO_SHOW_NO_NOISE = 10


@dataclass(frozen=True)
class Tested:
    """Each tested action's mean result, signed so that higher is better."""

    rows: Rows
    means: Floats
    trials: Floats
    errors: Floats
    """Standard errors: 0 if results are exact, and infinite if their noise is not yet measured."""
    repeats: int
    """The degrees of freedom of the noise."""
    successes: Floats | None
    """Where every trial is 0 or 1, how many had the better outcome."""
    may_be_lower: Bools
    may_be_higher: Bools
    """Where a result was only a limit, so that the mean may lie any distance beyond it."""

    @classmethod
    def of(cls, results: Observations, minimize: bool, binary: bool, repeating: bool) -> Self:
        """Pool the results by action. `repeating` says that the bandit may repeat its choices.

        If it may not, and no action has several trials, results are taken to be exact.
        """
        rows, weights = results.rows, results.weights
        keys = rows.index if rows.index.min() >= 0 else rows.numbers
        _, first, action = np.unique(keys, return_index=True, return_inverse=True, axis=0)
        action, rewards = action.ravel(), -results.rewards if minimize else results.rewards
        trials, counts = np.bincount(action, weights).astype(float), np.bincount(action)
        # Summing differences keeps the mean of equal results exact.
        offsets = rewards - rewards[first][action]
        means = rewards[first] + np.bincount(action, weights * offsets) / trials
        squares = np.bincount(action, weights * (rewards - means[action]) ** 2)
        censored = np.zeros(len(results)) if results.censored is None else results.censored
        censored = -censored if minimize else censored
        lower, higher = (np.bincount(action, censored == side) > 0 for side in (-1, 1))
        # Results at one limit agree however noisy they are.
        squares[lower | higher] = 0
        repeats, noisy = int((counts - 1)[~(lower | higher)].sum()), repeating or trials.max() > 1
        if binary or (noisy and np.isin(results.rewards, (0, 1)).all() and not censored.any()):
            successes = np.rint((means + minimize) * trials)
            rates = (successes + 1) / (trials + 2)
            errors = np.sqrt(rates * (1 - rates) / trials)
            return cls(rows[first], means, trials, errors, repeats, successes, lower, higher)
        if squares.any():
            # An action may be noisier than the rest, but its own few results cannot show less.
            variances = np.maximum(squares.sum() / repeats, squares / np.maximum(counts - 1, 1))
        else:
            unmeasured = repeats < _REPEATS_TO_SHOW_NO_NOISE and (repeating or weights.max() > 1)
            variances = np.full(len(first), math.inf if unmeasured else 0)
        errors = np.sqrt(variances / trials)
        return cls(rows[first], means, trials, errors, repeats, None, lower, higher)

    @property
    def exact(self) -> bool:
        return not self.errors.any()

    def only(self, which: Bools) -> "Tested":
        """Some of the actions. All the results still measure the noise."""
        successes = None if self.successes is None else self.successes[which]
        columns = self.means[which], self.trials[which], self.errors[which]
        ends = self.may_be_lower[which], self.may_be_higher[which]
        return Tested(self.rows[which], *columns, self.repeats, successes, *ends)

    def intervals(self, risk: float) -> tuple[Floats, Floats]:
        """Lower and upper limits that hold for all mean rewards at once, with chance 1 − `risk`.

        The risk is shared among the actions, and among the doublings of each one's trials,
        since the caller may ask after every result.
        """
        low, high = self._intervals(risk)
        return np.where(self.may_be_lower, -np.inf, low), np.where(self.may_be_higher, np.inf, high)

    def _intervals(self, risk: float) -> tuple[Floats, Floats]:
        if self.exact or np.isinf(self.errors).any():
            return self.means - self.errors, self.means + self.errors
        from scipy import special

        look = 1 + np.log2(self.trials)
        tail = risk / (2 * len(self.means) * look * (look + 1))
        if (wins := self.successes) is None:
            margins = -special.stdtrit(self.repeats, tail) * self.errors
            return self.means - margins, self.means + margins
        # Clopper and Pearson's interval for a rate.
        losses, offset = self.trials - wins, np.rint(self.means - wins / self.trials)
        low = np.where(wins > 0, special.betaincinv(np.maximum(wins, 1), losses + 1, tail), 0)
        miss = np.where(losses > 0, special.betaincinv(np.maximum(losses, 1), wins + 1, tail), 0)
        return offset + low, offset + 1 - miss

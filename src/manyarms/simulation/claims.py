"""A certificate's value from the runs so far, and how many more would make it tight."""

import math
from dataclasses import dataclass

import numpy as np

from manyarms.errors import LimitError
from manyarms.protocols import Floats
from manyarms.simulation.betting import betting_bound, betting_ratio_bound
from manyarms.simulation.bounds import CertificateTerms
from manyarms.simulation.tally import Tally


@dataclass(frozen=True)
class Claim:
    """A bound on a policy's expected regret: alone, less a rival's, or as a `ratio` over it."""

    own: Tally
    rival: Tally | None
    ratio: bool
    terms: CertificateTerms
    risk: float

    @property
    def runs(self) -> int:
        """How many all sides have played."""
        return len(self.own) if self.rival is None else min(len(self.own), len(self.rival))

    def _rival_regrets(self) -> Floats:
        return np.array(self.rival.regrets[: self.runs]) if self.rival else np.zeros(self.runs)

    def bound(self) -> float:
        scores = (self.own.optimisms if self.terms.by_optimism else self.own.regrets)[: self.runs]
        caps, losses = self.terms.clipping(self.runs)
        # With its loss added back, a clipped score has a mean of at least the expected regret.
        raised, caps = np.minimum(scores, caps) + losses, caps + losses
        if self.ratio:
            return betting_ratio_bound(raised, self._rival_regrets(), caps, self.risk)
        if self.rival:
            return betting_bound(raised - self._rival_regrets(), caps, self.risk, signed=True)
        return betting_bound(raised, caps, self.risk)

    def runs_wanted(self, within: float, max_runs: int) -> int:
        """How many to add before looking again: none once the slack is as `within` allows."""
        runs, bound = self.runs, self.bound()
        mean, other = float(np.mean(self.own.regrets[:runs])), float(self._rival_regrets().mean())
        if (bound * other if self.ratio else bound + other) <= within * mean:
            return 0
        # Even on equal scores the bound lies about this much, divided by the runs, above them.
        slack = -math.log(self.risk) * (self.terms.clipping(runs)[0].mean() - mean)
        needed = slack / ((within - 1) * mean) if mean > 0 else math.inf
        if runs >= max_runs or (runs >= 100 and needed > 2 * max_runs):
            estimate = mean / other if self.ratio and other else mean - other
            raise LimitError(
                f"after {runs:,} runs the certificate is {bound:.4g} against an estimate of "
                f"{estimate:.4g}, and {max_runs:,} runs will not bring it within {within:g}×; "
                "raise within or max_runs"
            )
        more = max(min(needed - runs, 3 * runs), runs / 8, 4)
        return min(math.ceil(more), max_runs - runs)

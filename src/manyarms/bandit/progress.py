"""The result of `Bandit.progress`, and its wording."""

from dataclasses import dataclass
from typing import Any

from manyarms.bandit.log import Log
from manyarms.protocols import Bound
from manyarms.wording import counted, figure, share

GAP = "the recommendation's gap"


def regret_name(log: Log) -> str:
    return "regret since the restore" if log.earlier_results else "regret so far"


@dataclass(frozen=True)
class Progress:
    """The gap, the regret and whether to go on. `str` gives the advice.

    What is not known is None, or a `Bound` of the kind "unknown", whose value is infinite.
    """

    trials: int
    recommendation: Any
    """The action to take if you stopped now; None if that depends on the context."""
    gap: Bound
    """How much worse than the best action the recommendation may be."""
    regret: Bound
    """The total by which the observed actions may have fallen short of the space's best."""
    chance_untested_is_best: float | None
    """That an action with no result beats every action with one. Only an exact model says."""
    tolerance: float | None
    stop: bool | None
    """Whether the gap is within the tolerance. Safe to ask after every result."""
    batch: int = 1
    """How many tests `chance_of_gain` looks ahead."""
    chance_of_gain: float | None = None
    """That those tests raise the best mean reward found by more than the tolerance."""
    stalled: bool | None = None
    """Whether that chance is known, and under 5%. A better action may still exist."""

    def __str__(self) -> str:
        gap, chance = self.gap, self.chance_untested_is_best
        text = f"After {counted(self.trials, 'result')}, "
        if gap.known:
            text += f"the recommendation is within {figure(gap.value, up=True)} of the best action "
            text += f"({gap.label})"
        else:
            text += "the gap to the best action is not known"
        if chance is not None:
            text += ", and the chance that an untested action beats the best one seen is "
            text += f"{share(chance)} (estimate)"
        if self.tolerance is None:
            hint = "" if self.regret.known else " Give a tolerance for advice on whether to go on."
            return f"{text}.{hint}"
        if self.stop or self.regret.known:
            verdict = "you can stop" if self.stop else "keep going"
            if not self.stop and gap.value <= self.tolerance:
                verdict += ": stopping needs a margin, since you may ask after every result"
            return f"{text}; for a tolerance of {self.tolerance:g}, {verdict}."
        return f"{text}. {self._outlook()}"

    def _outlook(self) -> str:
        gain = f"{counted(self.batch, 'more test')} will improve on the best found by more than "
        gain += f"{self.tolerance:g}"
        if self.chance_of_gain is None:
            return f"The results cannot tell whether {gain}: keep going."
        verdict = "keep going"
        if self.stalled:
            verdict = "the search has stalled, though a better action may exist"
        return f"The chance that {gain} is {share(self.chance_of_gain)} (estimate): {verdict}."

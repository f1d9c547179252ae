"""What several files of results add up to."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from manyarms.tables.rewards import Rewards

_TELLING_RESULTS = 5


@dataclass
class Results:
    """Rewards, failures and tests under way, by the row number of their action."""

    actions: list[int] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    failed: set[int] = field(default_factory=set)
    started: set[int] = field(default_factory=set)
    repeated: int = 0
    """How many rewards were skipped because an earlier file had given them."""
    largest: dict[str, float] = field(default_factory=dict)
    """The size of the largest reward in each file that has several."""

    def add(
        self, actions: NDArray[np.int64], rewards: Rewards, started: NDArray[np.bool_], name: str
    ) -> None:
        """Add one file. A result that is copied from an earlier file is not a replicate."""
        earlier = Counter(zip(self.actions, self.rewards, strict=True))
        known = rewards.known
        for result in zip(actions[known].tolist(), rewards.values[known].tolist(), strict=True):
            if earlier and earlier[result]:
                earlier[result] -= 1
                self.repeated += 1
            else:
                self.actions.append(result[0])
                self.rewards.append(result[1])
        if known.sum() >= _TELLING_RESULTS:
            self.largest[name] = float(np.abs(rewards.values[known]).max())
        self.failed.update(actions[rewards.failed].tolist())
        self.started.update(actions[started].tolist())

    def notes(self) -> list[str]:
        """What a person should check."""
        notes = []
        if self.repeated:
            notes.append(f"Counted once: {self.repeated:,} results that are in more than one file.")
        fractions = [name for name, size in self.largest.items() if 0 < size <= 1]
        percentages = [name for name, size in self.largest.items() if 20 <= size <= 110]
        if fractions and percentages:
            notes.append(
                f"Check the units: rewards stay within 1 in {fractions[0]}, but reach "
                f"{self.largest[percentages[0]]:g} in {percentages[0]}. Excel stores 85% as 0.85."
            )
        return notes

    def without_reward(self) -> tuple[list[int], list[int]]:
        """The actions that only failed, and those that are only pending."""
        failed = self.failed.difference(self.actions)
        return sorted(failed), sorted(self.started.difference(self.actions, failed))

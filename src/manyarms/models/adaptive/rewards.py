"""Running moments of all the rewards."""

from dataclasses import dataclass

from manyarms.protocols import Floats


@dataclass
class Rewards:
    """`weight` and `scatter`, the sum of squares about the mean, fade with the results."""

    binary: bool
    """Whether each has been 0 or 1."""
    weight: float = 0.0
    mean: float = 0.0
    scatter: float = 0.0
    variety: float = 0.0
    """The largest p (1 − p) that was well measured. Good choices shrink it, but not the effects."""

    def add(self, rewards: Floats, weights: Floats, counts: bool) -> None:
        """`counts` says that the rewards are rates of success."""
        if len(rewards) == 1:
            self.add_one(float(rewards[0]), float(weights[0]), counts)
            return
        offsets, weight = rewards - rewards[0], float(weights.sum())
        shift = float(weights @ offsets) / weight
        self.binary &= counts or bool(((rewards == 0) | (rewards == 1)).all())
        self._merge(float(rewards[0]) + shift, weight, float(weights @ (offsets - shift) ** 2))

    def add_one(self, reward: float, weight: float, counts: bool) -> None:
        self.binary &= counts or reward in (0.0, 1.0)
        self._merge(reward, weight, 0.0)

    def withdraw(self, rewards: Floats, weights: Floats) -> None:
        """Undo `add`, for rewards that are not all there are."""
        weight = float(weights.sum())
        mean = float(weights @ rewards) / weight
        self._merge(mean, -weight, -float(weights @ (rewards - mean) ** 2))
        self.scatter = max(self.scatter, 0.0)

    def _merge(self, mean: float, weight: float, scatter: float) -> None:
        gap, total = mean - self.mean, self.weight + weight
        self.scatter += scatter + gap * gap * (weight * self.weight / total)
        self.mean, self.weight = self.mean + gap * (weight / total) if self.weight else mean, total

    @property
    def rate(self) -> float:
        """The mean under Jeffreys's prior, which is never quite 0 or 1."""
        return (self.mean * self.weight + 0.5) / (self.weight + 1)

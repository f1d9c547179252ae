"""A `Finite` model with its actions, read a block at a time so that no n × K table is needed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from manyarms.errors import InputError
from manyarms.kernels.theory import information
from manyarms.limits import check_limit
from manyarms.models.finite import Finite
from manyarms.models.finite.fields import TIE
from manyarms.protocols import Floats, Ints
from manyarms.theory.cells import Cells
from manyarms.theory.scope import require_model

ENTRIES_AT_ONCE = 1 << 18
TABLE_ENTRIES = 40_000_000
STEPS = 60_000_000_000
"""The most work that one call may plan. A step is roughly a nanosecond."""

_NO_GAIN = 1e-15
_TAIL = 7.0
_APART = 20.0
EVERY = slice(None)


def blocks(count: int, width: float) -> Iterator[slice]:
    """Runs of `count` rows, short enough for rows of this `width` to stay in cache."""
    step = max(1, int(ENTRIES_AT_ONCE / width))
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def ratio_of(regret: Any, gain: Any, scale: float) -> Any:
    """regret² / gain: 0 where nothing is lost, and otherwise infinite where nothing is learnt."""
    squared = np.square(regret) / np.maximum(gain, _NO_GAIN)
    return np.where(np.abs(regret) <= TIE * scale, 0.0, np.where(gain > _NO_GAIN, squared, np.inf))


class Problem:
    """Tables have a row per action and a column per parameter; posteriors a row per history."""

    def __init__(self, model: Finite, best: Ints | None = None) -> None:
        if not isinstance(model, Finite):
            raise InputError(
                f"finite must be a manyarms.Finite, not a {type(model).__name__}. Under Linear or "
                "Logistic, use information_ratio(Bandit(space, model)) for one round, or "
                "simulate(space, model, ...).information_ratios() for whole runs"
            )
        require_model(model, Finite)
        if model.thetas is not None and model.actions is None:
            raise InputError("this Finite has no actions; pass finite.on(actions_or_space)")
        self.model, self.size = model, len(model.prior)
        self.prior: Floats = model.prior.copy()
        self.support = np.flatnonzero(self.prior)
        if model.thetas is None:
            self.action_count: int = model.means.shape[1]
            self.best: Ints = model.means.argmax(axis=1) if best is None else best
            self.top: Floats = model.means[np.arange(self.size), self.best]
        else:
            self.action_count = len(model.actions)
            self.best = self._search() if best is None else best
            scores = np.einsum("id,id->i", model.thetas, model.actions[self.best])
            self.top = model.checked_means(scores[None])[0]
        self.optima = Cells(self.best)
        self.played = np.unique(self.best)
        """The actions that Thompson sampling can play; `optima.labels` index them."""
        width = 0.0 if model.rewards is None else float(np.abs(model.rewards).max())
        self.scale = max(width, float(np.abs(self.top[self.support]).max())) or 1.0

    def _search(self) -> Ints:
        thetas, actions = self.model.thetas, self.model.actions
        check_steps("finding each parameter's best action", thetas.size * len(actions) / 8)
        check_steps("finding each parameter's best action", 2 * len(thetas) * len(actions))
        slack = TIE * np.linalg.norm(thetas, axis=1) * np.linalg.norm(actions, axis=1).max()
        best = np.empty(self.size, np.int64)
        for part in blocks(self.size, len(actions)):
            scores = thetas[part] @ actions.T
            best[part] = (scores >= (scores.max(axis=1) - slack[part])[:, None]).argmax(axis=1)
        return best

    def cells(self, target: Any, name: str = "target") -> Cells:
        """The cells of "parameter", "action", or one label per parameter."""
        if not isinstance(target, str):
            return Cells.given(name, target, self.size)
        if target not in ("parameter", "action"):
            raise InputError(f'{name} must be "parameter", "action" or cell labels, not {target!r}')
        return self.optima if target == "action" else Cells(np.arange(self.size))

    def scores(self, actions: Ints, parameters: Ints | slice = EVERY) -> Floats:
        model = self.model
        if model.thetas is not None:
            return np.asarray(model.actions[actions] @ model.thetas[parameters].T)
        return np.asarray(model.means[np.ix_(np.arange(self.size)[parameters], actions)].T.copy())

    def means(self, actions: Ints, parameters: Ints | slice = EVERY) -> Floats:
        return self.model.checked_means(self.scores(actions, parameters))

    def laws(self, actions: Ints) -> Floats:
        """Actions × outcomes × parameters. Gaussian outcomes are put on a quadrature grid."""
        if self.model.probs is not None:
            return np.asarray(self.model.probs[:, actions].transpose(1, 2, 0).copy())
        if self.model.noise_sd is None:
            return self.model.pair_laws(self.scores(actions))
        means = self._standard_means(actions)
        nodes = np.arange(-_TAIL, means.max() + _TAIL + information.SPACING, information.SPACING)
        check_limit("entries in the table of outcomes", means.size * len(nodes), TABLE_ENTRIES)
        heights = np.exp(-0.5 * (nodes[:, None] - means[:, None]) ** 2)
        return np.asarray(heights / heights.sum(axis=1, keepdims=True))

    def _standard_means(self, actions: Ints) -> Floats:
        """Means in noise units from 0, with wide gaps closed up: that changes no information."""
        assert self.model.noise_sd is not None
        means = self.means(actions).copy()
        means -= means.min(axis=1, keepdims=True)
        means /= self.model.noise_sd
        if means.max() > _APART * self.size:
            order = means.argsort(axis=1)
            gaps = np.diff(np.take_along_axis(means, order, 1), prepend=0)
            np.put_along_axis(means, order, np.minimum(gaps, _APART).cumsum(axis=1), 1)
        return means

    @property
    def gain_steps(self) -> float:
        """The work of one action's gain under one posterior."""
        rewards = self.model.rewards
        return self.size * (120 if rewards is None else 15 * len(rewards)) + 1000 * (
            rewards is None
        )

    def gains(self, posteriors: Floats, cells: Cells, actions: Ints) -> Floats:
        """I(cell; outcome): posteriors × actions."""
        pieces = []
        for part in blocks(len(actions), self.gain_steps / 30):
            if self.model.noise_sd is None:
                pieces.append(table_gains(posteriors, self.laws(actions[part]), cells))
                continue
            means = self._standard_means(actions[part])
            nodes = int(means.max() / information.SPACING) + 2 * information.REACH + 3
            pieces.append(np.empty((len(posteriors), len(means))))
            information.gaussian_gains(
                posteriors, means, cells.order, cells.starts, np.zeros((2, nodes)), pieces[-1]
            )
        return np.concatenate(pieces, axis=1)

    def expected(self, posteriors: Floats, actions: Ints) -> Floats:
        """Mean rewards: posteriors × actions."""
        parts = blocks(len(actions), self.size)
        return np.concatenate([posteriors @ self.means(actions[part]).T for part in parts], axis=1)

    def over_all_actions(self, law: Floats) -> Floats:
        """A law over the played actions, with zeros for the others."""
        return np.bincount(self.played, law, self.action_count).astype(np.float64)

    def regret(self, posteriors: Floats, laws: Floats, actions: Ints) -> Floats:
        """What one round loses under each posterior, when `laws` are the chances of `actions`."""
        earned = (laws * self.expected(posteriors, actions)).sum(axis=1)
        return np.asarray(np.maximum(posteriors @ self.top - earned, 0))

    def informed_edge(
        self, posteriors: Floats, cells: Cells, owners: Ints, actions: Ints
    ) -> Floats:
        """How much more `actions[j]` earns on knowing that the truth is in cell `owners[j]`."""
        within, pieces = cells.conditional(posteriors), []
        for part in blocks(len(actions), self.size):
            means = self.means(actions[part])
            inside = means * (cells.labels == owners[part, None])
            pieces.append(within @ inside.T - posteriors @ means.T)
        return np.concatenate(pieces, axis=1)


def table_gains(posteriors: Floats, laws: Floats, cells: Cells) -> Floats:
    """I(cell; outcome) for each posterior and each of a table of laws."""
    out = np.empty((len(posteriors), len(laws)))
    information.discrete_gains(posteriors, laws, cells.order, cells.starts, out)
    return out


def check_steps(work: str, steps: float, remedy: str = "Use a smaller problem.") -> None:
    check_limit(f"steps needed for {work}", int(steps), STEPS, remedy)

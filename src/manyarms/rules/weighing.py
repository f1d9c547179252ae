"""Rules that weigh some candidates in many of the posterior's worlds at once."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from manyarms.checks import positive, whole_number
from manyarms.errors import ExhaustedError, InputError
from manyarms.kernels.rules import weighing as kernels
from manyarms.kernels.simd import padded
from manyarms.protocols import Floats, Found, Ints, Posterior, RowSet
from manyarms.protocols.overrides import trusted
from manyarms.rules.rule import Request, Rule, Search
from manyarms.rules.worlds import Worlds, numbered
from manyarms.threads import one_blas_thread

ALL_CANDIDATES = 128
"""Up to this many eligible actions are all candidates, even those that are never the best."""
_MOST_DRAWS = 1024
_PLACES_TOGETHER = 16  # of a distinct batch, which share their worlds and one search


@dataclass(frozen=True)
class Weighing(Rule):
    """The candidates are the best action in each world, and the best under the posterior's mean."""

    draws: int = field(default=32, kw_only=True, repr=False)
    method: ClassVar[int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "draws", whole_number("draws", self.draws, 2, _MOST_DRAWS))

    def __repr__(self) -> str:
        settings = [f"tolerance={self.setting!r}"] * bool(self.setting)
        settings += [f"draws={self.draws}"] * (self.draws != Weighing.draws)
        return f"{type(self).__name__}({', '.join(settings)})"

    @property
    def setting(self) -> float:
        """The number that `method` takes, if any."""
        return 0.0

    @property
    def searches(self) -> int:
        return 1 + self.draws

    def is_random(self, posterior: Posterior, search: Search, request: Request) -> bool:
        return True

    @trusted
    def choose(self, posterior: Posterior, search: Search, request: Request) -> NDArray[Any]:
        together = request.distinct and (request.contexts is None or len(request.contexts) == 1)
        step, taken = _PLACES_TOGETHER if together else 1, RowSet()
        parts = []
        with one_blas_thread():
            for start in range(0, request.n, step):
                stream, n, contexts = request.draws(start, min(step, request.n - start))
                part = replace(request, n=n, stream=stream, contexts=contexts)
                parts.append(self._places(posterior, search, part, taken or None))
                if len(parts[-1]) < n:
                    raise ExhaustedError.of(request.n, start + len(parts[-1]))
                if request.distinct:
                    taken.add(parts[-1])
        return np.concatenate(parts)

    def _places(
        self, posterior: Posterior, search: Search, request: Request, taken: RowSet | None
    ) -> NDArray[Any]:
        """`request.n` distinct choices from one set of worlds; or, if too few are left, those."""
        (key, first), n = (request.stream.key, request.stream.first), request.n
        worlds = Worlds.of(
            posterior, kernels.key_of_draws(key, first), self.draws, request.contexts
        )
        found = self._winners(worlds, search, n, taken)
        few = found.points is None and search.count() <= ALL_CANDIDATES
        leaders = search.top(worlds.mean, ALL_CANDIDATES if few else n, taken)
        if found.points is not None:
            if not np.isfinite(found.points).all():
                raise InputError(f"the draws of {type(self).__name__} are not all finite")
            actions, places = numbered(leaders.winners, found.winners)
            table = self._table(worlds, search, actions, request.sign)
            return actions[
                [kernels.by_lot(self.chances(table, places[1:], worlds.masses), key, first)]
            ]
        if (found.index < 0).any():
            return np.asarray(found.index[0, found.index.min(axis=0) >= 0])
        listed = leaders.index[0][leaders.index[0] >= 0]
        actions, places = numbered(np.sort(listed) if few else listed, found.index.ravel())
        table = self._table(worlds, search, actions, request.sign)
        rankings, free = places[len(listed) :].reshape(-1, n), np.ones(len(actions), np.bool_)
        chosen = np.empty(n, np.int64)
        for turn in range(n):
            best = rankings[np.arange(len(rankings)), free[rankings].argmax(axis=1)]
            rivals = np.flatnonzero(free[: len(listed)])[: None if few else 1]
            columns, best = numbered(rivals, best)
            chances = self.chances(table[:, columns], best[len(rivals) :], worlds.masses)
            chosen[turn] = columns[kernels.by_lot(chances, key, first + turn)]
            free[chosen[turn]] = False
        return np.asarray(actions[chosen])

    def _winners(self, worlds: Worlds, search: Search, k: int, taken: RowSet | None) -> Found:
        return worlds.top(search, k, taken)

    def _table(self, worlds: Worlds, search: Search, actions: NDArray[Any], sign: float) -> Floats:
        return sign * worlds.rewards(search.rows(actions))

    def chances(self, rewards: Floats, best: Ints, masses: Floats) -> Floats:
        """Each candidate's chance, from worlds × candidates `rewards`, where higher is better.

        World i has probability `masses[i]`, and its best candidate is `best[i]`.
        """
        worlds, count = rewards.shape
        table, chances = np.zeros((worlds, padded(count))), np.empty(padded(count))
        table[:, :count] = rewards
        kernels.weigh(self.method, self.setting, table, best, masses, count, chances)
        return chances[:count]


@dataclass(frozen=True, repr=False)
class InformationDirected(Weighing):
    """The mixture of actions with the least squared regret for each unit of information.

    This is variance-based information-directed sampling (Russo and Van Roy, 2018).

    Args:
        draws: how many posterior draws each choice weighs.
    """

    method = kernels.INFORMATION_DIRECTED


@dataclass(frozen=True, repr=False)
class Satisficing(Weighing):
    """Thompson sampling of the near-best action that takes the least information to find.

    That target comes from the Blahut–Arimoto algorithm (Arumugam and Van Roy, 2021).

    Args:
        tolerance: how far the target's mean reward may fall short of the best, as a root mean
            square over the posterior, in the reward's units.
        draws: how many posterior draws each choice weighs.
    """

    tolerance: float
    method = kernels.SATISFICING

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "tolerance", positive("tolerance", self.tolerance))

    @property
    def setting(self) -> float:
        return self.tolerance


@dataclass(frozen=True, repr=False)
class TopTwo(Weighing):
    """For finding the best action: by a coin, a draw's best or the best of a draw that disagrees.

    This is top-two Thompson sampling (Russo, 2016). It does not seek low regret.

    Args:
        draws: how many posterior draws each choice weighs.
    """

    method = kernels.TOP_TWO

    def _winners(self, worlds: Worlds, search: Search, k: int, taken: RowSet | None) -> Found:
        """Draws that all agree are stretched until one does not: waiting for it has no bound."""
        found = honest = worlds.top(search, k, taken)
        for _ in range(0 if worlds.support or k > 1 else kernels.MOST_STRETCHES):
            if (found.winners != honest.winners[0]).any():
                break
            worlds = replace(worlds, stretch=worlds.stretch * kernels.STRETCH)
            found = worlds.top(search, k, taken)
        return found

    def _table(self, worlds: Worlds, search: Search, actions: NDArray[Any], sign: float) -> Floats:
        return np.zeros((len(worlds.masses), len(actions)))  # only the winners count


WEIGHING_RULES = InformationDirected, Satisficing, TopTwo

"""A bandit's rule, with the caches by which a kernel makes its plainest choices."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms.kernels.compiler import Direct, plain
from manyarms.kernels.heap import EVERY_ROW
from manyarms.kernels.rules.reach import Dial
from manyarms.kernels.simulation.loop import choose_rows
from manyarms.models.gaussian.dense import DenseWeightPosterior
from manyarms.protocols import Bools, Floats, Ints, Posterior, Space
from manyarms.protocols.overrides import trusted
from manyarms.rules import compiled
from manyarms.rules.rule import Request, Rule, Search
from manyarms.rules.upper_bound import UpperBound
from manyarms.rules.weighing import Weighing
from manyarms.spaces.catalogue import Catalogue

_NO_CONTEXT = np.empty((1, 0))
_CHOICES_AT_ONCE = 128  # a compiled call cannot be interrupted


class Quickened(Rule):
    """It makes `rule`'s choices. Those from all of a numeric catalogue take one compiled call.

    Make a new one when the catalogue changes.
    """

    def __init__(
        self,
        rule: Weighing | UpperBound,
        posterior: DenseWeightPosterior,
        space: Catalogue,
        sign: float,
    ) -> None:
        self.rule, self._posterior, self._space, self._sign = rule, posterior, space, sign
        self._width, self._row = np.zeros(1), np.zeros(1, np.int64)
        self._empty = not len(space)
        self._sizes: tuple[Floats, Floats] | None = None
        self._eligible: Bools | None = None
        self._made_for: tuple[Any, Any] = None, None
        self._call: Callable[[int, int, Floats, Ints], None]

    @classmethod
    def of(
        cls, rule: Weighing | UpperBound, posterior: Posterior, space: Space, sign: float
    ) -> "Quickened | None":
        if type(posterior) is not DenseWeightPosterior or type(space) is not Catalogue:
            return None
        if isinstance(rule, UpperBound):
            suits = not posterior.design.context
        else:
            suits = compiled.link_of(posterior) is not None
        return cls(rule, posterior, space, sign) if suits and not space.in_shards else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Quickened, (self.rule, self._posterior, self._space, self._sign)

    @property
    def searches(self) -> int:
        return 0 if isinstance(self.rule, UpperBound) else self.rule.searches

    def _kernel(self, spent: int, left: int | None) -> Callable[[int, int, Floats, Ints], None]:
        """Its arguments are renewed when the belief's array or the pruned rows are replaced."""
        rule, posterior, space, pack = self.rule, self._posterior, self._space, None
        if isinstance(rule, UpperBound):
            self._width[0] = rule.repeating_width(spent, left)
        else:
            pack = space.search.warm
        if posterior.array is self._made_for[0] and pack is self._made_for[1]:
            return self._call
        schema = space.schema
        if self._eligible is None:
            size = schema.size or 0
            self._eligible = EVERY_ROW if len(space) == size else space.allows(np.arange(size))
        chooser: Any
        if isinstance(rule, UpperBound):
            numbers = schema.sample().numbers
            self._sizes = self._sizes or compiled.scales_and_lengths(numbers)
            chooser = compiled.upper_bounds(
                posterior, numbers, self._sizes, self._eligible, self._sign, Dial(self._width)
            )
        else:
            search = compiled.row_search(space.search, self._eligible)
            chooser = compiled.weigher(rule, posterior, search, 0, self._sign)
        arguments = chooser, np.zeros(schema.dim), 0, 0, _NO_CONTEXT, self._row
        self._call = partial(Direct(choose_rows, lambda _: arguments)[None], *arguments[:2])
        self._made_for = posterior.array, pack
        return self._call

    def one(
        self, key: int, number: int, context: Floats | None, spent: int, left: int | None
    ) -> Ints | None:
        """A lean twin of `choose`: one row, in a buffer that is reused. None if there is none."""
        if self._empty:
            return None
        contexts = _NO_CONTEXT if context is None else context[None]
        self._kernel(spent, left)(key, number, contexts, self._row)
        return self._row

    def _serves(self, posterior: Posterior, search: Search, request: Request) -> bool:
        whole = search.whole and search.space is self._space and not self._empty
        return whole and posterior is self._posterior and not request.distinct

    @trusted
    def choose(self, posterior: Posterior, search: Search, request: Request) -> NDArray[Any]:
        if not self._serves(posterior, search, request):
            return self.rule.choose(posterior, search, request)
        rows, kernel = np.empty(request.n, np.int64), self._kernel(request.spent, request.left)
        if isinstance(self.rule, UpperBound):
            kernel(0, request.spent, _NO_CONTEXT, rows[:1])
            return rows[:1].repeat(request.n)
        for start in range(0, request.n, _CHOICES_AT_ONCE):
            part = rows[start : start + _CHOICES_AT_ONCE]
            stream, _, contexts = request.draws(start, len(part))
            numbers = _NO_CONTEXT if contexts is None else plain(contexts.numbers, np.float64)
            kernel(stream.key, stream.first, numbers, part)
        return rows

    def is_random(self, posterior: Posterior, search: Search, request: Request) -> bool:
        return self.rule.is_random(posterior, search, request)

    def rehearse(self, posterior: Posterior, search: Search, request: Request, times: int) -> Ints:
        if request.n > 1 or not self._serves(posterior, search, request):
            return self.rule.rehearse(posterior, search, request, times)
        return self.choose(posterior, search, replace(request, n=times))[:, None]

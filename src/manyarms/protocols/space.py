"""What an action space must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from manyarms.checks import finite_array
from manyarms.errors import InputError, UnsupportedError
from manyarms.protocols.data import Bools, FeatureSource, Floats, Ints, Rows, RowSet, Schema, State
from manyarms.protocols.found import Found
from manyarms.protocols.overrides import outdated_claim, trusted
from manyarms.protocols.score import Scores

Ellipsoid = Callable[[], tuple[Floats, Floats]]

# Overriding these changes neither which action a search finds nor its features.
_BESIDE_THE_SEARCH = (
    "anticipate", "contains", "convex", "describe", "largest_norm", "notes", "project", "restore",
    "spread", "state", "table",
)  # fmt: skip


class Space(ABC):
    """A set of actions. Bandits can share one, because each works on its `private` copy.

    Actions either have row numbers (`schema.size` is set) or are points.
    """

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def encode(self, actions: Any) -> Rows:
        """The features of a sequence of actions. Raise, naming it, for one that is not here."""

    @abstractmethod
    def decode(self, found: Ints | Floats) -> list[Any]:
        """Actions as the user knows them, from n row numbers or n × dim points."""

    @abstractmethod
    def top(
        self, scores: Scores, k: int = 1, among: Any = None, barred: RowSet | None = None
    ) -> Found:
        """The best k actions under each score, of those in `among` and not in `barred`.

        `among` is as the user gave it: a mask, a list of actions or a Polars expression.
        """

    @abstractmethod
    def argmax(self, weights: Any) -> Any:
        """The best action under the score `features · weights`."""

    def rows(self, found: Ints | Floats) -> Rows:
        """The features of n row numbers or n × dim points."""
        return self.encode(self.decode(found))

    def allows(self, index: Ints, among: Any = None) -> Bools:
        """Which of these row numbers `top` may return, given `among`. False where unsure."""
        return np.full(len(index), among is None)

    def at_random(self, rng: np.random.Generator, count: int, among: Any = None) -> Ints:
        """`count` row numbers at random. They may repeat, and need not all be allowed."""
        return rng.integers(self.schema.size or 0, size=count)

    def near(self, index: Ints, rng: np.random.Generator, among: Any = None) -> Ints:
        """A row at a random distance from each of these, if it is `continuous`; or else none."""
        return index[:0]

    @property
    def continuous(self) -> bool:
        """Whether its rows lie so close together that a search should treat them as points."""
        return False

    @property
    def lasting_rows(self) -> bool:
        """Whether a row number alone gives its action. If not, store the action itself."""
        return True

    def describe(self, rows: Rows) -> list[Any]:
        """Rows by their features, in a form that `encode` takes."""
        if self.schema.size is not None:
            raise UnsupportedError(f"a {type(self).__name__} knows only its own actions")
        return self.decode(rows.numbers)

    def as_observed(self, actions: Any) -> tuple[Any, Bools | None]:
        """Results' actions as `encode` takes them, and which differ where no action varies.

        The features cannot show such a difference, so those results belong to a related task.
        """
        return actions, None

    def widen(self, source: Any, resize: Callable[[Schema], None]) -> None:
        """Give codes to the new levels of observed actions, unless `resize` refuses the schema."""
        raise UnsupportedError(f"a {type(self).__name__} cannot take a new category")

    def nominal(self, rows: Rows) -> Ints:
        """Each action's row number, or that of the action that it is a weighing of, or -1."""
        return rows.index

    def used_up(self, rows: Rows, pending: Iterable[int]) -> Ints:
        """The row numbers that these tries stand for, given those that await a result."""
        return rows.index

    def offered(self) -> FeatureSource:
        """Like `schema.source`, but only actions that a search can return."""
        return self.schema.source

    @property
    def altered(self) -> bool:
        """Whether its actions have changed since it was made."""
        return False

    @property
    def exact_when_linear(self) -> bool:
        """Whether `top` finds the very best action under any linear score."""
        return True

    def largest_norm(self, root: Floats | None = None) -> float:
        """An upper bound on |a @ root| over the actions, or on |a|. Infinite if none is known."""
        return np.inf

    def private(self) -> Self:
        """A copy that may keep caches and changes of its own. It shares all that is large."""
        return self

    @trusted
    def pick(self, weights: Floats) -> tuple[int | Floats, Any]:
        """The row number or point that is best under `weights`, and its action.

        Nothing is checked: they must be finite, float64 and contiguous. A round calls only the
        library's own `pick` and `locate`; a space that overrides one is asked through `top`.
        """
        action = self.argmax(weights)
        row, numbers = self.locate(action)
        return (numbers if row < 0 else row), action

    @trusted
    def locate(self, action: Any) -> tuple[int, Floats]:
        """One action's row number, or -1, and its numeric columns as contiguous floats."""
        rows = self.encode([action])
        numbers = finite_array("the action's features", rows.numbers[0], (self.schema.dim,))
        return int(rows.index[0]), numbers

    def anticipate(self, ellipsoid: Ellipsoid, searches: int) -> None:  # noqa: B027
        """Hear that about `searches` linear scores will come from near `ellipsoid()`.

        A space may prepare for them. Its answers must not change.
        """

    def state(self) -> State:
        """How a private copy has changed, for `restore` to repeat on a fresh one."""
        return {}

    def restore(self, state: State) -> None:  # noqa: B027
        """Take up a `state`."""


def replaced_search(space: Space) -> str | None:
    """How a subclass changed the search without restating `exact_when_linear`, if it did."""
    return outdated_claim(space, Space, "exact_when_linear", _BESIDE_THE_SEARCH)


def check_space(space: object) -> None:
    """Refuse an argument that is not a space."""
    if not isinstance(space, Space):
        kind = type(space).__name__
        raise InputError(f"space must be a space, such as Catalogue(...), not a {kind}")

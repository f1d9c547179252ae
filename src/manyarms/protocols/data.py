"""The plain data that passes between spaces, models and the loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Codes = NDArray[np.int32]
Bools = NDArray[np.bool_]
SparseRows = Any
"""A SciPy `csr_array` with sorted indices. SciPy is slow to import, so only its makers do."""
State = dict[str, NDArray[Any]]
"""Named arrays of numbers or text, never of objects: they are stored without pickling."""

_CELLS_A_BLOCK = 1 << 20
_MOST_UNSORTED = 1024
_SPARSE_CELLS = 256  # about what a sparse row holds


def sparse_state(matrix: SparseRows | None) -> State:
    """Sparse rows as arrays for a `State`, or none if there are none."""
    parts = () if matrix is None else ("data", "indices", "indptr", "shape")
    return {f"sparse_{part}": np.array(getattr(matrix, part)) for part in parts}


def sparse_from(state: State) -> SparseRows | None:
    """The rows that `sparse_state` put in a state."""
    if "sparse_shape" not in state:
        return None
    from scipy.sparse import csr_array

    parts = tuple(np.array(state[f"sparse_{part}"]) for part in ("data", "indices", "indptr"))
    return csr_array(parts, shape=tuple(state["sparse_shape"]))


class FeatureSource(ABC):
    """Rows of features in a fixed order, however they are stored. They need not fit in memory.

    A subclass defines `__len__` and `take`, and may replace the rest with quicker ways.
    """

    __slots__ = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, positions: Ints) -> "Rows":
        """The rows at these positions."""

    def blocks(self) -> Iterator["Rows"]:
        """Every row in order, in one or more parts that each fit in memory."""
        none, count = self.take(np.arange(0)), len(self)
        width = none.numbers.shape[1] + none.codes.shape[1]
        step = _CELLS_A_BLOCK // (1 + width + _SPARSE_CELLS * (none.sparse is not None)) or 1
        for start in range(0, count or 1, step):
            yield self.take(np.arange(start, min(start + step, count)))

    def sliced(self, which: slice) -> "FeatureSource":
        """A source of the rows in a slice. None of them is read yet."""
        return Subset(self, np.arange(*which.indices(len(self))))

    def sample(self, most: int) -> "Rows":
        """Up to `most` different rows at random, in order, and the same on every call."""
        if len(self) <= most:
            return self.take(np.arange(len(self)))
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def whole(self) -> "Rows":
        """Every row at once. Choosing and learning never ask for this; simulations do."""
        blocks = [*self.blocks()]
        return blocks[0] if len(blocks) == 1 else Rows.joined(blocks)

    def ranges(self) -> Floats:
        """2 × numeric columns: a low and a high end that no row passes."""
        ends = np.array([(it.numbers.min(axis=0), it.numbers.max(axis=0)) for it in self.blocks()])
        return np.array([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])


@dataclass(frozen=True, slots=True)
class Subset(FeatureSource):
    """The rows at some positions of another source."""

    source: FeatureSource
    positions: Ints

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, positions: Ints) -> "Rows":
        return self.source.take(self.positions[positions])


@dataclass(frozen=True, slots=True)
class Rows(FeatureSource):
    """The features of n actions, in memory."""

    numbers: Floats
    """n × numeric columns, float32 or float64."""
    codes: Codes
    """n × categorical columns. -1 is a level that the space has not met."""
    index: Ints
    """Each action's row number, or -1 where it has none, as for a point of a ball."""
    sparse: SparseRows | None = None
    """n × sparse columns, in the blocks of `Schema.sparse`. None if there are none."""
    molecules: NDArray[Any] | None = None
    """n × the SMILES behind `sparse`, for rows that came from outside the space."""

    @classmethod
    def of_points(cls, points: Floats) -> Self:
        """Rows that are numbers and nothing else."""
        count = len(points)
        return cls(points, np.empty((count, 0), np.int32), np.full(count, -1))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: slice | Ints | Bools) -> "Rows":
        sparse = None if self.sparse is None else self.sparse[which]
        molecules = None if self.molecules is None else self.molecules[which]
        return Rows(self.numbers[which], self.codes[which], self.index[which], sparse, molecules)

    def take(self, positions: Ints) -> "Rows":
        if self.sparse is not None:
            return self[positions]
        numbers, codes = self.numbers.take(positions, 0), self.codes.take(positions, 0)
        return Rows(numbers, codes, self.index[positions])

    def blocks(self) -> Iterator["Rows"]:
        return iter((self,))

    def dense(self) -> Floats:
        """The numeric columns, then the sparse ones written out in full."""
        if self.sparse is None:
            return self.numbers
        return np.hstack([self.numbers, self.sparse.toarray()])

    def sliced(self, which: slice) -> "Rows":
        return self[which]

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        columns = ([part.numbers, part.codes, part.index] for part in parts)
        numbers, codes, index = map(np.concatenate, zip(*columns, strict=True))
        if parts[0].sparse is None:
            return Rows(numbers, codes, index)
        from scipy.sparse import vstack

        sparse = vstack([part.sparse for part in parts], "csr")
        named = next((part.molecules for part in parts if part.molecules is not None), None)
        if named is None:
            return Rows(numbers, codes, index, sparse)
        texts = [
            np.full((len(it), named.shape[1]), None) if it.molecules is None else it.molecules
            for it in parts
        ]
        return Rows(numbers, codes, index, sparse, np.concatenate(texts))


@dataclass(frozen=True, slots=True)
class Contexts:
    """n contexts. A missing number is NaN, and a code of -1 is a level that no result has had."""

    numbers: Floats
    codes: Codes

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: slice | Ints | Bools) -> "Contexts":
        return Contexts(self.numbers[which], self.codes[which])

    @staticmethod
    def joined(parts: Sequence["Contexts"]) -> "Contexts":
        columns = ([part.numbers, part.codes] for part in parts)
        return Contexts(*map(np.concatenate, zip(*columns, strict=True)))

    def widened(self, numbers: int, categories: int) -> "Contexts":
        """With that many columns of each kind. The new ones come last, and are missing."""
        return Contexts(
            np.pad(
                self.numbers, ((0, 0), (0, numbers - self.numbers.shape[1])), constant_values=np.nan
            ),
            np.pad(self.codes, ((0, 0), (0, categories - self.codes.shape[1])), constant_values=-1),
        )


@dataclass(frozen=True, slots=True)
class Observations:
    """n results. Each is the mean reward of `weights` trials; forgetting makes those fractions."""

    rows: Rows
    rewards: Floats
    weights: Floats
    contexts: Contexts | None = None
    plates: Ints | None = None
    """A code from 0 for each result's plate or day, or -1 if it names none."""
    censored: Ints | None = None
    """-1 where the reward was at most that given, 1 where at least, and otherwise 0."""
    tasks: Ints | None = None
    """A code from 0 where the result is of a related task, and -1 where it is of this one."""

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, which: slice | Ints | Bools) -> "Observations":
        contexts = None if self.contexts is None else self.contexts[which]
        marks = (self.plates, self.censored, self.tasks)
        some = (None if each is None else each[which] for each in marks)
        return Observations(
            self.rows[which], self.rewards[which], self.weights[which], contexts, *some
        )

    @staticmethod
    def joined(parts: Sequence["Observations"]) -> "Observations":
        contexts = [part.contexts for part in parts if part.contexts is not None]

        def marks(each: list[Ints | None], usual: int) -> Ints | None:
            if all(own is None for own in each):
                return None
            pairs = zip(each, parts, strict=True)
            return np.concatenate([np.full(len(p), usual) if m is None else m for m, p in pairs])

        return Observations(
            Rows.joined([part.rows for part in parts]),
            np.concatenate([part.rewards for part in parts]),
            np.concatenate([part.weights for part in parts]),
            Contexts.joined(contexts) if contexts else None,
            marks([part.plates for part in parts], -1),
            marks([part.censored for part in parts], 0),
            marks([part.tasks for part in parts], -1),
        )


class SparseBlock(NamedTuple):
    """Sparse columns of one kind, such as one fingerprint."""

    name: str
    """Of the column that they describe."""
    width: int


class Description(NamedTuple):
    """What is known of each level of a category, so that one level says something of another.

    Each part has a row for each level, or is None. Later levels are not described.
    """

    numbers: Floats | None = None
    """Raw descriptors, in any units. A missing one is NaN."""
    fingerprints: SparseRows | None = None
    """A level with no molecule has an empty row."""
    likeness: Floats | None = None
    """levels × levels: a correlation that is known already, as that of amino acids is."""


@dataclass(frozen=True)
class Schema:
    """What a model may know of a space and of its contexts.

    A list of names has a size and no columns.
    """

    size: int | None
    """Row numbers lie below this. None where actions have no row numbers."""
    number_names: tuple[str, ...]
    category_names: tuple[str, ...]
    levels: tuple[int, ...]
    """How many levels each categorical column has."""
    sample: Callable[[], Rows] = field(compare=False, repr=False)
    """All of `source` in memory. Read `source` instead, unless every row is needed at once."""
    listed: bool = False
    """Whether `source` has every row, in order. If not, it has a fixed spread of the actions."""
    context_numbers: int = 0
    context_levels: tuple[int, ...] = ()
    """Each category's codes lie below this."""
    context_category_names: tuple[str, ...] = ()
    """A slate's position comes as the category "slot"."""
    storage: FeatureSource | None = field(default=None, compare=False, repr=False)
    """Where the rows are kept, if they can be read without `sample`."""
    sparse: tuple[SparseBlock, ...] = ()
    """The blocks of `Rows.sparse`, in order."""
    descriptions: Mapping[int, Description] = field(default_factory=dict, compare=False, repr=False)
    """By the place of their category."""
    ranged: tuple[int, ...] = ()
    """The numeric columns that take any value in a range, as near as makes no difference."""
    context_number_names: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """Those of a list under "taste" are "taste[0]" and so on, and an array's "[0]"."""

    @property
    def source(self) -> FeatureSource:
        """The rows that a model may read."""
        return self.sample() if self.storage is None else self.storage

    @property
    def dim(self) -> int:
        """The number of numeric columns."""
        return len(self.number_names)

    @property
    def sparse_width(self) -> int:
        return sum(block.width for block in self.sparse)

    @property
    def contextual(self) -> bool:
        return bool(self.context_numbers or self.context_levels)


@dataclass(frozen=True)
class Plan:
    """How the bandit will be played. These are hints, which a stated model ignores."""

    horizon: int | None = None
    once: bool = False
    minimize: bool = False
    """Low rewards matter. Scores still rise with the reward: the loop negates them."""


class Stream(NamedTuple):
    """Randomness for draws number `first`, `first` + 1 and so on.

    Kernels key each draw by `key` and its own number; see `manyarms.kernels.random`.
    """

    key: int
    first: int

    def generator(self) -> np.random.Generator:
        """A NumPy generator that depends on the key and the first number alone."""
        return np.random.default_rng([self.key, self.first])


class RowSet:
    """A growing set of row numbers that can also be read as a mask, without rebuilding it."""

    def __init__(self, rows: Iterable[int] = ()) -> None:
        self.rows = set(rows)
        self._mask: Bools | None = None
        self._sorted: tuple[Ints, tuple[int, ...]] | None = None
        """The last `array`, and the few rows that were added since."""

    def __len__(self) -> int:
        return len(self.rows)

    def add(self, index: Ints) -> None:
        """Add row numbers. Entries of -1 are skipped."""
        index = index[index >= 0]
        fresh = {*index.tolist()} - self.rows
        self.rows |= fresh
        if self._sorted is not None:
            ordered, later = self._sorted
            few = len(later) + len(fresh) <= _MOST_UNSORTED
            self._sorted = (ordered, (*later, *fresh)) if few else None
        if self._mask is not None and index.max(initial=-1) < len(self._mask):
            self._mask[index] = False
        else:
            self._mask = None

    def discard(self, index: Ints) -> None:
        """Take row numbers out."""
        self.rows.difference_update(index.tolist())
        self._sorted = None
        if self._mask is not None:
            self._mask[index[index < len(self._mask)]] = True

    def array(self) -> Ints:
        """The row numbers, sorted. Do not write to it."""
        ordered, later = self._sorted or (np.sort(np.fromiter(self.rows, np.int64, len(self))), ())
        if later:
            fresh = np.sort(later)
            ordered = np.insert(ordered, ordered.searchsorted(fresh), fresh)
        self._sorted = ordered, ()
        return ordered

    def holds(self, index: Ints) -> Bools:
        """Which of these numbers are in the set."""
        if self._mask is not None and index.max(initial=0) < len(self._mask):
            return np.asarray(~self._mask[index] & (index >= 0))
        ordered = self.array()
        if not len(ordered):
            return np.zeros(len(index), np.bool_)
        return np.asarray(ordered.take(ordered.searchsorted(index), mode="clip") == index)

    def others(self, size: int) -> Bools:
        """The mask of the rows below `size` that are not in the set. Do not write to it."""
        if self._mask is None or len(self._mask) < size:
            self._mask = np.ones(size + size // 8, np.bool_)
            self._mask[self.array()] = False
        return self._mask[:size]

    def copy(self) -> "RowSet":
        twin = RowSet(self.rows)
        twin._mask = None if self._mask is None else self._mask.copy()
        twin._sorted = self._sorted
        return twin

    def including(self, index: Ints) -> "RowSet":
        """With these row numbers too: a copy, unless it has them all."""
        if not len(fresh := index[~self.holds(index)]):
            return self
        twin = self.copy()
        twin.add(fresh)
        return twin

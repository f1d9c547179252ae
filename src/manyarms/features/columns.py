"""An action's columns as the default model reads them: factors, and continuous numbers."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from manyarms.features.likeness import Likeness
from manyarms.features.scale import Scale
from manyarms.features.sparse import SparseScale
from manyarms.kernels.adaptive.numbers import nearest_steps
from manyarms.kernels.compiler import plain
from manyarms.kernels.random import normals
from manyarms.protocols import Codes, Floats, Ints, Rows, Schema, Stream

MOST_CURVED = 512
"""Beyond this many continuous columns, no amount of data tells a curve from a line."""
_SURVEYED_ROWS, _SURVEYED_CELLS = 20_000, 1 << 22
_SURVEYED_SPARSE = 4096  # rows; they set only a centre and a unit for each block
_FEW_STEPS = 8  # a table learns so few values as fast as a curve does
_NEAR_A_STEP = 0.15  # of the least gap between steps: the error of weighing, and no new setting
_MOST_STEPS, _MOST_STEPPED = 32, 64  # values of a column, and columns: these bound the tables
_AXES, _CORNERS = 8, 256  # a category's coordinates in the curve, and its distinct points there


@cache
def _corners() -> Floats:
    """A point for each code: at right angles for the first few, then nearly so. The last is 0."""
    points = normals(Stream(0, 0), _CORNERS + 1, _AXES)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    points[:_AXES], points[-1] = np.eye(_AXES), 0
    return points


@dataclass(frozen=True)
class Columns:
    """The factors are the categories, then the *stepped* columns: numbers with few values.

    Numeric columns are *continuous*, with a line and a curve, unless their steps are very few.
    """

    scale: Scale
    """Of every numeric column."""
    stepped: Ints
    steps: tuple[Floats, ...]
    """The values of each stepped column."""
    category_levels: tuple[int, ...]
    affine: bool
    """Whether the standard values of every row are linear in its raw ones."""
    size: int
    """How many actions the space had; 0 if they are points."""
    sparse: SparseScale | None = None
    described: tuple[tuple[int, Likeness], ...] = ()
    """The categories whose levels have descriptions."""
    ranged: bool = False
    """Whether any is a grid's range."""

    @classmethod
    def of(cls, schema: Schema, results: Rows | None = None) -> "Columns":
        """Those of a space, with any values that only the rows of `results` have."""
        numbers: Floats = np.empty((1, 0))
        ends = numbers
        if schema.dim:
            most = min(_SURVEYED_ROWS, _SURVEYED_CELLS // schema.dim)
            numbers, ends = schema.source.sample(most).numbers, schema.source.ranges()
        sparse = None
        if widths := [block.width for block in schema.sparse]:
            sparse = SparseScale.of(schema.source.sample(_SURVEYED_SPARSE).sparse, widths)
        described = tuple((at, Likeness.of(it)) for at, it in sorted(schema.descriptions.items()))
        rest = schema.size or 0, sparse, described, bool(schema.ranged)

        def surveyed(numbers: Floats) -> Columns:
            ordered, counted = np.sort(numbers, axis=0), schema.size is not None
            counts = 1 + np.count_nonzero(ordered[1:] != ordered[:-1], axis=0)
            few = (counts > 1) & (counts <= max(2, min(_MOST_STEPS, len(numbers) // 3)))
            stepped = np.flatnonzero(few & counted & (few.sum() <= _MOST_STEPPED))
            steps = tuple(np.unique(ordered[:, column]).astype(np.float64) for column in stepped)
            scale = Scale.of_sorted(ordered, ranked=counted)
            return cls(scale, stepped, steps, schema.levels, scale.is_affine_on(ends), *rest)

        columns = surveyed(numbers)
        if results is None or not len(strays := columns.strays(results)):
            return columns
        return surveyed(np.vstack([numbers, strays[:: 1 + len(strays) // len(numbers)]]))

    def with_levels(self, schema: Schema) -> "Columns":
        """With the levels that a space has gained. The same categories stay described."""

        def likeness(at: int, before: Likeness) -> Likeness:
            grown = at in schema.descriptions and schema.levels[at] != self.category_levels[at]
            return Likeness.of(schema.descriptions[at]) if grown else before

        described = tuple((at, likeness(at, before)) for at, before in self.described)
        return replace(self, category_levels=schema.levels, described=described)

    def strays(self, rows: Rows) -> Floats:
        """The numbers of the unlisted rows that no step stands for, as 70 beside 60 and 80.

        A value near a step, such as 0.198 for 0.2, is put on it.
        """
        numbers = rows.numbers[(rows.index < 0) & (self.size > 0)].astype(np.float64)
        constant = np.flatnonzero(self.scale.factor == 0)
        known = (
            *zip(self.stepped, self.steps, strict=True),
            *zip(constant, self.scale.centre[constant, None], strict=True),
        )
        astray = np.zeros(len(numbers), np.bool_)
        for column, steps in known if len(numbers) else ():
            nearest = steps[np.abs(numbers[:, column, None] - steps).argmin(axis=1)]
            gap = np.diff(steps).min() if len(steps) > 1 else abs(steps[0]) / 4
            near = np.abs(numbers[:, column] - nearest) <= _NEAR_A_STEP * gap
            numbers[near, column], astray = nearest[near], astray | ~near
        return np.asarray(numbers[astray])

    @property
    def relate_actions(self) -> bool:
        """Whether there are any, so that one action can say something of another."""
        return bool(len(self.sources)) or self.sparse is not None

    @cached_property
    def continuous(self) -> Ints:
        coarse = self.stepped[[len(steps) <= _FEW_STEPS for steps in self.steps]]
        return np.setdiff1d(np.flatnonzero(self.scale.factor), coarse)

    @cached_property
    def interacting(self) -> list[bool]:
        """Which factors may have tables of interactions. The curve has those of the others."""
        return [True] * len(self.category_levels) + [len(s) <= _FEW_STEPS for s in self.steps]

    @cached_property
    def continuous_scale(self) -> Scale:
        return self.scale[self.continuous]

    @cached_property
    def can_bend(self) -> bool:
        """Whether squares add anything. Those of very many flags, as in fingerprints, do not."""
        count = len(self.continuous)
        return count > 0 and (count <= MOST_CURVED or not self.scale.flags[self.continuous].all())

    @cached_property
    def levels(self) -> tuple[int, ...]:
        """Of each factor."""
        return (*self.category_levels, *map(len, self.steps))

    @cached_property
    def likeness(self) -> dict[int, Likeness]:
        """By factor, the correlation between levels, where they are more than equal or not."""
        stepped = enumerate(self.steps, len(self.category_levels))
        likeness = {at: known.padded(self.levels[at]) for at, known in self.described}
        return likeness | {at: Likeness.of_steps(*it.tolist()) for at, it in stepped if len(it) > 2}

    @cached_property
    def sources(self) -> Ints:
        """For each coordinate of `positions`, its column: the numeric ones, then the categories."""
        dim = len(self.scale)
        categories = np.repeat(dim + np.arange(len(self.category_levels)), _AXES)
        return np.concatenate([np.arange(dim), categories])

    def polynomial(self, rows: Rows, *, squares: bool) -> Floats:
        """1, the continuous columns in standard units, and perhaps their squares."""
        numbers = rows.numbers
        if len(self.continuous) < numbers.shape[1]:
            numbers = numbers[:, self.continuous]
        return self.continuous_scale.polynomial(numbers, squares=squares)

    def positions(self, rows: Rows) -> Floats:
        """Coordinates of every column, each with a variance of about 1."""
        positions = self.scale.positions(rows.numbers)
        if not rows.codes.size:
            return positions if len(rows) else np.empty((0, len(self.sources)))
        corners = _corners()[np.where(rows.codes < 0, -1, rows.codes % _CORNERS)]
        return np.hstack([positions, corners.reshape(len(rows), -1)])

    def codes(self, rows: Rows) -> Codes:
        """rows × factors. A stepped column's code is that of its nearest step."""
        if not self.steps:
            return rows.codes
        codes = np.empty((len(rows), len(self.levels)), np.int32)
        codes[:, : len(self.category_levels)] = rows.codes
        nearest_steps(plain(rows.numbers), self.stepped, self._edges, codes)
        return codes

    @cached_property
    def coding(self) -> bytes:
        """The same for two sets of columns of a space only if their `codes` are."""
        return self.stepped.tobytes() + self._edges.tobytes() if self.steps else b""

    @cached_property
    def _edges(self) -> Floats:
        """stepped columns × the points half way between their steps, padded with +∞."""
        edges = np.full((len(self.steps), max(map(len, self.steps)) - 1), np.inf)
        for own, steps in zip(edges, self.steps, strict=True):
            own[: len(steps) - 1] = (steps[1:] + steps[:-1]) / 2
        return edges

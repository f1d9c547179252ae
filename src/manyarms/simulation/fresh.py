"""A new set of actions for each run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from manyarms.checks import whole_number
from manyarms.errors import InputError
from manyarms.protocols import Schema, Space
from manyarms.spaces.catalogue import Catalogue

# Rows that were scaled to a length in float32 miss it by a few parts in 1e7.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class FreshActions:
    """`source` takes a NumPy generator, and gives a space or the features of a catalogue."""

    source: Callable[[np.random.Generator], Any]
    max_norm: float | None = None
    """The user's promise that no action of any set is longer than this."""

    @property
    def longest(self) -> float | None:
        """The length that `draw` enforces, and that bounds may rely on."""
        return None if self.max_norm is None else self.max_norm * (1 + _ROUNDING)

    def draw(self, key: int, like: Schema | None = None) -> Space:
        """The actions of the run with this key, which must have the shape of `like`."""
        drawn = self.source(np.random.default_rng(key))
        space = drawn if isinstance(drawn, Space) else Catalogue(drawn)
        if like is not None and _shape(space.schema) != _shape(like):
            raise InputError(
                "space must give sets of one shape, but their (actions, columns, levels) were "
                f"{_shape(like)} and {_shape(space.schema)}"
            )
        if self.longest is not None and (norm := space.largest_norm()) > self.longest:
            raise InputError(f"max_norm is {self.max_norm:g}, but an action has length {norm:g}")
        return space


def _shape(schema: Schema) -> tuple[int | None, int, tuple[int, ...]]:
    return schema.size, schema.dim + schema.sparse_width, schema.levels


@dataclass(frozen=True)
class OnSphere:
    """A source of `count` actions, uniform on the unit sphere in `dim` dimensions."""

    count: int
    dim: int

    def __post_init__(self) -> None:
        for name in ("count", "dim"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))

    def __call__(self, rng: np.random.Generator) -> Catalogue:
        rows = rng.standard_normal((self.count, self.dim), np.float32)
        rows /= np.sqrt(np.vecdot(rows, rows)).clip(1e-30)[:, None]
        return Catalogue(rows)

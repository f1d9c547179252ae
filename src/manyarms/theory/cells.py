"""A labelling of parameters or actions, arranged for sums over its cells."""

from typing import Any

import numpy as np

from manyarms.errors import InputError
from manyarms.kernels.theory.partitions import reduce_cells
from manyarms.protocols import Floats


class Cells:
    """`labels` run from 0. Cell c holds `order[starts[c]:starts[c + 1]]`."""

    def __init__(self, labels: Any) -> None:
        _, self.labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        self.order = np.argsort(self.labels, kind="stable")
        self.starts = np.concatenate([[0], np.cumsum(sizes)])

    @classmethod
    def given(cls, name: str, labels: Any, size: int) -> "Cells":
        """From the user's labels, or from a `Partition`."""
        wanted = f"{name} must be one cell label for each of the {size} parameters"
        try:
            array = np.asarray(getattr(labels, "cells", labels))
        except ValueError:
            raise InputError(wanted) from None
        if array.shape != (size,) or array.dtype.kind not in "biufU":
            raise InputError(f"{wanted}, numbers or text, not {array.dtype} of shape {array.shape}")
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise InputError(f"{name}[{np.isnan(array).argmax()}] is NaN; give it a cell")
        return cls(array)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def masses(self, weights: Floats) -> Floats:
        """Sum the last axis within each cell."""
        return np.add.reduceat(weights[..., self.order], self.starts[:-1], axis=-1)

    def entropy(self, weights: Floats) -> float:
        masses = self.masses(weights)
        masses = masses[masses > 0]
        return float(-(masses * np.log(masses)).sum()) if len(masses) > 1 else 0.0

    def conditional(self, weights: Floats) -> Floats:
        """Each entry's share of its cell's weight, or 0 in a cell that has none."""
        totals = self.masses(weights)[..., self.labels]
        return np.asarray(np.divide(weights, totals, out=np.zeros_like(totals), where=totals > 0))

    def two_point(self, x: Floats, y: Floats, weights: Floats) -> Floats:
        """Each row of `weights` after the two-point reduction of every cell."""
        out = np.empty(weights.shape)
        x, y, weights = (np.array(array, order="C") for array in (x, y, weights))
        reduce_cells(x, y, weights, self.order, self.starts, out)
        return out

"""Linear programs over one polytope, solved by HiGHS from the last basis."""

from typing import NamedTuple

import highspy
import numpy as np
from scipy.sparse import csr_array

from manyarms.protocols import Floats

_OPTIONS = {
    "output_flag": False,
    "presolve": "off",
    "solver": "simplex",
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
}


class Optimum(NamedTuple):
    point: Floats
    multipliers: Floats
    """One per constraint: the weights are their sum over the constraints' normals."""


class Simplex:
    """Maximises weights · x subject to `normals` x ≤ `offsets`.

    HiGHS is given the dual, min offsets · y with normalsᵀ y = weights and y ≥ 0. Its basis has
    one row per variable rather than per constraint, and new weights leave it dual feasible.
    """

    def __init__(self, normals: Floats, offsets: Floats) -> None:
        count, dim = normals.shape
        columns = csr_array(normals)
        program = highspy.HighsLp()
        program.num_row_, program.num_col_ = dim, count
        program.col_cost_ = offsets
        program.col_lower_, program.col_upper_ = np.zeros(count), np.full(count, np.inf)
        program.row_lower_ = program.row_upper_ = np.zeros(dim)
        program.a_matrix_.start_ = columns.indptr
        program.a_matrix_.index_ = columns.indices
        program.a_matrix_.value_ = columns.data
        self._highs = highspy.Highs()
        for option, value in _OPTIONS.items():
            self._highs.setOptionValue(option, value)
        self._highs.passModel(program)
        self._rows = np.arange(dim, dtype=np.int32)

    def solve(self, weights: Floats) -> Optimum | None:
        """Solve for one objective. None if the set is empty, or unbounded along the weights."""
        self._highs.changeRowsBounds(len(weights), self._rows, weights, weights)
        self._highs.run()
        if self._highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        solution = self._highs.getSolution()
        return Optimum(np.array(solution.row_dual), np.array(solution.col_value))

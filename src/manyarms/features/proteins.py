"""Amino acids, and how alike they are."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from manyarms.protocols import Floats

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
STOP, GAP, UNKNOWN = "*", "-", "X"
RESIDUES = AMINO_ACIDS + STOP + GAP + UNKNOWN
_SCALE = 12


def likeness(levels: Sequence[str]) -> Floats:
    """levels × levels correlations. A stop, a gap or any other level is like nothing else."""
    places = np.array([AMINO_ACIDS.find(level) if len(level) == 1 else -1 for level in levels])
    known = np.flatnonzero(places >= 0)
    matrix = np.eye(len(levels))
    matrix[np.ix_(known, known)] = _blosum_likeness()[np.ix_(places[known], places[known])]
    return matrix


@cache
def _blosum_likeness() -> Floats:
    """exp(−(Baa + Bbb − 2Bab)/12) from BLOSUM62, with negative eigenvalues clipped."""
    from Bio.Align import substitution_matrices

    blosum = substitution_matrices.load("BLOSUM62")  # type: ignore[no-untyped-call, unused-ignore]
    scores = np.array([[blosum[a][b] for b in AMINO_ACIDS] for a in AMINO_ACIDS])
    own = np.diag(scores)
    values, vectors = np.linalg.eigh(np.exp(-(own[:, None] + own - 2 * scores) / _SCALE))
    roots = vectors * np.sqrt(np.maximum(values, 0))
    roots /= np.linalg.norm(roots, axis=1, keepdims=True)
    return np.asarray(roots @ roots.T)

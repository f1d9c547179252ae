import itertools

import numpy as np
import polars as pl
import pytest

from manyarms.library import cutting
from manyarms.tables import streams

_STARTS = ["C", "CC", "OC", "NC", "FC", "ClC", "CC(C)", "CC(=O)", "N#CC", "COC", "C1CC1", "SC"]
_RINGS = ["c1ccc(cc1)", "c1ncc(cn1)", "C1CCN(CC1)", "c1sc(cc1)", "c1cc(ccn1)", "C1CCC(CC1)"]
_LINKS = ["C(=O)N", "NC(=O)", "OC", "S(=O)(=O)N", "CC", "CN"]
_ENDS = ["C", "CCO", "C2CC2", "c2ccccc2", "CC(F)F", "CC#N", "C(C)C", "CCN", "c2cnccn2", "CCCl"]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """So that a few hundred rows take many pieces and shards, in one process."""
    monkeypatch.setattr(streams, "PIECE_BYTES", 9000)
    monkeypatch.setattr(streams, "PIECE_CELLS", 1000)
    monkeypatch.setattr(cutting, "FEWEST_ROWS", 128)
    monkeypatch.setenv("MANYARMS_THREADS", "1")


@pytest.fixture
def molecules():
    """A function that gives so many different molecules, with ids and other columns."""
    pytest.importorskip("rdkit")

    def make(count):
        rng = np.random.default_rng(0)
        every = [*map("".join, itertools.product(_STARTS, _RINGS, _LINKS, _ENDS))]
        smiles = pl.Series("smiles", every).gather(rng.permutation(len(every))[:count])
        signal = smiles.str.count_matches("[Nn]").cast(pl.Int64) - smiles.str.count_matches("F")
        return pl.DataFrame(
            {
                "smiles": smiles,
                "id": [f"Z{at:05}" for at in range(count)],
                "price": rng.integers(10, 99, count) / 4,
                "vendor": rng.choice(["north", "south", "east, ltd"], count),
                "score": (signal.cast(pl.Float64) + rng.normal(0, 0.3, count)).round(3),
            }
        )

    return make

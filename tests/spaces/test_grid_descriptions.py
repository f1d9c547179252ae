import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from manyarms import Bandit, Grid, Linear
from manyarms.errors import InputError, UnknownError

ACIDS = {"acetic": "CC(=O)O", "benzoic": "OC(=O)c1ccccc1", "butyric": "CCCC(=O)O"}


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_descriptors_say_something_of_untried_levels(frame):
    sizes = np.linspace(0, 1, 20)
    ligands = frame({"name": [f"L{at}" for at in range(20)], "size": sizes})
    grid = Grid({"ligand": ligands, "dry": [True, False]})
    assert grid.factors["ligand"][:2] == ["L0", "L1"] and "1 descriptor" in grid.notes[0]
    bandit = Bandit(grid, seed=0)
    bandit.observe_many([{"ligand": f"L{at}", "dry": True} for at in range(0, 20, 2)], sizes[::2])
    means = bandit.predict([{"ligand": name, "dry": True} for name in ("L1", "L17")])["mean"]
    assert means[1] > means[0] + 0.3


def test_a_file_is_read_once_and_any_spelling_names_its_molecules(tmp_path):
    path = tmp_path / "acids.smi"
    path.write_text("".join(f"{smiles} {name}\n" for name, smiles in ACIDS.items()))
    grid = Grid({"temp": [20, 40], "acid": str(path), "other": path, "listed": [*ACIDS.values()]})
    path.unlink()
    twin = pickle.loads(pickle.dumps(grid))
    assert twin.factors["acid"] == [*ACIDS] and twin.factors["listed"] == [*ACIDS.values()]
    assert [it.fingerprints.shape[0] for it in twin.schema.descriptions.values()] == [3, 3, 3]
    action = {"temp": 20, "acid": "c1ccccc1C(O)=O", "other": "butyric", "listed": "OC(C)=O"}
    rows = twin.encode([action, action | {"listed": "CCC(=O)O"}])
    assert rows.codes.tolist() == [[1, 2, 0], [1, 2, -1]]
    with pytest.raises(UnknownError, match="valid SMILES"):
        twin.encode([action | {"listed": "CC(=O"}])


def test_a_missing_file_is_named():
    with pytest.raises((InputError, FileNotFoundError), match=r"absent\.smi"):
        Grid({"acid": "absent.smi"})


def test_amino_acids_are_alike():
    grid = Grid(dict.fromkeys(["site1", "site2"], tuple("ACDEFGHIKLMNPQRSTVWY")))
    likeness = grid.schema.descriptions[1].likeness
    assert likeness[2, 3] > likeness[2, 18]  # D is nearer to E than to W


@pytest.mark.parametrize("model", [None, Linear(1.0, 1.0)], ids=["adaptive", "linear"])
def test_a_library_of_a_trillion_is_never_listed(model):
    count = 10_000 if model is None else 2_000
    reagents = {role: [f"{role}{at}" for at in range(count)] for role in "abc"}
    grid = Grid(reagents, "a <> 'a0' AND (b <> 'b1' OR c = 'c1')")
    bandit, rng = Bandit(grid, model, seed=0, once=True), np.random.default_rng(0)
    tried = bandit.choose_many(20)
    bandit.observe_many(tried, rng.normal(size=20))
    tried += bandit.choose_many(20)
    assert len(set(grid.encode(tried).index)) == 40 and grid.allows(grid.encode(tried).index).all()

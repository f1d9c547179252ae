import gzip
from itertools import product

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.errors import InputError
from manyarms.features import molecules
from manyarms.tables import read_features, read_like, read_table
from manyarms.tables.features import with_kinds
from manyarms.tables.kinds import Kinds

LIBRARY = [f"{'C' * n}{end}" for n in range(1, 6) for end in ("C(=O)O", "c1ccccc1", "C#N", "NC=O")]
SOLVENTS = {"water": "O", "ethanol": "CCO", "MeCN": "CC#N", "benzene": "c1ccccc1"}


def fingerprints(smiles):
    return molecules.fingerprints(smiles).rows().toarray()


def crossed(**factors):
    return pl.DataFrame([*product(*factors.values())], [*factors], orient="row")


@pytest.fixture
def without_rdkit(monkeypatch):
    monkeypatch.setattr(molecules, "has_rdkit", lambda: False)


@pytest.mark.parametrize(
    ("columns", "id_name", "numbers"),
    [
        ({"structure": LIBRARY}, "structure", ()),
        ({"id": LIBRARY}, "id", ()),
        ({"id": range(20), "x": LIBRARY, "dose": [1.5, 2] * 10}, "id", ("dose",)),
        ({"name": [f"Z{n}" for n in range(20)], "x": LIBRARY}, "name", ()),
        ({"name": [n * 77 for n in range(20)], "x": LIBRARY}, None, ()),
        ({"cpd": range(1, 21), "x": LIBRARY}, None, ()),
        ({"x": LIBRARY, "same": molecules.canonical(LIBRARY)}, "x", ()),
    ],
)
def test_a_library_is_sparse_and_no_category(columns, id_name, numbers):
    read = read_features(columns)
    assert (read.id_name, read.number_names, read.category_names) == (id_name, numbers, ())
    assert [block.width for block in read.sparse_blocks] == [2048] * len(molecules.FINGERPRINTS)
    assert np.array_equal(read.sparse.toarray(), fingerprints(LIBRARY))


def test_several_libraries_repeats_and_empty_cells():
    other = [*LIBRARY[:2:-1], None, "n/a", LIBRARY[5]]
    read = read_features({"acid": LIBRARY, "amine": other})
    expected = np.hstack([fingerprints(LIBRARY), fingerprints([*other[:-2], None, other[-1]])])
    assert np.array_equal(read.sparse.toarray(), expected)
    assert np.array_equal(read_like(read.frame[3:], read).sparse.toarray(), expected[3:])
    assert np.array_equal(read.take(np.array([4, 1])).sparse.toarray(), expected[[4, 1]])


@pytest.mark.parametrize(
    "names",
    [
        ["C", "N", "CO", "O"],
        ["A", "B", "C"],
        ["DMF", "THF", "NMP", "DCM", "CPME"],
        ["CO2", "N2", "CO", "NO", "SO2"],
        ["CsF", "CsOPiv", "KOAc", "Cs2CO3"],
        ["C18", "C8", "C11", "CN"],
        ["B", "BB", "BBB", "CCC"],
        ["Cl", "Br", "I", "F"],
        ["Pd(OAc)2", "PCy3", "P(fur)3", "B(OH)3"],
        ["on", "no", "cons"],
        ["[BMIM][PF6]", "[EMIM][BF4]"],
        ["CC=O>>CCO", "CC#N>>CCN"],
        ["C-C", "C-N", "C-O"],
    ],
)
def test_names_are_not_molecules(names):
    read = read_features(crossed(x=names, t=[1, 2, 3]))
    assert (read.levels, read.sparse, read.descriptions) == ((tuple(names),), None, {})


def test_a_slip_is_named_by_row(as_csv):
    path = as_csv([["x"], *([it] for it in [*LIBRARY, "C1CC(C", "CC O"])])
    with pytest.raises(InputError, match=r"t.csv, row 22, column 'x': 'C1CC\(C' is not.* 1 more"):
        read_features(path)
    assert read_features(path, kinds={"X": "category"}).category_names == ("x",)
    with pytest.raises(InputError, match="row 4, column 'x': 'cc' is not"):
        read_features(crossed(x=["CC(C)O", "CC=O", "cc"], t=[1, 2]))


def test_few_repeated_molecules_are_a_described_category():
    read = read_features(crossed(solvent=[*SOLVENTS.values(), "none"], t=[1, 2, 3]))
    assert (read.sparse, read.category_names) == (None, ("solvent",))
    expected = fingerprints([*SOLVENTS.values(), None, "CS(C)=O"])
    assert np.array_equal(read.descriptions[0].fingerprints.toarray(), expected[:5])
    more = read_like({"solvent": ["OCC", "CS(C)=O", "C1=CC=CC=C1"], "t": [1, 1, 1]}, read)
    assert more.codes.ravel().tolist() == [1, 5, 3]
    assert np.array_equal(more.descriptions[0].fingerprints.toarray(), expected)
    with pytest.raises(InputError, match="row 1, column 'solvent'"):
        read_like({"solvent": ["O", "C(("], "t": [1, 1]}, read)


def test_names_beside_smiles_are_one_described_factor():
    table = crossed(solvent=SOLVENTS, t=[1, 2, 3]).with_columns(s=pl.first().replace(SOLVENTS))
    read = read_features(table)
    assert (read.category_names, read.levels) == (("solvent",), (tuple(SOLVENTS),))
    more = read_like([{"solvent": "DCM", "s": "ClCCl", "t": 1}, {"solvent": "oil", "t": 2}], read)
    expected = fingerprints([*SOLVENTS.values(), "ClCCl", None])
    assert np.array_equal(more.descriptions[0].fingerprints.toarray(), expected)
    assert read_like({"s": "N#CC", "t": 1}, read).codes.tolist() == [[2]]
    assert read_features(table.select("s", "t", "solvent")).category_names == ("s",)


def test_kinds_overrule():
    assert read_features({"x": ["C", "N", "CO"]}, kinds={"x": "molecule"}).sparse.shape[0] == 3
    plain = read_features(
        crossed(x=SOLVENTS.values(), t=[1, 2]), kinds={"x": "category", "t": "category"}
    )
    assert (plain.category_names, plain.descriptions) == (("x", "t"), {})
    with pytest.raises(InputError, match="one of molecule, protein"):
        read_features({"x": LIBRARY}, kinds={"x": "smiles"})


def test_without_rdkit(without_rdkit):
    read = read_features(crossed(x=SOLVENTS.values(), t=[1, 2]))
    assert (read.category_names, read.descriptions) == (("x",), {})
    assert "only names without RDKit" in "".join(read.notes)
    with pytest.raises(InputError, match=r"pip install '\.\[chem\]'"):
        read_features({"x": LIBRARY})


def test_features_are_rebuilt_from_their_kinds():
    read = read_features({"x": LIBRARY, "solvent": [*SOLVENTS.values()] * 5})
    bare = read_features(read.frame, features=["solvent"], kinds={"solvent": "category"})
    again = with_kinds(bare, Kinds.of(read.kinds.plain()))
    assert (again.sparse != read.sparse).nnz == 0
    assert (again.descriptions[0].fingerprints != read.descriptions[0].fingerprints).nnz == 0


@pytest.mark.parametrize("name", ["a.smi", "a.smi.gz", "a.txt"])
@pytest.mark.parametrize("space", [" ", "\t", "   "])
@pytest.mark.parametrize("top", ["", "# made in March\n\n", "#SMILES{}Name\n", "SMILES{}Name\n"])
def test_smiles_files(tmp_path, name, space, top):
    text = top.format(space) + "".join(f"{it}{space}{n:02}\r\n" for n, it in enumerate(LIBRARY))
    path = tmp_path / name
    path.write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    read = read_features(path, id="Name" if top.startswith("S") and "txt" in name else None)
    assert np.array_equal(read.sparse.toarray(), fingerprints(LIBRARY))
    assert (read.ids.to_list(), read.number_names) == ([f"{n:02}" for n in range(20)], ())


def test_smiles_files_with_odd_names(tmp_path):
    path = tmp_path / "a.smi"
    path.write_text("C\nCO\n\nCCO")
    assert read_features(path).ids.to_list() == ["C", "CO", "CCO"]
    path.write_text("CC(O)=O acetic acid, glacial\nC[C@H](N)O |&1:1| x\nCCN\n")
    assert read_table(path).cells.rows() == [
        ("CC(O)=O", "acetic acid, glacial"),
        ("C[C@H](N)O |&1:1|", "x"),
        ("CCN", None),
    ]
    assert read_features(path).category_names == ()
    path.write_text("C1CC(C one\n\nCCO two\n")
    with pytest.raises(InputError, match=r"a.smi, row 1,"):
        read_features(path)
    path.write_text("smiles id score\nCCO a 1.5\nCCN b\n")
    assert read_table(path).cells.rows() == [("CCO", "a", "1.5"), ("CCN", "b", None)]


def test_a_catalogue_takes_kinds_and_levels():
    table = crossed(solvent=SOLVENTS, x=["C", "N"])
    levels = {"solvent": {"name": [*SOLVENTS], "polarity": [4, 3, 2, 1]}}
    assert (
        len(ma.Catalogue(table, kinds={"x": "molecule"}, levels=levels).features.descriptions) == 2
    )
    with pytest.raises(InputError, match="not a table"):
        ma.Catalogue(np.eye(3), kinds={"x": "molecule"})


def test_a_catalogue_describes_the_levels_that_it_meets_later():
    table = crossed(solvent=SOLVENTS, t=[1, 2, 3]).with_columns(s=pl.first().replace(SOLVENTS))
    bandit = ma.Bandit(ma.Catalogue(table), seed=0)
    bandit.observe_many(range(6), np.arange(6.0))
    bandit.add([{"solvent": "DCM", "s": "ClCCl", "t": 1}])
    bandit.observe({"solvent": "DMSO", "s": "CS(C)=O", "t": 1}, 2.0)
    assert len(bandit.choose_many(3)) == 3
    again = ma.Catalogue(table)
    again.restore(bandit.space.state())
    expected = fingerprints([*SOLVENTS.values(), "ClCCl", "CS(C)=O"])
    for space in (bandit.space, again):
        assert np.array_equal(space.schema.descriptions[0].fingerprints.toarray(), expected)

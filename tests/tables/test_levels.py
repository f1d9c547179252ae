import numpy as np
import polars as pl
import pytest

from manyarms.errors import InputError
from manyarms.features.proteins import AMINO_ACIDS
from manyarms.tables import read_features, read_like
from manyarms.tables.levels import described_lists, read_levels

LIGANDS = ["XPhos", "BrettPhos", "PPh3", "dppf"]
SMILES = ["CP(C)C", "CCP(C)C", "c1ccccc1P", "CP(C)CCP(C)C"]
TABLE = pl.DataFrame({"ligand": LIGANDS * 3, "t": [1] * 4 + [2] * 4 + [3] * 4})


def described(levels, table=TABLE):
    return read_features(table, levels={table.columns[0]: levels})


def test_raw_descriptors_need_no_cleaning(as_csv):
    path = as_csv(
        [
            ["", "name", "cone", "charge", "file", "family", "gap", "energy", "cas_id"],
            [0, "dppf", "1e30", 0, "a.log", "bi", "", "inf", 7],
            [1, "pph3", 145, 0, "b.log", "mono", "", -2, 9],
            [2, "XPhos", "#DIV/0!", 0, "c.log", "mono", "", -3, 4],
            [3, "dppe", 125, 0, "d.log", "bi", "", "", 1],
        ]
    )
    read, nan = described(path), np.nan
    expected = [[nan, 0, 1, -3], [nan] * 4, [145, 0, 1, -2], [1e30, 1, 0, nan], [125, 1, 0, nan]]
    np.testing.assert_array_equal(read.descriptions[0].numbers, expected[:4])
    assert read.notes == (
        f"Described ligand by 4 descriptors in {path}; there is no row for BrettPhos.",
    )
    more = read_like({"ligand": "dppe", "t": 1}, read)
    np.testing.assert_array_equal(more.descriptions[0].numbers, expected)


def test_levels_are_matched_by_molecule():
    levels = {
        "file": [*"abcd"],
        "smiles": ["C1=CC=CC=C1P", "P(C)(C)C", *SMILES[1::2]],
        "x": [3, 1, 2, 4],
    }
    by_smiles = TABLE.with_columns(pl.col("ligand").replace(LIGANDS, SMILES))
    for table in (by_smiles, TABLE.with_columns(s=by_smiles["ligand"])):
        description = described(levels, table).descriptions[0]
        assert description.numbers.ravel().tolist() == [1, 2, 3, 4]
        assert description.fingerprints.shape[0] == 4


def test_numbered_levels_and_a_row_for_each_level():
    levels = {"no": [2.0, 1.0, 3.0], "x": [[5, 6], [7, 8], [9, 9]]}
    read = described(levels, pl.DataFrame({"ligand": [1, 2, 3]}))
    assert read.descriptions[0].numbers.tolist() == [[7, 8], [5, 6], [9, 9]]
    read = described({"l": LIGANDS, "x": range(4)}, TABLE[:4, :1])
    assert (read.id_name, read.category_names) == ("ligand", ("ligand",))


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        (
            {"l": ["XPhos", "BretPhos"], "x": [1, 2]},
            "row 1, .*'BretPhos' could be a slip for 'Brett",
        ),
        ({"l": ["a", "b"], "x": [1, 2]}, "no column of the table names a level of ligand"),
        (
            {"l": ["XPhos", "dppf", "XPhos"], "x": [1, 2, 3]},
            "row 2 describes 'XPhos', and so does row 0",
        ),
        ({"l": LIGANDS}, "no numbers or SMILES"),
        ({"l": LIGANDS, "smiles": [*SMILES[:3], "C1"]}, "row 3, column 'smiles'"),
        ({"l": []}, "no rows"),
    ],
)
def test_unsound_levels_are_refused(levels, message):
    with pytest.raises(InputError, match=message):
        described(levels)


def test_descriptors_pasted_beside_a_category_describe_it():
    values = np.random.default_rng(0).normal(size=(4, 12))
    values[1, 2] = np.nan
    table = TABLE.hstack(pl.DataFrame(np.tile(values, (3, 1))).fill_nan(None))
    read = read_features(table, replicates=True)
    assert (read.number_names, read.category_names) == (("t",), ("ligand",))
    more = read_like(table[1].with_columns(ligand=pl.lit("new")), read)
    np.testing.assert_array_equal(more.descriptions[0].numbers, values[[0, 1, 2, 3, 1]])
    assert len(read_features(table.drop("column_2")).number_names) == 12
    assert len(read_features(table[:, :4], replicates=True).number_names) == 3


def test_levels_for_a_grid(tmp_path):
    path = tmp_path / "ligands.smi"
    path.write_text("".join(f"{a} {b}\n" for a, b in zip(SMILES, LIGANDS, strict=True)))
    read = read_levels(path, "ligand")
    for each in (read, read_levels(read.frame, "ligand")):
        assert (each.names, each.smiles) == (tuple(LIGANDS), tuple(SMILES))
    assert read.find(["P(C)(C)C", "dppf", "other"]) == ["XPhos", "dppf", "other"]
    path.write_text("\n".join([*SMILES, SMILES[0]]))
    assert read_levels(path, "ligand").describe().fingerprints.shape[0] == 4
    lists = {"a": SMILES, "b": [*AMINO_ACIDS], "c": [*"ABCD"], "d": [1, 2], "e": LIGANDS}
    assert [*described_lists(lists)] == ["a", "b"]

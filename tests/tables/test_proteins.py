import string
from itertools import product

import numpy as np
import polars as pl
import pytest
from Bio.SeqUtils import seq3

from manyarms.errors import InputError
from manyarms.features.proteins import AMINO_ACIDS, likeness
from manyarms.tables import read_features, read_like, read_table
from manyarms.tables.kinds import Kinds
from manyarms.tables.proteins import Protein

PARENT, SITES = "MQYKLILNGVDGEWTYDDAV", (10, 11, 20)
RANDOM = np.random.default_rng(0).choice([*AMINO_ACIDS], (60, 3))
VARIANTS = [*dict.fromkeys(["AGV", "VDV", "V*C", *map("".join, RANDOM)])]


def sequence(variant):
    changed = dict(zip(SITES, variant, strict=True))
    return "".join(changed.get(at, letter) for at, letter in enumerate(PARENT, 1))


def mutations(variant, between=":", parent="WT", spell=str):
    pairs = zip(SITES, variant, strict=True)
    found = [f"{spell(PARENT[at - 1])}{at}{spell(it)}" for at, it in pairs if it != PARENT[at - 1]]
    return between.join(found[::-1]) or parent


FORMS = {
    "sequences": {"x": [*map(sequence, VARIANTS)]},
    "small sequences": {"x": [sequence(it).lower() + "*" for it in VARIANTS]},
    "strings": {"x": VARIANTS},
    "strings of codes": {"x": ["-".join(map(seq3, it)) for it in VARIANTS]},
    "columns": {f"pos{SITES[at]}": [it[at] for it in VARIANTS] for at in (2, 0, 1)},
    "columns of codes": {f"aa{at + 1}": [seq3(it[at]) for it in VARIANTS] for at in range(3)},
    "small mutations": {"x": [mutations(it, parent="wild type").lower() for it in VARIANTS]},
    "codes": {"x": [mutations(it, ";", None, seq3) for it in VARIANTS]},
    **{f"mutations{it}": {"x": [mutations(v, it) for v in VARIANTS]} for it in [*":,;/+_- ", ", "]},
}
FORMS["three at once"] = {
    "sequence": FORMS["sequences"]["x"],
    "mutant": FORMS["mutations:"]["x"],
    **FORMS["columns"],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_features(form):
    read = read_features(FORMS[form])
    levels = tuple(tuple(sorted(set(site))) for site in zip(*VARIANTS, strict=True))
    assert read.levels == levels
    assert read.codes.tolist() == [[*map(tuple.index, levels, it)] for it in VARIANTS]
    for at in range(3):
        assert np.array_equal(read.descriptions[at].likeness, likeness(levels[at]))
    assert Kinds.of(read.kinds.plain()).proteins == read.kinds.proteins
    assert len(read_like(read.frame.clear(), read)) == 0


@pytest.mark.parametrize("later", ["sequences", "strings", "columns", "mutations/"])
@pytest.mark.parametrize("form", ["sequences", "strings", "columns", "columns of codes", "codes"])
def test_later_rows_may_come_in_any_form(form, later):
    read = read_features(FORMS[form])
    rows = pl.DataFrame(FORMS[later])[:9].rename({"x": "variant"}, strict=False)
    assert np.array_equal(read_like(rows, read).codes, read.codes[:9])


def test_later_rows_that_do_not_fit_are_refused():
    read = read_features(FORMS["sequences"])
    with pytest.raises(InputError, match="row 1, column 'x' has K4A, at a site where no candidate"):
        read_like({"x": ["V10A:D11G:V20A", "K4A"]}, read)
    with pytest.raises(InputError, match="the parent has K at 4, not V"):
        read_like({"x": ["V4A"]}, read)
    with pytest.raises(InputError, match=r"residue at 11 is not known. Give the parent"):
        read_like({"x": ["V10A"]}, read)
    with pytest.raises(InputError, match="cannot be placed"):
        read_like({"x": [PARENT[1:]]}, read)
    known = read_features(FORMS["sequences"], parent=PARENT)
    assert np.array_equal(read_like({"x": ["WT"]}, known).codes, read.codes[1:2])
    assert read_like({"x": "V10-"}, known).descriptions[0].likeness[-1].sum() == 1
    columns = read_features({**FORMS["columns"], "pos30": ["G"] * len(VARIANTS)})
    with pytest.raises(InputError, match="has G30A"):
        read_like(dict.fromkeys(columns.frame.columns, "A"), columns)


def test_other_columns_of_results_are_not_taken_for_variants():
    read = read_features({"id": range(len(VARIANTS)), **FORMS["strings"]})
    results = read_table({"id": [1, 2], "protein": ["GFP", "GFP"], "qc": ["YES", "TRY"]})
    assert read.kinds.respelled(results) is results


def test_likeness_follows_blosum62():
    matrix = likeness([*AMINO_ACIDS, "*"])
    assert np.linalg.eigvalsh(matrix).min() > -1e-12
    np.testing.assert_allclose(np.diag(matrix), 1)
    assert likeness("IV")[0, 1] == pytest.approx(np.exp(-(4 + 4 - 2 * 3) / 12), abs=0.02)
    assert likeness("DW")[0, 1] == pytest.approx(np.exp(-(6 + 11 + 2 * 4) / 12), abs=0.02)


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("grade", "ACDF"),
        ("x", "ABCDEFGHIJKLMNOP"),
        ("x", string.ascii_uppercase),
        ("size", "SML"),
        ("variant", "ACD"),
        ("variant", ["SMALL", "LARGE"]),
        ("solvent", ["DMF", "DMA", "THF", "NMP", "DCM", "DCE", "ACN", "IPA", "TEA", "TFA", "DME"]),
        ("sequence", ["".join(it) for it in product("ACGT", repeat=4)]),
        ("postcode", ["K1A", "M5V", "M4C", "V5K", "H2Y", "T2P", "L4W", "N2L", "R3C", "S4P"]),
        ("protein", ["EGFR", "KRAS", "NRAS", "HRAS"]),
        ("variant", ["dark", "pink", "slim", "fast", "mini"]),
        ("consequence", ["missense", "frameshift", "silent"]),
        ("x", [f"catalyst-{it}" for it in "acdefghiklmn"]),
        ("x", ["significantly decreased", "slightly increased with time"]),
        ("gas", ["H2S", "N2", "CH4"]),
        ("genotype", ["WT", "KO"]),
        ("x", ["".join(it) for it in product(string.ascii_uppercase, repeat=2)]),
    ],
)
def test_names_are_not_proteins(name, levels):
    read = read_features({name: [*levels] * 2, "t": [1] * len(levels) + [2] * len(levels)})
    assert (read.category_names, read.descriptions) == ((name,), {})


def test_few_letters_are_sites_by_their_names_or_by_request():
    rows = [*product("VA", "DG", "WF")]
    assert (
        len(read_features(pl.DataFrame(rows, ["V39", "D40", "W43"], orient="row")).descriptions)
        == 3
    )
    table = pl.DataFrame(rows, ["a", "b", "c"], orient="row")
    assert read_features(table).descriptions == {}
    assert [*read_features(table, kinds={"b": "protein"}).descriptions] == [1]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["V39A", "V39C:D40G", "L39W"], "row 4, .*L39W and V39A, in row 2, disagree"),
        (["V39A", "WT", "V39C:V39D"], "row 4, .* mutates 39 twice"),
        (["V39A", "D40G", "V39"], "row 4, .*'V39' is neither WT nor mutations"),
        ([PARENT, PARENT[::-1], PARENT[1:]], "row 4, .* has 19 residues, but row 2 has 20"),
        ([PARENT, PARENT[::-1], PARENT[1:] + "J"], "row 4, .*'J' in .* is not an amino acid"),
    ],
)
def test_unsound_variants_are_refused_by_row(as_csv, cells, message):
    with pytest.raises(InputError, match=message):
        read_features(as_csv([["protein"], *([it] for it in cells)]))


def test_uneven_sequences_stay_labels_beside_their_descriptors():
    peptides = [PARENT[at:] for at in range(10)]
    assert read_features({"peptide": peptides, "mass": np.arange(10.0)}).number_names == ("mass",)


def test_a_scan_of_hundreds_of_sites():
    parent = np.random.default_rng(1).choice([*AMINO_ACIDS], 300)
    scan = [f"{was}{at}{it}" for at, was in enumerate(parent, 1) for it in "AW*" if it != was]
    read = read_features({"mutant": scan})
    assert read.codes.shape == (len(scan), 300)
    assert np.array_equal(read_like({"mutant": scan[-2:]}, read).codes, read.codes[-2:])


def test_two_chains_that_vary_together_are_both_read():
    light = [PARENT + it[::-1] for it in VARIANTS]
    read = read_features({"heavy": FORMS["sequences"]["x"] * 2, "light": light * 2})
    assert read.category_names == (
        *(f"heavy_{at}" for at in SITES),
        "light_21",
        "light_22",
        "light_23",
    )
    assert np.array_equal(read_like(read.frame[:5], read).codes, read.codes[:5])


def test_fasta(tmp_path):
    path = tmp_path / "variants.fasta"
    records = (
        f">v{n} made\n{it[:12]}\n{it[12:]}\n\n" for n, it in enumerate(FORMS["sequences"]["x"])
    )
    path.write_text("".join(records))
    read = read_features(path)
    assert np.array_equal(read.codes, read_features(FORMS["strings"]).codes)
    assert (read.ids[1], read_table(path).line(1)) == ("v1", 5)
    with pytest.raises(InputError, match="Give the parent alone"):
        Protein.of_parent(path, [1])


def test_a_parent_and_its_sites(tmp_path):
    (tmp_path / "p.fa").write_text(f">parent\n{PARENT}\n")
    protein = Protein.of_parent(tmp_path / "p.fa", "20, V10-11")
    assert protein == Protein.of_parent(PARENT.lower(), np.array(SITES))
    for form in ("sequences", "strings", "columns", "columns of codes", "codes"):
        written = protein.written(protein.with_sites(read_table(FORMS[form])).cells)
        assert written["sequence"].to_list() == FORMS["sequences"]["x"]
        assert written["mutations"][:2].to_list() == ["V10A:D11G", "WT"]
    for sites, message in [
        ([0], "20 residues"),
        ("A10", "V at 10"),
        ("9-3", "not a site"),
        ([], "empty"),
    ]:
        with pytest.raises(InputError, match=message):
            Protein.of_parent(PARENT, sites)

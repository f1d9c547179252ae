"""Molecules, described levels and proteins, from a spreadsheet."""

import itertools
from pathlib import Path

import polars as pl
import pytest

import manyarms as ma
from manyarms.screening.opening import open_candidates
from manyarms.screening.setup import Setup

Chem = pytest.importorskip("rdkit.Chem")

CORES = ["c1ccccc1", "c1ccncc1", "C1CCCCC1", "c1ccsc1", "C1CCOC1", "c1ccc2ccccc2c1"]
TAILS = ["C", "CC", "OC", "NC", "FC(F)(F)", "ClCC", "OC(=O)C", "N#CC", "C[C@H](N)", "C[C@@H](N)"]
SMILES = [tail + core for core in CORES for tail in TAILS]
PARENT = "MTYKLILNGKTLKGETTTEAVDAATAEKVFKQYANDNGVDGEWTYDDATKTFTVTE"


def respelt(smiles):
    molecule = Chem.MolFromSmiles(smiles)
    return Chem.MolToSmiles(molecule, rootedAtAtom=molecule.GetNumAtoms() - 1, canonical=False)


def score(smiles):
    return 10 * ("s" in smiles) + len(smiles) / 10


@pytest.fixture
def library(bench):
    bench.write("l.smi", *(f"{smiles} =Z{n:03}" for n, smiles in enumerate(SMILES)))
    return lambda options="", **more: bench.run(
        f"suggest l.smi --reward score --json {options}", **more
    )


def test_a_library_learns_from_ids_or_any_spelling_alike(bench, library):
    first = library()
    assert not first["random"] and [*first["rows"][0]][:3] == ["smiles", "id", "score"]
    tested = [*enumerate(SMILES)][::3]
    bench.write("ids.csv", "id,score", *(f"'=Z{n:03},{score(it)}" for n, it in tested))
    bench.write("smiles.csv", "SMILES,score", *(f"{respelt(it)},{score(it)}" for _, it in tested))
    found = library("--results ids.csv --batch 4")
    assert found == library("--results smiles.csv --batch 4")
    assert found["candidates"] == 40 and "s" in found["rows"][0]["smiles"]
    assert "random" not in bench.err and "teach nothing" not in bench.err


def test_a_new_molecule_teaches_and_a_wrong_one_is_named(bench, library):
    bench.write("r.csv", "smiles,score", "BrCCc1ccsc1,9")
    found = library("--results r.csv")
    assert (found["results"], found["candidates"]) == (1, 60)
    for row in ("=Z000,C1CC", f"=Z008,{SMILES[9]}"):
        bench.write("r.csv", "id,smiles,score", f"{row},9")
        assert "r.csv, row 2" in library("--results r.csv", status=2)


def test_two_spellings_in_a_table_are_one_candidate(bench):
    bench.table("smiles", [*SMILES, respelt(SMILES[8])])
    assert bench.suggest()["candidates"] == 60
    assert bench.suggest("--kind smiles=category")["random"]


def test_a_backtest_learns_from_molecules(bench):
    bench.write("t.csv", "smiles,score", *(f"{it},{score(it)}" for it in SMILES))
    found = bench.run("backtest t.csv --reward score --once --runs 4 --rounds 20 --batch 5 --json")
    ours, uniform = found["policies"]
    assert ours["regret"] < uniform["regret"]


def test_files_of_reagents_make_a_grid_beside_a_sheet_of_levels(bench):
    for name, start in (("acids", 0), ("amines", 30)):
        bench.write(
            f"{name}.smi", *(f"{it} 0{n}" for n, it in enumerate(SMILES[start : start + 30]))
        )
    levels = "--reward yield --json --levels acid=acids.smi --levels amine=amines.smi"
    first = bench.run(f"suggest {levels} --batch 20")
    assert first["candidates"] == 900
    assert [*first["rows"][0]][:4] == ["acid", "acid_smiles", "amine", "amine_smiles"]
    plate = pl.DataFrame(first["rows"]).with_columns(
        pl.col("amine_smiles").map_elements(score).alias("yield")
    )
    plate.write_csv("whole.csv")
    plate.select(pl.col("^.*_smiles$").map_elements(respelt, pl.String), "yield").write_csv(
        "bare.csv"
    )
    second = bench.run(f"suggest {levels} --results whole.csv")
    assert second == bench.run(f"suggest {levels} --results bare.csv")
    assert second["candidates"] == 880
    plate.with_columns(pl.col("acid").reverse()).write_csv("sorted.csv")
    assert "is the molecule of" in bench.run(f"suggest {levels} --results sorted.csv", status=2)
    bench.write("t.csv", "temp,acid", "20,01", "40,02", "60,")
    assert bench.run(f"suggest t.csv --grid {levels}")["candidates"] == 3 * 2 * 30
    assert "input" in bench.run(f"suggest {levels} --out acids.smi --force", status=2)


def test_described_levels_speak_for_untried_ones(bench):
    bench.table("ligand,temp", (f"L{n},{temp}" for n in range(12) for temp in (20, 40)))
    bench.write("d.csv", "name,bulk,noise", *(f"L{n},{n}.5,{n * 7 % 5}" for n in range(12)))
    lines = (f"L{n},{temp},{n}.5,{8 * n}" for n in (0, 2, 4, 7, 9) for temp in (20, 40))
    bench.write("r.csv", "ligand,temp,bulk,yield", *lines)
    bench.suggest("--levels ligand=d.csv --results r.csv --predictions all.csv")
    expected = dict(pl.read_csv("all.csv")["ligand", "predicted"].iter_rows())
    assert expected["L10"] > expected["L1"] + 10
    assert "ligand=ligands.csv" in bench.suggest("--levels d.csv", status=2)


def in_form(form, variants):
    """The header and the rows of variants at sites 39 and 40."""
    mutations = (
        ":".join(f"{a}{at}{b}" for a, at, b in zip("VD", (39, 40), it, strict=True) if a != b)
        for it in variants
    )
    return {
        "sequence": [PARENT[:38] + it + PARENT[40:] for it in variants],
        "variant": variants,
        "pos39,pos40": [",".join(it) for it in variants],
        "mutations": [it or "WT" for it in mutations],
    }[form]


FORMS = ["sequence", "variant", "pos39,pos40", "mutations"]
VARIANTS = [a + b for a, b in itertools.product("ACDEFGHIKLVW", repeat=2)]
TESTED = ["VD", "AD", "AA", "AE", "WD", "WA", "WE", "VA", "VE", "VK"]


def protein_results(bench, form):
    lines = map("{},{}".format, in_form(form, TESTED), (3, 1, 0, 2, 8, 9, 12, 4, 5, 6))
    return bench.write("r.csv", f"{form},yield", *lines)


@pytest.mark.parametrize("theirs", FORMS)
def test_variants_in_any_form_match_candidates_in_any_form(bench, theirs):
    plates = []
    for ours in FORMS:
        bench.table(ours, written := in_form(ours, VARIANTS))
        parent = "VD" if ours == "variant" else PARENT
        found = bench.suggest(f"--parent {parent} --results", protein_results(bench, theirs))
        rows = (",".join(row[name] for name in ours.split(",")) for row in found["rows"])
        plates.append([VARIANTS[written.index(row)] for row in rows])
        assert found["candidates"] == 134
    assert plates == plates[:1] * 4


@pytest.mark.parametrize("form", FORMS)
def test_a_parent_and_its_sites_need_no_table(bench, form):
    bench.write("p.fasta", ">GB1", PARENT)
    words = "suggest --parent p.fasta --sites 39,40 --reward yield --json --results"
    found = bench.run(words, protein_results(bench, form))
    assert (found["candidates"], found["best"]["row"]) == (390, {"mutations": "V39W:D40E"})
    singles = bench.run(words, "r.csv", "--mutations", "1")
    assert singles["candidates"] == 39 - 6
    assert all(
        ":" not in row["mutations"] and len(row["sequence"]) == 56 for row in singles["rows"]
    )


def test_predictions_include_tested_variants_that_are_not_on_offer(bench):
    bench.write("r.csv", "mutations,yield", "WT,1", "V39A:D40A,2", "V39W,3", "V39*,0")
    words = f"suggest --parent {PARENT} --sites 39,40 --mutations 1 --reward yield --json"
    assert bench.run(f"{words} --results r.csv --predictions all.csv")["results"] == 4
    rows = pl.read_csv("all.csv")
    assert (len(rows), rows["yield"].count(), rows["predicted"].count()) == (40, 3, 40)


def test_a_new_level_may_bring_its_own_molecule(bench):
    rows = [f"L{n},{it},{temp}" for n, it in enumerate(SMILES[::5]) for temp in (20, 40, 60, 80)]
    bench.table("ligand,ligand_smiles,temp", rows)
    bench.write("r.csv", "ligand,ligand_smiles,temp,yield", "new,BrCCc1ccsc1,20,30")
    setup = Setup(goals=["max yield"])
    candidates = open_candidates(Path("t.csv"), setup)
    tested = candidates.actions(candidates.locate(*setup.read_results([Path("r.csv")])))
    assert tested == [{"ligand": "new", "ligand_smiles": "BrCCc1ccsc1", "temp": 20}]
    assert bench.suggest("--results r.csv")["results"] == 1


@pytest.mark.parametrize("space", ["v.csv", f"--parent {PARENT} --sites 39,40"])
def test_variants_that_are_mutated_elsewhere_teach_but_use_up_no_candidate(bench, space):
    pairs = [(a, b) for a in "ACDEFGHIKW" for b in "ACEFGHIKLW"]
    bench.write("v.csv", "mutant", "WT", *(f"V39{a}:D40{b}" for a, b in pairs))
    worth = {a: 9 if a == "W" else n % 3 for n, a in enumerate("ACDEFGHIKW")}
    rows = (f"K10R:V39{a}:D40{b},{worth[a] + ord(b) / 100}" for a, b in pairs[::2])
    bench.write("r.csv", "mutant,fitness", *rows)
    found = bench.run(f"suggest {space} --reward fitness --results r.csv --batch 4 --json --seed 0")
    assert (found["results"], found["related"]) == (0, 50) and found["candidates"] in (101, 400)
    assert sum("V39W" in str(row) for row in found["rows"]) >= 2


def test_a_plate_whose_mutations_were_edited_is_not_read_by_its_sites(bench):
    words = f"suggest --parent {PARENT} --sites 39,40 --reward fitness --results r.csv --json"
    bench.write("r.csv", "mutations,V39,D40,fitness", "V39A,A,D,1", ",C,D,2", "V39E:K10R,E,D,3")
    found = bench.run(words)
    assert (found["results"], found["related"]) == (2, 1)
    bench.write("r.csv", "mutations,V39,D40,fitness", ",C,D,2", "V39F,A,D,1")
    assert "row 3, column 'mutations' is not the variant" in bench.run(words, status=2)


def test_a_variant_that_is_no_candidate_is_shown_as_it_was_written(bench):
    bench.write("v.csv", "mutant", "WT", "V39A", "D40G", "V54A")
    bench.write("r.csv", "mutant,fitness", "V39A/D40G,3")
    found = bench.run("suggest v.csv --reward fitness --results r.csv --json")
    assert found["best"]["row"] == {"mutant": "V39A/D40G"}


def test_a_vendors_table_needs_no_column_for_results_nor_their_header(bench):
    rows = [f"Z{n},{smiles},{200.5 + n % 7}" for n, smiles in enumerate(SMILES)]
    bench.write("v.csv", "id,Structure,weight", *rows)
    assert bench.run("suggest v.csv --reward score --json")["candidates"] == 60
    assert "slip for 'weight'" in bench.run("suggest v.csv --reward weigth", status=2)
    bench.write("r.csv", "smiles,score", f"{respelt(SMILES[9])},4")
    found = bench.run("suggest v.csv --reward score --results r.csv --json")
    assert found["best"]["row"]["id"] == "Z9"
    bench.write("v.csv", "id,Structure,weight,dock", f"{rows[0]},-7", *rows[1:])
    assert "no column 'score'" in bench.run("suggest v.csv --reward score", status=2)


@pytest.mark.parametrize(
    ("rest", "name"),
    [("Z{n} 31{n}.5 -2", "Z0"), ("amine {n}", "amine 0"), ("Z{n} salt", "Z0 salt")],
)
def test_numbers_after_a_name_are_no_part_of_it(bench, rest, name):
    bench.write("l.smi", *(f"{it} {rest.format(n=n)}" for n, it in enumerate(SMILES)))
    assert ma.Catalogue("l.smi").features.ids[0] == name


@pytest.mark.parametrize(
    ("file", "header", "gap"), [("a.smi", [], " "), ("a.csv", ["SMILES,ID"], ",")]
)
def test_reagents_keep_their_names_where_some_repeat(bench, file, header, gap):
    rows = [("CCN", "a"), ("CCN", "a"), ("CCCN", "b"), ("CC(C)N", "b"), ("CCCCN", "")]
    bench.write(file, *header, *map(gap.join, rows))
    assert [*ma.Grid({"amine": file}).factors["amine"]] == ["a", "b CCCN", "b CC(C)N", "CCCCN"]


def test_a_bare_list_of_molecules_or_variants_is_learnt_from():
    bandit = ma.Bandit(ma.Catalogue(SMILES[:-1]), once=True, seed=0)
    bandit.add(SMILES[-1:])
    bandit.observe_many(SMILES[::3], [*map(score, SMILES[::3])])
    thiophene, benzene = bandit.predict([SMILES[31], SMILES[1]])["mean"]
    assert thiophene > benzene + 5
    assert ma.Catalogue(["WT", "V39A", "V39A:D40G"]).schema.levels == (2, 2)
    assert not ma.Catalogue(["CO", "NO", "N2"]).schema.sparse


@pytest.mark.parametrize(
    "pair",
    [
        ("C[C@H](N)CO", "C[C@@H](N)CO"),
        ("C/C=C/CO", "C/C=C\\CO"),
        ("C[C@H](N)CO |&1:1|", "C[C@H](N)CO"),
    ],
)
@pytest.mark.parametrize("source", ["l.smi", "l.arms"])
def test_a_result_for_one_stereoisomer_leaves_the_other_on_offer(bench, source, pair):
    bench.write("l.smi", *pair, *SMILES[:8], respelt(SMILES[0]))
    if source == "l.arms":
        bench.run("index l.smi --out l.arms")
    bench.write("r.csv", "smiles,score", f"{respelt(pair[1])},1")
    found = bench.run(f"suggest {source} --reward score --results r.csv --json")
    assert {*pair} & {row["smiles"] for row in found["rows"]} == {pair[0]}


@pytest.mark.parametrize("source", ["l.smi", "--levels smiles=l.smi"])
def test_a_result_may_leave_off_stereo_groups(bench, source):
    bench.write("l.smi", "C[C@H](N)CO |&1:1|", *SMILES[:8])
    bench.write("r.csv", "smiles,score", "C[C@H](N)CO,1")
    assert bench.run(f"suggest {source} --reward score --results r.csv --json")["candidates"] == 8


@pytest.mark.parametrize(("ours", "theirs"), [("*", ""), ("", "*")])
def test_the_stop_that_ends_a_translation_is_no_site(bench, ours, theirs):
    bench.write("r.csv", "sequence,fitness", f"A{PARENT[1:]}{theirs},1", f"C{PARENT[1:]},2")
    words = f"suggest --parent {PARENT}{ours} --sites 1 --reward fitness --results r.csv --json"
    assert bench.run(words)["candidates"] == 18

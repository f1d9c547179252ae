"""A catalogue knows its molecules and variants however they are written."""

import polars as pl
import pytest

import manyarms as ma
from manyarms.bandit.events import events
from manyarms.errors import ExhaustedError
from manyarms.library import index

SMILES = ["C[C@H](N)CCO", "C[C@@H](N)CCO", *(f"c1ccccc1{'C' * at}O" for at in range(1, 60))]
VARIANTS = ["WT", "V39A", "V39C", "D40A", "D40G", "V39A:D40G", "V39C:D40A"]


@pytest.fixture(params=["alone", "with ids", "on disk"])
def catalogue_of(request, tmp_path, monkeypatch):
    def make(column, texts):
        if request.param == "alone":
            return ma.Catalogue(texts)
        frame = pl.DataFrame({"id": [f"m{at}" for at in range(len(texts))], column: texts})
        if request.param == "with ids":
            return ma.Catalogue(frame)
        monkeypatch.setenv("MANYARMS_THREADS", "1")
        frame.write_csv(tmp_path / "t.csv")
        return ma.Catalogue(index(tmp_path / "t.csv", tmp_path / "t.arms"))

    return make


def left(bandit, count):
    """The rows that are still offered, which must be so many."""
    rows = sorted(bandit.space.encode(bandit.choose_many(count)).index)
    with pytest.raises(ExhaustedError):
        bandit.choose()
    return rows


def test_any_spelling_of_a_molecule_uses_it_up_and_spares_its_mirror_image(catalogue_of):
    pytest.importorskip("rdkit")
    bandit = ma.Bandit(catalogue_of("smiles", SMILES), once=True, seed=0)
    bandit.observe("N[C@@H](C)CCO", 1.0)
    bandit.observe({"smiles": "OCc1ccccc1"}, 2.0)
    bandit.observe({"smiles": "CC(N)CCO"}, 2.0)
    with pytest.raises(ma.UnknownError, match="'CCCO' is not in the catalogue"):
        bandit.observe_many(iter(["OCCc1ccccc1", "CCCO"]), [1.0, 2.0])
    assert left(bandit, len(SMILES) - 2) == [1, *range(3, len(SMILES))]


def test_a_molecule_is_a_row_only_with_that_rows_other_features_and_no_rival_id():
    pytest.importorskip("rdkit")
    smiles = [*SMILES, SMILES[2], SMILES[3]]
    frame = {"id": [f"m{at}" for at in range(63)], "smiles": smiles, "dose": [1] * 61 + [2, 1]}
    asked = {"smiles": ["OCc1ccccc1"] * 3 + ["OCCc1ccccc1"], "dose": [1, 2, 3, 1]}
    assert ma.Catalogue(frame).encode(asked).index.tolist() == [2, 61, -1, -1]


def test_an_added_molecule_is_known_in_any_spelling():
    pytest.importorskip("rdkit")
    bandit = ma.Bandit(ma.Catalogue(SMILES), seed=0)
    with pytest.raises(ma.InputError, match="in the catalogue already"):
        bandit.add(["OCc1ccccc1"])
    bandit.add(["CCCCOCC"])
    assert bandit.choose(among=["CCOCCCC"]) == "CCCCOCC"


def test_a_mutation_at_another_site_is_related_data(catalogue_of):
    bandit = ma.Bandit(catalogue_of("variant", VARIANTS), once=True, seed=0)
    listed = bandit.space.decode(bandit.space.encode(["V39C"]).index)
    bandit.observe_many([*listed, "V39A:K10R", "D40G/V39A", "V39W"], [1.0, 2.0, 3.0, 4.0])
    bandit.observe({"variant": "D40A:K10R"}, 1.0, task="old")
    tasks = [task for event in events(bandit) for task in event.tasks]
    assert tasks == [None, "mutations at other sites", None, None, "old"]
    assert left(bandit, 5) == [0, 1, 3, 4, 6]


def test_a_campaign_on_all_variants_records_one_mutated_elsewhere(tmp_path):
    with ma.Campaign.create(tmp_path / "c", ma.Variants("MKTAYVD", [6, 7]), once=True) as campaign:
        campaign.record("V6A:K2R", 1.0)
        campaign.record("V6A", 2.0)
        assert campaign.export()["task"].to_list() == ["mutations at other sites", None]

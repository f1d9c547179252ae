"""Molecules, proteins, described levels and libraries in a campaign's file."""

import shutil

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.bandit.inspecting import results_of
from manyarms.cli import run

pytest.importorskip("rdkit")
SMILES = [f"{'C' * size}{end}" for size in range(2, 17) for end in ("O", "N", "Cl", "c1ccccc1")]
LIGANDS = pl.DataFrame({"ligand": [*"abcd"], "cone": [1.0, 2, 3, 4.5], "charge": [0, 1, 0, 2]})
SPACES = {
    "molecules": lambda: ma.Catalogue(pl.DataFrame({"smiles": SMILES, "temp": [20, 40, 60] * 20})),
    "levels": lambda: ma.Catalogue(
        pl.DataFrame({"ligand": [*"abcd"] * 5, "temp": np.arange(20) // 4}),
        levels={"ligand": LIGANDS},
    ),
    "proteins": lambda: ma.Catalogue(
        pl.DataFrame({"variant": [a + b + c for a in "ADKW" for b in "GLF" for c in "VE"]}),
        kinds={"variant": "protein"},
    ),
    "variants": lambda: ma.Variants("MKVDGAL", "3-5", most=2),
    "mixture": lambda: ma.Grid(
        {"ligand": LIGANDS, "acid": SMILES[:9], "a": ma.Range(0, 1), "b": ma.Range(0, 1)},
        "a + b = 1",
    ),
}


@pytest.mark.parametrize("kind", SPACES)
def test_a_reopened_space_chooses_as_before(kind, path):
    bandit = ma.Bandit(SPACES[kind](), seed=2, once=True)
    ma.Campaign.create(path, SPACES[kind](), seed=2, once=True).close()
    for rewards in np.random.default_rng(0).normal(size=(3, 5)):
        with ma.Campaign.open(path) as campaign:
            decisions, actions = campaign.choose_many(5), bandit.choose_many(5)
            assert [decision.action for decision in decisions] == actions
            campaign.observe_many(decisions, rewards)
            bandit.observe_many(actions, rewards)
    assert ma.load(path).predict(actions).equals(bandit.predict(actions))


@pytest.mark.parametrize("more", [{}, {"solvent": ["water", "oil", "air"] * 20}])
def test_a_molecule_that_is_not_in_the_table_is_stored(more, path):
    space = ma.Catalogue(pl.DataFrame({"smiles": SMILES} | more), kinds={"smiles": "molecule"})
    bandit, campaign = ma.Bandit(space, seed=1), ma.Campaign.create(path, space, seed=1)
    for smiles, reward in (("CCBr", 1), ("OCCCO", 5), ("NCCCCCN", 3)):
        action = {"smiles": smiles} | dict.fromkeys(more, "oil")
        campaign.record(action, reward)
        bandit.observe(action, reward)
    campaign.record(space.decode(np.array([5]))[0], 2)
    bandit.observe(space.decode(np.array([5]))[0], 2)
    assert "CCBr" in str(results_of(campaign.snapshot())["action"].to_list())
    ma.save(bandit, saved := path.with_name("saved"))
    probes = space.decode(np.array([0, 1, 7]))
    for file in (path, saved):
        assert ma.load(file).predict(probes).equals(bandit.predict(probes))


def index(folder, smiles):
    folder.mkdir(exist_ok=True)
    (folder / "rows.smi").write_text("".join(f"{it} m{at}\n" for at, it in enumerate(smiles)))
    assert not run(["index", str(folder / "rows.smi"), "--out", str(folder / "rows.arms")])
    return folder / "rows.arms"


def test_a_library_is_kept_by_its_path_and_digest(tmp_path):
    library, path = index(tmp_path / "lab", SMILES), tmp_path / "lab" / "screen.campaign"
    with ma.Campaign.create(path, ma.Catalogue(library), once=True, seed=0) as campaign:
        campaign.observe_many(campaign.choose_many(4), [1, 2, 3, 4])
        assert campaign.observe_table({"smiles": ["OCC", "CBr"], "reward": [2, 3]})["recorded"] == 2
    assert SMILES[-1].encode() not in path.read_bytes()
    expected = ma.load(path).choose_many(3)
    path = shutil.move(path.parent, tmp_path / "moved") / path.name
    assert ma.load(path).choose_many(3) == expected
    elsewhere = shutil.move(path.with_name("rows.arms"), tmp_path / "elsewhere.arms")
    with pytest.raises(ValueError, match=r"no longer at .*lab.*campaign locate"):
        ma.Campaign.open(path)
    index(path.parent, SMILES[1:])
    with pytest.raises(ValueError, match="has changed since"):
        ma.Campaign.open(path)
    assert not run(["campaign", "locate", str(path), str(elsewhere)])
    assert ma.load(path).choose_many(3) == expected

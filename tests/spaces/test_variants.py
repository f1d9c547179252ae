import pickle

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.errors import InputError

PARENT = "MQYKLILNGVDGEWTYDDAVKTFTVTEGHSR"


def test_every_form_names_the_same_variant():
    space = ma.Variants(PARENT, "10,11,20")
    expected = space.encode([{"V10": "A", "D11": "G", "V20": "V"}]).index
    whole = PARENT.replace("GVDG", "GAGG")
    for actions in (["V10A:D11G"], ["AGV"], [whole], pl.DataFrame({"mutant": ["d11g/v10a"]})):
        assert space.encode(actions).index == expected
    assert space.written(["AGV", "VDV"]).rows() == [("V10A:D11G", whole), ("WT", PARENT)]
    assert ma.Variants(PARENT, [10, 11]).written(["WT"])["sequence"][0] == PARENT
    for variant, message in [("K4A", "has K4A"), ("A10C", "has V at 10"), ("7", "must give")]:
        with pytest.raises(InputError, match=message):
            space.encode([variant])


@pytest.mark.parametrize(("sites", "most", "count"), [("1-3", None, 8000), ("1-30", 2, 157_606)])
def test_the_number_of_mutations_is_limited(sites, most, count):
    space = pickle.loads(pickle.dumps(ma.Variants(PARENT, sites, most)))
    assert space.count().number == count
    bandit = ma.Bandit(space, once=True, seed=0)
    bandit.observe("M1A:Q2*:Y3A", 0.0)
    for _ in range(2):
        plate = bandit.choose_many(12)
        written = space.written(plate)["mutations"]
        assert written.n_unique() == 12 and written.str.count_matches(":").max() < (most or 3)
        bandit.observe_many(written, np.arange(12.0))


def test_a_campaign_keeps_the_parent(tmp_path):
    with ma.Campaign.create(tmp_path / "c.db", ma.Variants(PARENT, [10, 11], 1), seed=0):
        pass
    with ma.Campaign.open(tmp_path / "c.db") as campaign:
        assert campaign.space.written(["V10A"])["sequence"][0] == PARENT.replace("GVD", "GAD")

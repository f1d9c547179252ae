"""A result that a stated model refuses is refused at once, and changes nothing."""

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.errors import InputError
from manyarms.models.finite import FinitePosterior

OPTIONS = [{}, {"refresh": 3}, {"half_life": 2}, {"refresh": 2, "half_life": 100}]
NUMBERS, NAMES = ma.Catalogue(np.eye(2)), ma.Catalogue(["a", "b"])
SHARP = ma.Generalized("logistic", 1.0, 1e-100)
# The space, the model, a sound result, and one that cannot follow it.
CASES = {
    "Finite": (NAMES, ma.Finite([[1, 0.5], [0, 0.2]]), ("a", 1.0), ("a", 0.0)),
    "Linear": (
        ma.Box([0, 0], 1e100), ma.Linear(1e100, 1.0), ([1.0, 0], 1.0), ([0, 1e100], 1.0),
    ),
    "Generalized": (NUMBERS, SHARP, (0, 0.5), (1, 1e100)),
    "Generalized on names": (NAMES, SHARP, ("a", 0.5), ("b", 1e100)),
}  # fmt: skip


def assert_refused(bandit, observe):
    before = bandit.state()
    with pytest.raises(InputError, match=r"impossible|overflow|NaN"):
        observe()
    np.testing.assert_equal(bandit.state(), before)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("earlier", [1, 2, 3])
@pytest.mark.parametrize(("space", "model", "sound", "bad"), CASES.values(), ids=CASES)
def test_a_refused_result_changes_nothing(space, model, sound, bad, earlier, options):
    bandit, restored = (ma.Bandit(space, model, seed=0, **options) for _ in range(2))
    for _ in range(earlier):
        bandit.observe(*sound)
    restored.restore(bandit.state())
    for each in (bandit, restored):
        assert_refused(each, lambda each=each: each.observe(*bad))
        for count in (1, 2, 40):
            batch = [*map(list, zip(*[sound] * count, bad, strict=True))]
            assert_refused(each, lambda each=each, batch=batch: each.observe_many(*batch))
        for _ in range(3):
            each.observe(*sound)
    np.testing.assert_equal(restored.state(), bandit.state())


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_refused_result_leaves_no_new_category_or_slot(options):
    space = ma.Catalogue(pl.DataFrame({"base": ["a", "b", "a"], "dose": [0.1, 0.2, 0.3]}))
    bandit = ma.Bandit(space, ma.Generalized("logistic", 1.0, 1e-100), seed=0, **options)
    bandit.observe(0, 0.5, slot=0)
    new = {"base": "c", "dose": 0.1}
    assert_refused(bandit, lambda: bandit.observe(1, 1e100, slot=1))
    assert_refused(bandit, lambda: bandit.observe(new, 1e100, slot=0))
    assert bandit.space.schema.levels == (2,)
    bandit.observe(new, 0.25, slot=1)
    assert bandit.predict([new], context={"slot": 1})["mean"][0] == pytest.approx(0.25)


def test_a_campaign_refuses_the_second_of_an_impossible_pair(tmp_path):
    model = ma.Finite([[1.0], [0.0]])
    campaign = ma.Campaign.create(
        tmp_path / "c", ma.Catalogue(["a"]), model, refresh=3, window=None
    )
    first, second = campaign.choose_many(2)
    campaign.observe(first, 1)
    with pytest.raises(InputError, match="impossible"):
        campaign.observe(second, 0)
    assert campaign.observe(second, 1) == "recorded"
    assert ma.Campaign.open(tmp_path / "c").best()["mean"][0] == 1


def test_a_file_that_holds_an_impossible_pair_opens_and_can_be_corrected(tmp_path, monkeypatch):
    path, model = tmp_path / "c", ma.Finite([[1.0], [0.0]])
    with monkeypatch.context() as patch:
        patch.setattr(FinitePosterior, "fork", lambda self: None)  # as release 0.1 let it in
        campaign = ma.Campaign.create(path, ma.Catalogue(["a"]), model, refresh=3, window=None)
        for reward in (1, 0):
            campaign.observe(campaign.choose(), reward)
    campaign = ma.Campaign.open(path)
    assert campaign.export()["reward"].to_list() == [1, 0]
    assert campaign.observe(2, 1, correct=True) == "corrected"
    assert campaign.best()["mean"][0] == 1

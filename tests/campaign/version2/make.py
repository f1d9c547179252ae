"""How the files beside this one were made. They are never made again: later releases read them."""

import json
import time
from pathlib import Path
from unittest.mock import patch

import polars as pl

import manyarms as ma

HERE = Path(__file__).parent
ITEMS = pl.DataFrame({"item": ["hat", "coat", "sock", "007", "cap"], "price": [3.0, 9, 1, 7, 2.5]})


def shop(path, clock):
    """Slates in a context with a window: pooled, erased, late, corrected and pending ones."""
    space = ma.Catalogue(ITEMS, id="item")
    campaign = ma.Campaign.create(path, space, ma.Linear(), window=60, seed=0)

    def visit(user, **options):
        return campaign.choose_slate(2, context={"user": user, "hour": user / 4}, **options)

    for user in (1, 2, 3, 1):
        campaign.observe(visit(user, key=f"old {clock[0]}")[0], user)
        clock[0] += 1
    campaign.add(pl.DataFrame({"item": ["tie"], "price": [4.0]}))
    campaign.observe_many(visit(3), [0.5, 1.5])
    clock[0] += 100
    campaign.settle()
    campaign.observe(1, 2.0, correct=True)
    campaign.compact(50)
    campaign.edit(["cap"], {"price": 0.5})
    campaign.remove(["sock"])
    campaign.set_available(["coat"], False)
    campaign.set_metadata("unit", "EUR")
    own = [{"item": f"offer {at}", "price": at / 7} for at in range(400)]
    campaign.observe_many(visit(2), [1, 0])
    campaign.observe_many(visit(1, among=own), [1, 0])
    slow = visit(3, among=["hat", "cap", "tie"], key="kept")
    clock[0] += 100
    campaign.settle()
    campaign.observe(slow[0], 2.0, key="first sale")
    campaign.observe(slow[0], 3.0, key="second sale")
    campaign.fail(slow[1])
    campaign.retract(14)
    campaign.erase("user", 2)
    campaign.observe(visit(1)[1], 4.0)
    return campaign


def laboratory(path, clock):
    """Two outcomes under `once`, with plates, limits, a related task and a sheet of results."""
    grid = ma.Grid({"ligand": ["a", "b", "c"], "temp": [20, 40, 60, 80]})
    campaign = ma.Campaign.create(path, grid, goals=["max yield", "min dirt"], once=True, seed=0)
    for plate in (1, 2):
        first, second, third = campaign.choose_many(3)
        campaign.observe(first, {"yield": 70 + plate, "dirt": "<0.1"}, plate=plate)
        campaign.observe(second, {"yield": 20 * plate}, plate=plate)
        campaign.fail(third)
        campaign.record({"ligand": "a", "temp": 20 * plate}, {"yield": 55}, task="bromide")
        campaign.observe_table({"ligand": ["d"], "temp": [20 * plate], "yield": [5], "plate": [3]})
        clock[0] += 100
        if plate == 1:
            campaign.compact(50)
    return campaign


def migrated(path, clock):
    """A file of format 1, after its first write."""
    path.write_bytes((HERE.with_name("version1") / "linear.campaign").read_bytes())
    campaign = ma.Campaign.open(path)
    campaign.observe(campaign.choose(), 1.0)
    return campaign


def summary(campaign, context):
    frame = campaign.export()
    columns = frame.drop("time", "propensity").columns
    found = {"status": campaign.status(), "columns": columns, "rows": frame.select(columns).rows()}
    if not campaign.settings.model.learns_prior:
        found["means"] = campaign.predict(["cap", "tie"], context=context)["mean"].to_list()
    return json.loads(json.dumps(found))


NOW = 2e9
CONTEXTS = {"shop": {"user": 1, "hour": 0.25}, "laboratory": None, "migrated": None}

if __name__ == "__main__":
    expected = {}
    for name, context in CONTEXTS.items():
        clock = [NOW]
        with patch.object(time, "time", lambda clock=clock: clock[0]):
            made = globals()[name](HERE / f"{name}.campaign", clock)
            expected[name] = {"time": clock[0], **summary(made, context)}
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")

import time

import numpy as np
import pytest

import manyarms as ma


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trial.campaign"


@pytest.fixture
def space():
    return ma.Catalogue(np.random.default_rng(0).normal(size=(30, 3)))


@pytest.fixture
def create(path, space):
    """Makes a seeded linear campaign."""

    def create(where=path, space=space, model=None, **options):
        return ma.Campaign.create(where, space, model or ma.Linear(), **{"seed": 1, **options})

    return create


@pytest.fixture
def wait(monkeypatch):
    """Moves the wall clock on by so many seconds."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def wait(seconds):
        now[0] += seconds

    return wait

import threading
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

import manyarms as ma
from manyarms.campaign.serving import learner, process
from tests.service.clients import in_thread


@pytest.fixture(autouse=True)
def learners_in_threads(monkeypatch):
    """They start faster than a process. No thread may outlive its test."""
    monkeypatch.setattr(process, "sys", SimpleNamespace(executable=""))
    monkeypatch.setattr(learner, "_LONGEST_REST", 0.02)
    monkeypatch.setattr(learner, "_CLOSING_SECONDS", 0.05)
    before = {*threading.enumerate()}
    yield
    for thread in {*threading.enumerate()} - before:
        if not thread.name.startswith("AnyIO"):  # FastAPI's own, which end when idle
            thread.join(30)
            assert not thread.is_alive(), thread


@pytest.fixture
def learning(monkeypatch):
    """Learners stand still while this lock is held."""
    lock, step = threading.RLock(), learner.Learner.step

    def locked(self):
        with lock:
            return step(self)

    monkeypatch.setattr(learner.Learner, "step", locked)
    return lock


@pytest.fixture
def create(place):
    """Makes a campaign. By default each of 3 arms has the mean total / (1 + count)."""

    def create(space=None, model=None, where=place, **options):
        space, model = space or ma.Catalogue(np.eye(3)), model or ma.Linear()
        ma.Campaign.create(where, space, model, seed=0, **options).close()

    return create


@pytest.fixture
def serve(place):
    """Starts a server in this process, and returns its client."""
    with ExitStack() as stack:
        yield lambda **own: stack.enter_context(in_thread(ma.Campaign.open(place, **own)))

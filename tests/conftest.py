from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import stores

# Seeded and quick. The first example may compile a kernel, so there is no deadline.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which the project does not ship."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are absent")
    return folder


@pytest.fixture(scope="session")
def server():
    """A PostgreSQL server in a temporary folder."""
    pytest.importorskip("psycopg")
    if not stores.programs():
        pytest.skip("PostgreSQL is not installed")
    running = stores.Server()
    yield running
    running.remove()


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    """Where a new campaign may go, in each store."""
    if request.param == "sqlite":
        return tmp_path / "trial.campaign"
    return request.getfixturevalue("server").address()

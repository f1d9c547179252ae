"""Release 0.1.0, taken from the repository's history, to be timed beside today's code."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

COMMIT, NAME = "e41189b", "release 0.1.0"


@contextmanager
def release():
    """Yield the environment in which a new process imports that release."""
    with tempfile.TemporaryDirectory() as folder:
        archive = ["git", "archive", COMMIT, "src"]
        source = subprocess.check_output(archive, cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
        yield os.environ | {"PYTHONPATH": str(Path(folder, "src"))}

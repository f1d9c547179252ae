"""Release 0.1.0, taken from the repository's history, to be timed beside today's code."""

import ast
import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

COMMIT, NAME = "e41189b", "release 0.1.0"
_ROOT = Path(__file__).parents[1]


@contextmanager
def release():
    """Yield the environment in which a new process imports that release."""
    with tempfile.TemporaryDirectory() as folder:
        archive = ["git", "archive", COMMIT, "src"]
        source = subprocess.check_output(archive, cwd=_ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
        yield os.environ | {"PYTHONPATH": str(Path(folder, "src"))}


def in_release(env, function, *arguments):
    """The result of a benchmark's function when it is called with that release."""
    script = "import pickle, sys; f, a = pickle.load(sys.stdin.buffer); print(repr(f(*a)))"
    call = pickle.dumps((function, arguments))
    command = [sys.executable, "-c", script]
    return ast.literal_eval(
        subprocess.check_output(command, input=call, env=env, cwd=_ROOT).decode()
    )

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from manyarms.cli.console import print_json

PROGRAM = """
import signal, time
from manyarms.cli import main
from manyarms.cli.app import app
from manyarms.files import replacing

def write():
    with replacing("out.txt") as draft:
        draft.write_text("half")
        print("started", flush=True)
        time.sleep(60)

def doubly():
    try:
        raise KeyboardInterrupt  # as Polars does, before Python's handler runs
    finally:
        signal.raise_signal(signal.SIGINT)
        print("cleaned up", flush=True)

def flood():
    while True:
        print("é" * 1000)

def twice():
    import numba
    numba.njit(lambda: 1)(), numba.njit(lambda: 2)()

for command in (write, doubly, flood, twice):
    command.__module__ = "manyarms"
    app.command(command)
main()
"""


@pytest.fixture
def start(tmp_path):
    def popen(command):
        return subprocess.Popen(
            [sys.executable, "-c", PROGRAM, command],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=tmp_path,
            env={**os.environ, "PYTHONIOENCODING": "ascii"},
            # A job started in the background would pass on its deafness to Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    return popen


def test_ctrl_c_leaves_no_file_and_no_traceback(start, tmp_path):
    with start("write") as program:
        program.stdout.readline()
        program.send_signal(signal.SIGINT)
        assert (program.wait(), program.stderr.read()) == (130, b"Interrupted.\n")
    assert list(tmp_path.iterdir()) == []


def test_one_ctrl_c_is_raised_once(start):
    assert start("doubly").communicate() == (b"cleaned up\n", b"Interrupted.\n")


def test_output_is_utf8_and_a_closed_pipe_is_quiet(start):
    with start("flood") as program:
        assert program.stdout.read(2) == "é".encode()
        program.stdout.close()
        assert (program.wait(), program.stderr.read()) == (141, b"")


def test_compiling_is_announced_once(start):
    said = start("twice").communicate()[1]
    assert said.count(b"Compiling") == 1
    assert b"NUMBA_CACHE_DIR" in said  # these two have no cache, so they would compile again


@pytest.mark.parametrize("words", [["--help"], ["suggest", "--help"]])
def test_help_imports_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "manyarms", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "cyclopts" in imported
    assert not imported & {"numba", "polars", "scipy"}


def test_json_has_no_nan(capsys):
    print_json({"a": np.array([1.0, np.nan]), "b": np.int64(2)})
    assert json.loads(capsys.readouterr().out) == {"a": [1.0, None], "b": 2}

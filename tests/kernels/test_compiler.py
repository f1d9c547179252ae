import os
import shutil
import subprocess
import sys
from pathlib import Path

import manyarms

CALLER = """
from manyarms.kernels.compiler import kernel
from manyarms.kernels.search.helper import helper

@kernel
def caller():
    return helper()
"""
HELPER = "from manyarms.kernels.compiler import inner\n\n@inner\ndef helper():\n    return {}\n"
SCRIPT = "from manyarms.kernels.caller import caller as c; print(c(), len(c.stats.cache_hits))"


def test_the_cache_is_used_until_any_kernel_changes(tmp_path):
    source, ignore = Path(manyarms.__file__).parent, shutil.ignore_patterns("__pycache__")
    kernels = shutil.copytree(source, tmp_path / "manyarms", ignore=ignore) / "kernels"
    (kernels / "caller.py").write_text(CALLER)

    def answer_and_hits(value):
        (kernels / "search" / "helper.py").write_text(HELPER.format(value))
        environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(command, env=environment, cwd=tmp_path, text=True).split()

    assert [answer_and_hits(value) for value in (1, 1, 22)] == [["1", "0"], ["1", "1"], ["22", "0"]]

import subprocess
import sys

import pytest

import manyarms as ma

HELP = "from manyarms.cli import run; run(['--help'])"


@pytest.mark.parametrize("script", ["import manyarms", HELP])
def test_nothing_heavy_loads_before_it_is_needed(script):
    check = f"{script}; import sys; assert not {{'numba', 'polars', 'scipy'}} & {{*sys.modules}}"
    subprocess.run([sys.executable, "-c", check], check=True, capture_output=True)


def test_every_public_name_loads_and_is_documented():
    assert [name for name in ma.__all__ if not getattr(ma, name).__doc__] == []

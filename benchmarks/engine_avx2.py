"""The engine's rounds with its code compiled for a processor without AVX-512."""

import os
import platform
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np

from benchmarks.baselines import unit_rows
from benchmarks.engine import awkward_rounds, first_rounds

TITLE = "The engine, compiled for AVX2"
METHOD = """As above, in a process whose Numba targets Haswell. NumPy keeps the best kernels that
its BLAS has for the machine."""
HASWELL = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2"}


def _lines():
    rng, lines = np.random.default_rng(0), []
    for power in (4, 5, 6):
        lines += first_rounds(f"K = 1e{power}", unit_rows(10**power, 32, rng), {"NumPy": 1})
    return [*lines, *awkward_rounds(rng)]


def measure(data):
    if platform.machine().lower() in ("x86_64", "amd64"):
        with patch.dict(os.environ, HASWELL), ProcessPoolExecutor(1, get_context("spawn")) as pool:
            yield from pool.submit(_lines).result()

"""No row scores above its bound, even under weights aimed at its own rounding errors."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from manyarms.kernels.search import products, scan
from manyarms.kernels.search.blocks import BLOCK, SUMS
from manyarms.kernels.search.coarse import SIZE_WORDS, SIZES_A_STEP, bound_block
from manyarms.kernels.search.packing import CENTRE, CODE_NORM, ERROR_NORM, MULTIPLIER, SCALE
from manyarms.kernels.search.weights import (
    BASE,
    COARSE_UNIT,
    SLACK,
    UNIT,
    WEIGHT_FACTS,
    round_weights,
)
from manyarms.spaces.catalogue import pack as packs
from tests.awkward_rows import KINDS, catalogue, scores

COUNT = 3 * BLOCK


@numba.njit
def _sums(pack, weights, rough, known):
    columns, sums = pack.frame.shape[1], np.zeros((65, SUMS), np.int32)
    steps, small_steps = np.zeros((1, columns), np.int16), np.zeros((1, columns), np.int8)
    round_weights(pack.frame, weights, 0, steps, small_steps, known)
    scan._bound_run(
        pack.codes, pack.coarse, pack.blocks, 0, COUNT // BLOCK, steps, small_steps, known, 0,
        rough, sums, np.zeros((1, 64)),
    )  # fmt: skip
    return sums[: COUNT // BLOCK, :BLOCK]


def bounds(pack, weights, rough, tamper):
    known = np.zeros((1, WEIGHT_FACTS))
    sums = _sums(pack, weights[None], rough, known)
    (known := known[0])[SLACK] *= tamper
    units = known[COARSE_UNIT if rough else UNIT] * sums + known[SLACK]
    return (known[BASE] + pack.blocks[MULTIPLIER][:, None] * units).ravel()


def fine_codes(pack, dim):
    pairs = pack.codes.view(np.int8).reshape(len(pack.codes), -1, BLOCK, 2)
    return pairs.transpose(0, 2, 1, 3).reshape(COUNT, -1)[:, :dim].astype(float)


def coarse_codes(pack, dim):
    """Each row's size, and its 4-bit codes."""
    lines = pack.coarse.view(np.uint8)
    both = lines[:, 4 * SIZE_WORDS :].reshape(len(lines), -1, BLOCK // 2, 4)
    codes = np.concatenate([both & 15, both >> 4], axis=2).transpose(0, 2, 1, 3)
    return lines[:, :BLOCK].reshape(-1, 1), codes.reshape(COUNT, -1)[:, :dim] - 8.0


@pytest.fixture(autouse=True)
def _coarse_at_any_size(monkeypatch):
    monkeypatch.setattr(packs, "_FEWEST_COARSE", 1)


def packed(numbers):
    return packs.packed(numbers, packs.ALL_ROWS, packs.column_frame(numbers))


def broken_bounds(numbers, tight_fact=None, cut=1.0, slack=1.0):
    """How many of the bounds are below the score, with a fact of each block or the slack cut."""
    pack, dim = packed(numbers), numbers.shape[1]
    if tight_fact is not None:
        pack.blocks[tight_fact] *= cut
    fine, (sizes, coarse) = fine_codes(pack, dim), coarse_codes(pack, dim)
    centre, scale = pack.frame[[CENTRE, SCALE], :dim]
    exact = (numbers - centre) / scale / pack.blocks[MULTIPLIER].repeat(BLOCK)[:, None]
    errors = fine * SIZES_A_STEP / sizes - coarse
    # The last of these rounds to weights along the errors, and leaves a part along the codes.
    along = errors / np.maximum(np.abs(errors).max(axis=1, keepdims=True), 1e-9)
    aims = np.sign(exact - fine), np.sign(errors), np.rint(127 * along) + coarse / 17
    # A weight so large that the others round to nothing.
    lost = np.hstack([np.full((COUNT, 1), 127), 0.49 * np.sign(coarse[:, 1:])])
    broken = 0
    worst = (sizes[:, 0] * np.linalg.norm(errors, axis=1)).argsort()[-20:]
    for aim in np.vstack([each[worst] for each in (*aims, lost)]):
        weights = aim / np.where(scale > 1e-140, scale, 1)
        exact_scores = scores(numbers, weights)
        broken += sum(
            (bounds(pack, weights, rough, slack) < exact_scores).sum() for rough in (False, True)
        )
    return broken


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dim", "dtype"), [(17, np.float64), (70, np.float32)])
def test_no_bound_is_below_its_score(kind, dim, dtype):
    assert broken_bounds(catalogue(kind, COUNT, dim, dtype, np.random.default_rng(dim))) == 0


@pytest.mark.parametrize(
    "kind", ["normal", "heavy tails", "constant columns", "huge", "tiny", "scales", "ties"]
)
def test_a_bound_that_is_too_tight_is_caught(kind):
    numbers = catalogue(kind, COUNT, 32, np.float64, np.random.default_rng(0))
    # A row with one wild entry has small errors beside those of its block's other rows.
    assert broken_bounds(numbers, ERROR_NORM, 0.3 if kind == "heavy tails" else 0.7) > 0
    assert broken_bounds(numbers, slack=0.4) > 0


def test_ignoring_the_rounding_of_weights_is_caught():
    assert broken_bounds(np.random.default_rng(0).standard_normal((COUNT, 128)), CODE_NORM, 0) > 0


@pytest.mark.parametrize("feature", [*products._BY_FEATURE, "portable"])
def test_every_set_of_instructions_gives_the_same_sums(feature, monkeypatch):
    context = numba.core.registry.cpu_target.target_context
    if feature != "portable" and feature not in context.codegen().magic_tuple()[2].split(","):
        pytest.skip("this processor lacks it")
    way = products._BY_FEATURE.get(feature, products._PORTABLE)
    monkeypatch.setattr(products, "_instructions", lambda _: way)

    @numba.njit
    def fill(coarse, weights, sums):
        for block in range(len(coarse)):
            bound_block(coarse, block, weights, 0, 5, sums, block)

    rng = np.random.default_rng(0)
    for dim in (16, 37, 1024):
        pack = packed(rng.standard_normal((COUNT, dim)))
        pack.coarse[0] = 0xFFFFFFFF  # the largest sums, which must not overflow
        sizes, codes = coarse_codes(pack, dim)
        for own in (127, -127, rng.integers(-127, 128, dim)):
            weights, sums = (
                np.zeros((1, dim + 8), np.int8),
                np.zeros((len(pack.coarse), SUMS), np.int32),
            )
            weights[0, :dim] = own
            fill(pack.coarse, weights, sums)
            expected = sizes[:, 0] * ((codes + 8) @ weights[0, :dim] + 5)
            assert np.array_equal(sums[:, :BLOCK].ravel(), expected)


SEARCH = """
import numpy as np, manyarms as ma
from manyarms.kernels.search.scan import best_row
rng = np.random.default_rng(0)
numbers, draws = rng.standard_normal((40_000, 24)), rng.standard_normal((50, 24))
space = ma.Catalogue(numbers)
right = [space.argmax(draw) for draw in draws] == (draws @ numbers.T).argmax(axis=1).tolist()
print(right, len(best_row.stats.cache_hits))
"""


def test_a_plain_processor_is_exact_and_loads_no_code_made_for_another(tmp_path):
    def run(**settings):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path), **settings}
        return subprocess.check_output([sys.executable, "-c", SEARCH], env=environment, text=True)

    assert run().split() == ["True", "0"]
    assert run(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="").split() == ["True", "0"]

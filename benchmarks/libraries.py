"""Sparse search, indexing, and a plate from a library on disk."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import polars as pl

import manyarms as ma
from benchmarks.harness import Line, duration, seconds, side_by_side, speed, with_peak_memory
from manyarms import library
from manyarms.features import molecules
from manyarms.processes import Processes
from manyarms.scores.weights import Weights

TITLE = "Fingerprints and libraries on disk"
METHOD = """
The molecules are those of enamine50k, and every larger library **repeats its rows**. SciPy
multiplies the same CSR matrix in float32, which is its quickest, and takes the argmax.
`index` is timed as a whole process, start-up included, beside a process that parses each SMILES,
makes both fingerprints as arrays, and stores nothing. No shard there has a molecule twice.

The plate is chosen by the default model on one thread, in a new process, with the library in the
page cache. The search beside it is one draw over the same library. The time to learn the results
is given apart: most of it checks each shard's checksum, which a process does once. Memory is the
peak of what the process has beyond mapped files. In the large libraries each molecule comes in
runs, so that they are quick to make.

The last rows are a **projection**, not a measurement: 1e9 times the cost of a molecule above. They
assume 100 cores like these, and a shared disk that keeps up. Reading and sorting are done by one
machine. A search is taken to find its shards in memory; from disk, it must read them all.
"""
SEARCHED, INDEXED, SMALL, LARGE = 1_000_000, 100_000, 1_000_000, 10_000_000
RESULTS, PLATE, CORES = 10_000, 1000, 100
_LOOP = """
import sys
from rdkit import Chem
from rdkit.Chem import rdFingerprintGenerator as make
kinds = make.GetMorganGenerator(radius=2, fpSize=2048), make.GetAtomPairGenerator(fpSize=2048)
for line in open(sys.argv[1]):
    molecule = Chem.MolFromSmiles(line.split()[0])
    [kind.GetCountFingerprintAsNumPy(molecule) for kind in kinds]
"""


def search_lines(smiles):
    rng = np.random.default_rng(1000)
    some = molecules.count_fingerprints(smiles[:10_000].to_list()).rows()
    matrix = some[rng.integers(some.shape[0], size=SEARCHED)]
    space = ma.Catalogue(matrix)
    for draws, target in ((1, 2), (96, 4)):
        weights = rng.standard_normal((draws, matrix.shape[1]))
        columns = np.ascontiguousarray(weights.T, np.float32).squeeze()
        ours, theirs = side_by_side(
            lambda weights=weights: lambda: space.top(Weights(weights)),
            lambda columns=columns: lambda: (matrix @ columns).argmax(axis=0),
            repeats=5 if draws == 1 else 2,
        )
        work = f"search {SEARCHED:,} fingerprints, {draws} draw{'s' * (draws > 1)}"
        yield speed(work, ours, "SciPy", theirs, target)


def write_smiles(smiles, rows, path):
    """Molecule `rows[i]`, under the id Mi."""
    frame = pl.DataFrame({"smiles": smiles.gather(rows)})
    frame = frame.with_columns(id="M" + pl.int_range(len(rows)).cast(pl.String))
    frame.write_csv(path, separator=" ", include_header=False)


def process_seconds(*arguments, cores=1):
    env = os.environ | {"MANYARMS_THREADS": str(cores)}
    command = [sys.executable, *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, env=env, check=True, capture_output=True))


def index_seconds(source, cores):
    out = source.with_suffix(f".{cores}.arms")
    return out, process_seconds("-m", "manyarms", "index", source, "--out", out, cores=cores)


def molecule_of(rows, count):
    """Runs of 16,384 rows cycle through 64 molecules, which `index` parses once a shard."""
    return (rows // 16_384 * 64 + rows % 64) % count


def unmapped_bytes():
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("RssAnon:")[1].split()[0])


def plate_costs(path, scores):
    """Seconds to learn, to choose and to search once, and the peak bytes beyond mapped files."""
    peak = [0]

    def watch():
        while True:
            peak[0] = max(peak[0], unmapped_bytes())
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    rng, space = np.random.default_rng(1000), ma.Catalogue(path)
    rows = rng.choice(len(space), RESULTS, replace=False)
    ids, rewards = [f"M{row}" for row in rows], scores[molecule_of(rows, len(scores))]
    bandit = ma.Bandit(space, once=True, minimize=True, seed=1000)
    learning = seconds(lambda: (bandit.observe_many(ids, rewards), bandit.predict(ids[:1])))
    draw = Weights(rng.standard_normal((1, molecules.WIDTH)))
    (search,) = side_by_side(lambda: lambda: space.top(draw), repeats=3)
    bandit.choose_many(2)  # loads the compiled code
    return learning, seconds(lambda: bandit.choose_many(PLATE)), search, peak[0]


def build(smiles, count, folder):
    """A large library, and the seconds of the stages that one machine does alone."""
    source, shared = folder / f"{count}.smi", [0.0]
    write_smiles(smiles, molecule_of(np.arange(count), len(smiles)), source)

    class Stage:
        def __init__(self, description, total):
            self.is_shared = description == "Indexing"

        def __enter__(self):
            self.start = time.perf_counter()
            return lambda steps: None

        def __exit__(self, *_):
            shared[0] += self.is_shared * (time.perf_counter() - self.start)

    out = source.with_suffix(".arms")
    with Processes(2) as pool:
        options = {"kinds": {"smiles": "molecule"}, "executor": pool, "progress": Stage}
        whole = seconds(lambda: library.index(source, out, **options))
    source.unlink()
    return out, whole - shared[0]


def measure(data):
    if data is None:
        return
    table = pl.read_csv(data / "enamine50k.csv")
    smiles, scores = table["smiles"], table["score"].to_numpy()
    yield from search_lines(smiles)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_smiles(smiles, np.arange(50), folder / "warm.smi")
        index_seconds(folder / "warm.smi", 1)
        write_smiles(smiles, np.arange(INDEXED) % len(smiles), source := folder / "real.smi")
        loop = process_seconds("-c", _LOOP, source)
        (_, one), (made, two) = index_seconds(source, 1), index_seconds(source, 2)
        yield speed(f"index {INDEXED:,} molecules, one core", one, "RDKit loop", loop, 1)
        yield speed(f"index {INDEXED:,} molecules, two cores", two, "RDKit loop", loop, 1.8)
        disk = sum(path.stat().st_size for path in made.iterdir()) / INDEXED

        costs = {}
        for count in (SMALL, LARGE):
            path, alone = build(smiles, count, folder)
            costs[count] = with_peak_memory(plate_costs, path, scores)[0]
    learning, plate, search, peak = costs[LARGE]
    work = f"a plate of {PLATE:,} from {LARGE:,} molecules, after {RESULTS:,} results"
    yield Line(work, duration(plate), "one search", duration(search), plate / search, 3, True)
    growth, small = LARGE / SMALL, costs[SMALL][1]
    yield Line(
        "the same", duration(plate), f"from {SMALL:,}", duration(small), plate / small, growth, True
    )
    yield Line("its memory", f"{peak / 1e9:.2f} GB", "allowed", "2 GB", peak / 2e9, 1, True)
    yield Line("learning those results first", duration(learning))
    shards, serial = one / INDEXED * 1e9 / CORES, alone / LARGE * 1e9
    yield Line(
        f"projection: index 1e9 molecules on {CORES} cores",
        f"{shards / 60:.0f} min, and {serial / 60:.0f} min to read and sort",
    )
    yield Line("projection: their disk", f"{disk:.0f} GB")
    yield Line("projection: one search of them", duration(search / LARGE * 1e9 / CORES))

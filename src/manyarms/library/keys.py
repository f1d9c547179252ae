"""Finding rows by a hash of their id or molecule, in sorted files."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.features import molecules
from manyarms.kernels.hashing import Hashes, hash_spans
from manyarms.library.folder import Folder, Seal, to_bytes, write
from manyarms.protocols import Ints, SparseRows
from manyarms.tables.table import as_text

ID, MOLECULE = "id", "molecule"
ROWS_A_FILE = 1 << 21
_RECORD = np.dtype([("hash", "<u8"), ("other", "<u8"), ("row", "<u4")])


def text_hashes(column: pl.Series) -> Hashes:
    texts = as_text(column).fill_null("")
    octets = np.frombuffer("".join(texts.str.join("")).encode(), np.uint8)
    return hash_spans(octets, np.append(0, texts.str.len_bytes().to_numpy().cumsum(dtype=np.int64)))


def molecule_hashes(fingerprints: SparseRows) -> Hashes:
    """Of each row's first molecule. All spellings share one, and so do stereoisomers."""
    rows = (
        fingerprints
        if fingerprints.shape[1] == molecules.WIDTH
        else fingerprints[:, : molecules.WIDTH]
    )
    parts = rows.indices.astype(np.int32, copy=False), rows.data.astype(np.float32, copy=False)
    bins, values = (hash_spans(part.view(np.uint32), rows.indptr) for part in parts)
    return bins ^ values


def _file_count(rows: int) -> int:
    return -(-rows // ROWS_A_FILE)


def _files_of(hashes: Hashes, count: int) -> Ints:
    return (hashes % np.uint64(count)).astype(np.int64)


def sorted_runs(
    parts: Iterable[tuple[Hashes, Hashes | int]], rows: int, scratch: Path
) -> Iterator[NDArray[Any]]:
    """Each row's hash, another value and its number, in runs that each fit in memory.

    A run has all the rows of each of its hashes, sorted by hash and then by row.
    """
    paths = [scratch / f"{at}.run" for at in range(_file_count(rows))]
    for path in paths:
        path.write_bytes(b"")
    first = 0
    for hashes, others in parts:
        records = np.empty(len(hashes), _RECORD)
        records["hash"], records["other"] = hashes, others
        records["row"], first = first + np.arange(len(hashes)), first + len(hashes)
        files = _files_of(hashes, len(paths))
        order = np.argsort(files.astype(np.uint16), kind="stable")
        groups = np.split(records[order], np.bincount(files, minlength=len(paths)).cumsum()[:-1])
        for path, group in zip(paths, groups, strict=True):
            with path.open("ab") as file:
                file.write(group.tobytes())
    for path in paths:
        records = np.fromfile(path, _RECORD)
        path.unlink()
        yield records[np.argsort(records["hash"], kind="stable")]


def write_keys(key: str, parts: Iterable[Hashes], rows: int, folder: Path) -> dict[str, Seal]:
    """The files by which `find` looks up these hashes, one for each row in order."""
    seals = {}
    for at, run in enumerate(sorted_runs(((part, 0) for part in parts), rows, folder)):
        name = f"{key}-{at}.keys"
        seals[name] = write(folder / name, to_bytes({"hash": run["hash"], "row": run["row"]}))
    return seals


def find(folder: Folder, key: str, rows: int, hashes: Hashes) -> tuple[Ints, Ints]:
    """Every match, as a position in `hashes` and a row, among so many rows."""
    files = _files_of(hashes, _file_count(rows))
    asked, found = [np.arange(0)], [np.arange(0)]
    for at in np.unique(files).tolist():
        known, own = folder.arrays(f"{key}-{at}.keys"), np.flatnonzero(files == at)
        low, high = (known["hash"].searchsorted(hashes[own], side) for side in ("left", "right"))
        counts = high - low
        asked.append(own.repeat(counts))
        found.append(
            known["row"][(high - counts.cumsum()).repeat(counts) + np.arange(counts.sum())]
        )
    return np.concatenate(asked), np.concatenate(found)

"""SMILES to count fingerprints, through RDKit."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from manyarms import limits
from manyarms.errors import UnsupportedError
from manyarms.processes import Processes
from manyarms.protocols import Ints, SparseBlock, SparseRows
from manyarms.threads import thread_count

Answer = TypeVar("Answer")
Texts = Sequence[str | None]

FINGERPRINTS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("GetMorganGenerator", {"radius": 2}),
    ("GetAtomPairGenerator", {}),
)
"""Each kind, as a function of RDKit's `rdFingerprintGenerator` and its arguments."""
BINS = 2048
WIDTH = BINS * len(FINGERPRINTS)
INSTALL = "pip install '.[chem]' in a clone of manyarms"
_ROOTS = np.sqrt(np.arange(256, dtype=np.float32))
_AT_ONCE = 1000
# Starting a process takes about as long as 2,000 molecules do.
_A_PROCESS = 4000


class Counts(NamedTuple):
    """The fingerprints of n molecules, in compressed rows."""

    starts: Ints
    """n + 1 positions in `bins` and `counts`."""
    bins: NDArray[np.uint16]
    """Below `WIDTH`, and rising within a row."""
    counts: NDArray[np.uint8]
    """They stop at 255."""
    bad: Ints
    """The rows that did not parse. They are empty, like those with no text."""

    def rows(self) -> SparseRows:
        """The features that models learn from: the square roots of the counts."""
        from scipy.sparse import csr_array

        kind = np.int32 if len(self.bins) < 2**31 else np.int64
        parts = _ROOTS[self.counts], self.bins.astype(kind), self.starts.astype(kind)
        return csr_array(parts, shape=(len(self.starts) - 1, WIDTH))


def blocks(column: str) -> tuple[SparseBlock, ...]:
    """The sparse columns that a column of molecules becomes."""
    return (SparseBlock(column, BINS),) * len(FINGERPRINTS)


def has_rdkit() -> bool:
    try:
        import rdkit  # noqa: F401
    except ImportError:
        return False
    return True


def parse(text: str) -> Any:
    """RDKit's molecule, or None if the text is not SMILES."""
    with _rdkit().silence():
        return _rdkit().parse(text)


def count_fingerprints(smiles: Texts) -> Counts:
    """The fingerprints of each text, made in this process."""
    return _joined([_count(part) for part in _parts(smiles)])


def fingerprints(smiles: Texts) -> Counts:
    """As `count_fingerprints`, on every core if there are many."""
    return _joined(_on_all_cores(_count, smiles))


def canonical(smiles: Texts) -> list[str | None]:
    """For each text, one that all its spellings share. None if it cannot be parsed."""
    if not has_rdkit():
        return [None] * len(smiles)
    return [key for part in _on_all_cores(_canonical, smiles) for key in part]


def spellings(keys: Iterable[str | None]) -> dict[str, str]:
    """The canonical SMILES that may stand for these: each itself, and without its stereo groups.

    Many programs drop those, so the short form serves wherever only one molecule has it.
    """
    whole = {key: key for key in keys if key}
    short = {key: key.partition(" |")[0] for key in whole}
    counts = Counter(short.values())
    return {it: key for key, it in short.items() if counts[it] == 1} | whole


class _RDKit:
    def __init__(self) -> None:
        from rdkit import Chem, rdBase
        from rdkit.Chem import rdFingerprintGenerator

        self.silence, self._read = rdBase.BlockLogs, Chem.MolFromSmiles
        self._sanitize = Chem.SanitizeMol
        # Stereo groups tell a racemate from one enantiomer. Other extensions are only labels.
        how = Chem.SmilesWriteParams(), Chem.CXSmilesFields.CX_ENHANCEDSTEREO
        self.write: Callable[[Any], str] = lambda molecule: Chem.MolToCXSmiles(molecule, *how)
        self._full, self._bare = Chem.SmilesParserParams(), Chem.SmilesParserParams()
        self._full.parseName = self._bare.parseName = False  # or `CC O` would be ethane, named O
        self._bare.sanitize = self._bare.removeHs = False
        self.generators = [
            getattr(rdFingerprintGenerator, name)(fpSize=BINS, **options)
            for name, options in FINGERPRINTS
        ]

    def parse(self, text: str, *, stereo: bool = True) -> Any:
        """Without `stereo`, which no fingerprint uses, it takes a quarter less time."""
        # RDKit skips other characters at either end, and stops at a line's end.
        if not (text.isascii() and text.isprintable() and len(text) <= limits.SMILES_LENGTH):
            return None
        if stereo or "[H" in text:  # only the full parse takes hydrogens out of the graph
            return self._read(text, self._full)
        molecule = self._read(text, self._bare)
        return None if molecule is None or self._sanitize(molecule, catchErrors=True) else molecule


@cache
def _rdkit() -> _RDKit:
    if not has_rdkit():
        raise UnsupportedError(f"molecules need RDKit: {INSTALL}")
    return _RDKit()


def _parts(smiles: Texts) -> list[Texts]:
    return [smiles[start : start + _AT_ONCE] for start in range(0, len(smiles) or 1, _AT_ONCE)]


def _on_all_cores(work: Callable[[Texts], Answer], smiles: Texts) -> list[Answer]:
    count = min(thread_count(), len(smiles) // _A_PROCESS)
    if count < 2:
        return [*map(work, _parts(smiles))]
    with Processes(count) as processes:
        return [*processes.map(work, _parts(smiles))]


def _count(smiles: Texts) -> Counts:
    kit, bad = _rdkit(), []
    packed: list[bytes] = []
    with kit.silence():
        for row, text in enumerate(smiles):
            molecule = kit.parse(text.strip(), stereo=False) if text else None
            if molecule is None:
                packed += [b""] * len(kit.generators)
                bad += [row] if text else []
                continue
            # RDKit's pickle is a header of 16 bytes, then each bin and its count as 32-bit numbers.
            # Reading that is ten times as quick as asking for a dict.
            packed += [it.GetCountFingerprint(molecule).ToBinary()[16:] for it in kit.generators]
    bins, counts = np.frombuffer(b"".join(packed), "<i4").reshape(-1, 2).T
    sizes = np.fromiter(map(len, packed), np.int64, len(packed)) // 8
    offsets = np.tile(np.arange(0, WIDTH, BINS, dtype=np.uint16), len(smiles)).repeat(sizes)
    return Counts(
        np.append(0, sizes.cumsum())[:: len(FINGERPRINTS)],
        bins.astype(np.uint16) + offsets,
        np.minimum(counts, 255).astype(np.uint8),
        np.array(bad, np.int64),
    )


def _joined(parts: Sequence[Counts]) -> Counts:
    return Counts(
        np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum(),
        np.concatenate([part.bins for part in parts]),
        np.concatenate([part.counts for part in parts]),
        np.concatenate([part.bad + at * _AT_ONCE for at, part in enumerate(parts)]),
    )


def _canonical(smiles: Texts) -> list[str | None]:
    kit = _rdkit()
    with kit.silence():
        molecules = (kit.parse(text.strip()) if text else None for text in smiles)
        return [None if molecule is None else kit.write(molecule) for molecule in molecules]

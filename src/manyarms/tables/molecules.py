"""Columns of SMILES: telling them from names without RDKit, and reading them with it."""

import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

from manyarms import limits
from manyarms.errors import InputError, UnsupportedError
from manyarms.features import molecules
from manyarms.protocols import SparseRows
from manyarms.tables.columns import is_category
from manyarms.tables.numbers import MISSING
from manyarms.tables.selection import some_values
from manyarms.tables.table import Table, as_text, first, folded

_BRACKET = re.compile(
    r"\[\d*(?:[A-Z][a-z]?|[a-z]{1,2}|\*)(@@?([A-Z]{2}\d+)?)?(H\d?)?[+-]*\d?(:\d+)?\]"
)
_ATOM = r"Cl|Br|[BCNOPSFIbcnops*]"
_GRAMMAR = re.compile(rf"(?:{_ATOM})(?:{_ATOM}|->|[-=#$:/\\.()<%\d])*(?<=[\w*)])")
# What names such as CO, N2 and B12 lack: a branch, a bond, a ring, a chain or a charge.
_TELLING = re.compile(r"[(=#]|(\d)\D\d*\D.*\1|CC[CNO]|[NO]CC|ClC|CCl|CBr|.\[|\].|[-+]\d?\]")
SMILES_TITLE = re.compile(
    r"((canonical|isomeric|rdkit|std)_?)?(cx)?smiles|smi|structure|mol(ecule)?", re.IGNORECASE
)
"""A header that says that a column holds molecules, and not which role they have."""


def is_smiles(text: str) -> bool:
    """Whether it is written as SMILES is. Only RDKit can say if it is a molecule."""
    bare = _BRACKET.sub("*", text.partition(" |")[0])
    if len(text) > limits.SMILES_LENGTH or not _GRAMMAR.fullmatch(bare):
        return False
    rings = Counter(re.findall(r"%\d\d|\d", bare))
    return (
        bare.count("(") == bare.count(")")
        and all(count % 2 == 0 for count in rings.values())
        and bool(rings or not re.search("[bcnops]", bare))
    )


def is_surely_smiles(text: str) -> bool:
    """Whether it is SMILES, and could hardly be a name."""
    return is_smiles(text) and bool(_TELLING.search(text))


def are_smiles(texts: Sequence[str], name: str = "") -> bool:
    """Whether these distinct texts, under that header, are molecules but for some slips."""
    texts = [text.strip() for text in texts if text.strip().lower() not in MISSING]
    likely = [text for text in texts if is_smiles(text)]
    if not likely:
        return False
    sure = sum(map(is_surely_smiles, likely))
    if "smiles" in folded(name):
        return 4 * len(likely) >= len(texts) if sure else len(likely) == len(texts)
    slips = len(texts) - len(likely)
    return 5 * slips <= 2 * len(texts) and slips <= sure and 3 * sure >= len(likely)


def holds_smiles(column: pl.Series) -> bool:
    return is_category(column.dtype) and are_smiles(some_values(column), column.name)


def smiles_cells(column: pl.Series) -> pl.Series:
    """A column as text, with null where a word such as `none` says that there is no molecule."""
    cells = as_text(column).str.strip_chars()
    return cells.set(cells.str.to_lowercase().is_in(MISSING).fill_null(False), None)


def read_fingerprints(table: Table, name: str) -> SparseRows:
    """Each row's fingerprints. Each distinct text is parsed once."""
    if not molecules.has_rdkit():
        raise UnsupportedError(
            f"column {name!r} of {table.name} holds molecules, which need RDKit: "
            f"{molecules.INSTALL}"
        )
    remedy = "Index it with `manyarms index`."
    limits.check_limit(f"molecules in {table.name}", len(table), limits.MOLECULES, remedy)
    cells = smiles_cells(table.cells[name]).fill_null("")
    distinct = cells.unique(maintain_order=True)
    counts = molecules.fingerprints(distinct.to_list())
    if len(counts.bad):
        text = distinct[int(counts.bad[0])]
        rows = cells.is_in(distinct[counts.bad].implode()).sum()
        raise not_a_molecule(table.place(first(cells == text), name), text, int(rows) - 1)
    if len(distinct) == len(cells):
        return counts.rows()
    return counts.rows()[cells.cast(pl.Enum(distinct)).to_physical().to_numpy()]


def not_a_molecule(place: str, text: str, others: int = 0) -> InputError:
    """The error for a cell that does not parse, of which there are `others` too."""
    fault = "is not a molecule in SMILES"
    if len(text) > limits.SMILES_LENGTH:
        fault = f"is past the limit of {limits.SMILES_LENGTH:,} characters"
    more = f" The same goes for {others:,} more." if others else ""
    return InputError(
        f"{place}: {text[:120]!r} {fault}.{more} Correct it, or delete the row. If the column "
        "holds names, give it the kind 'category'."
    )

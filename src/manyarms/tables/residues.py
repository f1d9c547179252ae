"""Variants of a protein, in any of the ways that people write them, to a matrix of letters."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms import limits
from manyarms.errors import InputError
from manyarms.features.proteins import AMINO_ACIDS, GAP, RESIDUES, STOP
from manyarms.tables.table import Table, as_text, first

_CODES = "ALA CYS ASP GLU PHE GLY HIS ILE LYS LEU MET ASN PRO GLN ARG SER THR VAL TRP TYR"
_THREE = dict(zip(_CODES.split(), AMINO_ACIDS, strict=True))
LETTERS = _THREE | {"TER": STOP, "STOP": STOP, "DEL": GAP, "GAP": GAP} | {a: a for a in RESIDUES}
"""The letter that each spelling of a residue stands for, in capitals."""
_RESIDUE = "|".join(map(re.escape, LETTERS))
_MUTATION = rf"({'|'.join(_THREE)}|[{AMINO_ACIDS}*])(\d{{1,6}})({_RESIDUE}|=)"
_BETWEEN = r"(?:P\.|[\s:,;/+_|&()\[\]'-])"
MUTATIONS = rf"^{_BETWEEN}*(?:{_MUTATION}{_BETWEEN}*)+$"
PARENT = r"^_?(WT|WILD[\s_-]?TYPE|PARENT|NONE|(P\.)?=|-|\[\]|)$"
WHOLE = 15
"""A string of this many residues is taken for a protein, and not for some of its sites."""
_TITLED = [code.title() for code in (*_THREE, "TER")]
_REMEDY = "Correct it, or delete the row. If the column holds names, give it the kind 'category'."


class Residues(NamedTuple):
    """What each row has at some positions."""

    positions: tuple[int, ...]
    """Rising. They count from 1 where the text does not give them."""
    letters: NDArray[np.uint8]
    """positions × rows, in ASCII."""
    parent: Mapping[int, str] = {}
    """As far as the text gives it."""

    def varied(self) -> NDArray[np.bool_]:
        """For each position, whether the rows differ there."""
        return np.asarray((self.letters != self.letters[:, :1]).any(axis=1))


class UnevenError(InputError):
    """Sequences that differ in length."""


def capitals(column: pl.Series) -> pl.Series:
    return as_text(column).fill_null("").str.strip_chars().str.to_uppercase()


def sequence_letters(column: pl.Series) -> pl.Series:
    """Sequences in capitals, one letter a residue.

    Small letters among capitals stay, and so are refused: they may stand for D-amino acids.
    """
    cells = as_text(column).fill_null("").str.replace_all(r"\s", "")
    cell, titled = pl.first(), rf"^(({'|'.join(_TITLED)})-?)+$"
    short = cell.str.replace_all("-", "").str.replace_many(_TITLED, [*AMINO_ACIDS, STOP])
    plain = pl.when(cell.str.contains("[A-Z]")).then(cell).otherwise(cell.str.to_uppercase())
    if not cells.str.contains("[a-z]").any():
        return cells
    spelled = pl.when(cell.str.contains(titled)).then(short).otherwise(plain)
    return cells.to_frame().select(spelled.alias(column.name)).to_series()


def read_sequences(table: Table, name: str) -> Residues:
    """Whole sequences, or strings of the varied sites."""
    cells = sequence_letters(table.cells[name])
    foreign = cells.str.extract(f"([^{re.escape(RESIDUES)}])")
    if foreign.count():
        row = first(foreign.is_not_null())
        raise InputError(
            f"{table.place(row, name)}: {foreign[row]!r} in {cells[row][:60]!r} is not an amino "
            f"acid. {_REMEDY}"
        )
    # The stop that ends a translation is no site, and some programs leave it off.
    ended = cells.str.strip_suffix(STOP)
    if ended.str.len_bytes().n_unique() == 1 and len(ended[0]) >= WHOLE:
        cells = ended
    lengths = cells.str.len_bytes()
    length = int(lengths.mode().max())  # type: ignore[arg-type]
    if (lengths != length).any():
        row, usual = first(lengths != length), table.line(first(lengths == length))
        raise UnevenError(
            f"{table.place(row, name)}: {cells[row][:60]!r} has {lengths[row]:,} residues, but row "
            f"{usual} has {length:,}. Write each sequence in full, and align them to one length "
            "with - for a gap; or give the column the kind 'category'."
        )
    letters = np.frombuffer(cells.str.join().item().encode(), np.uint8).reshape(len(cells), length)
    return Residues(tuple(range(1, length + 1)), np.ascontiguousarray(letters.T))


def read_mutations(table: Table, name: str) -> Residues:
    """Mutations such as V39A:D40G, at every position that any of them names."""
    cells = capitals(table.cells[name])
    unread = ~cells.str.contains(MUTATIONS) & ~cells.str.contains(PARENT)
    if unread.any():
        row = first(unread)
        raise InputError(
            f"{table.place(row, name)}: {table.cells[name][row]!r:.80} is neither WT nor mutations "
            f"such as V39A:D40G. {_REMEDY}"
        )
    found = cells.str.extract_all(_MUTATION)
    rows = np.repeat(np.arange(len(cells)), found.list.len().to_numpy())
    each = found.filter(found.list.len() > 0).explode().cast(pl.String)
    old, at, new = each.str.extract_groups(_MUTATION).struct.unnest()
    codes = {spelling: ord(letter) for spelling, letter in LETTERS.items()} | {"=": 0}
    was, now = (it.replace_strict(codes, return_dtype=pl.UInt8).to_numpy() for it in (old, new))
    now = np.where(now == 0, was, now)
    positions, sites = np.unique(at.cast(pl.Int64).to_numpy(), return_inverse=True)
    limits.check_limit(f"mutated sites in {table.name}", len(positions), limits.COLUMNS)
    limits.check_limit(f"rows × sites in {table.name}", len(cells) * len(positions), limits.CELLS)
    votes = np.bincount(128 * sites + was, minlength=128 * len(positions))
    parent = votes.reshape(-1, 128).argmax(axis=1).astype(np.uint8)
    for odd in np.flatnonzero(was != parent[sites])[:1].tolist():
        other = int(np.argmax((sites == sites[odd]) & (was == parent[sites])))
        raise InputError(
            f"{table.place(rows[odd], name)}: {each[odd]} and {each[other]}, in row "
            f"{table.line(rows[other])}, disagree on the parent's residue. Write every mutation "
            "from one parent."
        )
    letters = np.repeat(parent[:, None], len(cells), axis=1)
    letters[sites, rows] = now
    for odd in np.flatnonzero(letters[sites, rows] != now)[:1].tolist():
        raise InputError(f"{table.place(rows[odd], name)} mutates {at[odd]} twice. Keep one.")
    numbers = tuple(positions.tolist())
    return Residues(numbers, letters, dict(zip(numbers, map(chr, parent), strict=True)))


def by_position(names: Sequence[str]) -> tuple[list[str], list[int]]:
    """Columns of sites in order, and the position that each one's name gives, or else 1, 2, 3."""
    found = {int(digits[-1]): name for name in names if (digits := re.findall(r"\d{1,6}", name))}
    if len(found) < len(names):
        found = dict(enumerate(names, 1))
    return [found[at] for at in sorted(found)], sorted(found)


def read_sites(table: Table, names: Sequence[str], positions: Sequence[int]) -> Residues:
    """One column for each site. An empty cell is a gap, unless a name like V39 gives the parent."""
    stated = [re.fullmatch(rf"([{AMINO_ACIDS}])\d+", name) for name in names]
    parent = {at: match[1] for at, match in zip(positions, stated, strict=True) if match}
    if len(parent) < len(names) or len({*parent.values()}) == 1:  # P1 and P2 are only positions
        parent = {}
    letters = np.empty((len(names), len(table)), np.uint8)
    for site, (name, at) in enumerate(zip(names, positions, strict=True)):
        codes = {
            spelling: ord(it) for spelling, it in (LETTERS | {"": parent.get(at, GAP)}).items()
        }
        cells = capitals(table.cells[name])
        read = cells.replace_strict(codes, default=None, return_dtype=pl.UInt8)
        if read.has_nulls():
            row = first(read.is_null())
            cell = table.cells[name][row]
            raise InputError(f"{table.place(row, name)}: {cell!r} is not an amino acid. {_REMEDY}")
        letters[site] = read.to_numpy()
    return Residues(tuple(positions), letters, parent)

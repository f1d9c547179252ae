"""Telling a protein's variants from names, grades and codes that use the same letters."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest

import polars as pl

from manyarms.features.proteins import AMINO_ACIDS, GAP, RESIDUES, UNKNOWN
from manyarms.tables.residues import LETTERS, MUTATIONS, PARENT, WHOLE, sequence_letters
from manyarms.tables.table import folded

_SEQUENCE = re.compile(r"(^|_|aa|protein)seq(uence)?s?($|_)|peptide|cdr|(^|_)aas?($|_)|residues")
_VARIANT = re.compile(r"variant|muta|^muts?$|genotype|combo|substitution|hgvs")
_SITE = re.compile(r"(.*_)?(pos(ition)?|site|aa|res(idue)?|[a-z])?_?\d+")
_NUCLEOTIDES = set("ACGTUN")
# A random capital is an amino acid with a chance of 20/26, so this many rarely all are.
_TELLING_LETTERS = 64
_TELLING_VALUES = 8
_MOST = 0.9
_PEPTIDE = 8  # residues


def are_mutations(texts: Sequence[str], name: str, *, expected: bool = False) -> bool:
    """Whether these distinct texts are mutations. Less proof is needed if they are `expected`."""
    if not expected and not any(re.search(r"[A-Za-z]\d+[A-Za-z*=-]", text) for text in texts):
        return False
    texts = [text.strip().upper() for text in texts]
    changed = [text for text in texts if not re.match(PARENT, text)]
    found = pl.Series(changed, dtype=pl.String).str.extract(MUTATIONS, 0).drop_nulls().to_list()
    if not found:
        return expected and any(texts) and not changed
    is_meant = (
        expected or is_named(name) or any(re.match("_?W", it) for it in {*texts} - {*changed})
    )
    if is_meant or any(re.search(r"\d[A-Z][:,;/+][A-Z]\d", text) for text in found):
        return 2 * len(found) > len(changed)
    # Postcodes and part numbers look like single mutations, but have no one parent.
    sites = Counter((text[0], re.sub(r"\D", "", text)) for text in found)
    has_one_parent = len({number for _, number in sites}) >= _MOST * len(sites)
    is_varied = len({text[-1] for text in found}) >= 5
    return len(found) >= max(_TELLING_VALUES, _MOST * len(changed)) and has_one_parent and is_varied


def are_sequences(texts: Sequence[str], name: str, *, expected: bool = False) -> bool:
    """Whether these distinct texts are strings of amino acids, whatever their lengths."""
    if not texts or 2 * sum(text[:3].replace("-", "A").isalpha() for text in texts) < len(texts):
        return False
    strings = sequence_letters(pl.Series(texts, dtype=pl.String)).to_list()
    found = [it for it in strings if len(it) > 1 and set(it) <= set(RESIDUES)]
    letters = "".join(found)
    if 2 * len(found) <= len(strings) or 10 * letters.count(UNKNOWN) > len(letters):
        return False
    if expected:
        return True
    kinds, length = set(letters) & set(AMINO_ACIDS), len(letters) / len(found)
    if kinds <= _NUCLEOTIDES:
        return False
    usual = Counter(map(len, found)).most_common(1)[0][1] / len(found)  # the share of one length
    places = [it for it in zip_longest(*found, fillvalue="") if {*it} != {GAP}]
    # The letters that all share, as in `ligand-a` and `ligand-c`, count once.
    count = sum(len("".join(it)) if len({*it}) > 1 else 1 for it in places)
    # Variants have residues in common at each site. A few words, such as TEST and DARK, do not.
    are_alike = usual > 0.5 and (
        2 * count >= _TELLING_LETTERS or all(len({*it}) < len(it) for it in places)
    )
    if _SEQUENCE.search(folded(name)):
        return are_alike or length >= _PEPTIDE
    is_plain = all(text.isupper() and " " not in text for text in texts)  # unlike a phrase
    if length >= WHOLE and len(kinds) >= 12 and (is_plain or is_named(name)):
        return True
    # A word with a B or an O among short ones shows that they are words, unless it is rare.
    if 50 * (len(strings) - len(found)) > len(strings) and not is_named(name):
        return False
    if _VARIANT.search(folded(name)) and are_alike and len(found) >= 4 and is_plain:
        return True
    enough = _TELLING_LETTERS * (1 if usual >= _MOST else 3)
    return len(found) >= _MOST * len(strings) and count >= enough and len(kinds) >= 5


def site_columns(values: Mapping[str, Sequence[str]], *, expected: bool = False) -> list[str]:
    """Of columns with these distinct texts, those that each hold the residue at one site."""
    seen, sure = {}, []
    for name, texts in values.items():
        letters = {LETTERS.get(text.strip().upper(), text) for text in texts if text.strip()}
        foreign, acids = letters - set(RESIDUES), letters & set(AMINO_ACIDS)
        is_spelt = len(acids) >= 4 and all(len(text) == 3 for text in texts)
        # An alphabet has B, J and O, and grades and sizes have few letters.
        if (not foreign and (len(acids) >= 10 or is_spelt)) or (len(foreign), len(acids)) == (
            1,
            20,
        ):
            sure.append(name)
        if acids and not foreign:
            seen[name] = acids
    families: dict[str, list[str]] = {}
    for name in dict.fromkeys([*seen, *sure]):
        if _SITE.fullmatch(folded(name)):
            families.setdefault(family(name), []).append(name)
    for names in families.values():
        acids = {letter for name in names for letter in seen.get(name, ())}
        is_telling = len(names) > 1 and len(acids) >= 5 and not acids <= _NUCLEOTIDES
        if expected or is_telling or any(name in sure for name in names):
            sure += names
    return [name for name in values if name in {*sure}]


def family(name: str) -> str:
    """What the names of one protein's sites share: `pos` for pos39, and nothing for V39."""
    return re.sub(r"(^[a-z])?_?\d+$", "", folded(name))


def is_named(name: str) -> bool:
    """Whether a column is called something like `sequence` or `variant`."""
    name = folded(name)
    return bool(_SEQUENCE.search(name) or _VARIANT.search(name) or "protein" in name)

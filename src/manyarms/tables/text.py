"""The bytes of a text file, in any encoding and with any line ends, as UTF-8."""

import codecs
import io
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from manyarms.errors import InputError
from manyarms.tables.layout import SPACES

_TOP_BYTES = 2_000_000
_BLOCK_BYTES = 1 << 17  # it stays in the processor's cache from one look to the next
_SIGNS = f"{SPACES}\"'."
_GUESS = "read as Windows-1252. If names look wrong, give --encoding."
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# Windows-1252 decodes nearly any bytes. But Western text has no four such characters in a row, no
# cell that is just two or three different ones, and none of these signs, common elsewhere.
_GARBLED = re.compile(
    r"[^\x00-\x7f\xa0–—…]{4}|[\u0192\u201a¤¦¨¯¸ˆ˜]"
    r"|(?<![^\n\t,;|])([^\x00-\x7f\xa0±])(?!\1)[^\x00-\x7f\xa0]{1,2}(?![^\r\n\t,;|])"
)
_MARKUP = re.compile(r'\s*(<(!doctype|html|table|\?xml)\b|(\[\s*)?\{\s*")', re.IGNORECASE)


@dataclass(frozen=True)
class Text:
    """UTF-8 that stays in its file if it can: a copy takes a quarter as long as parsing it."""

    source: Path | bytes
    line_count: int
    signs: frozenset[str]
    """Which kinds of space, quotes and points occur below the first line."""

    def __len__(self) -> int:
        return self.source.stat().st_size if isinstance(self.source, Path) else len(self.source)

    def open(self) -> BinaryIO:
        """It may start with a byte-order mark, and have a carriage return before any line feed."""
        return opened(self.source)

    def lines(self) -> Iterator[str]:
        """Each ends in a line feed alone."""
        with self.open() as file:
            for at, line in enumerate(file):
                yield line.decode("utf-8" if at else "utf-8-sig").rstrip("\r\n") + "\n"

    def whole(self, size: int = -1) -> bytes:
        """All of it, or about `size` bytes, in lines that end in a line feed alone."""
        with self.open() as file:
            data = (file.read(size) + file.readline()).removeprefix(codecs.BOM_UTF8)
        data = data.replace(b"\r", b"")
        return data if data.endswith(b"\n") else data + b"\n"

    @cached_property
    def top(self) -> str:
        return self.whole(_TOP_BYTES).decode()


def read_text(source: Path | bytes, name: str, encoding: str | None) -> tuple[Text, list[str]]:
    """The text, and a note if its encoding is a guess."""
    text, notes = None if encoding else _surveyed(source), []
    if text is None:
        with opened(source) as file:
            data, guessed = _rewritten(file.read(), name, encoding)
        text, notes = _surveyed(data), [f"{name}: {_GUESS}"] * guessed
    if text is None or _MARKUP.match(text.top):
        raise _not_text(name)
    return text, notes


def opened(source: Path | bytes) -> BinaryIO:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source)


def _surveyed(source: Path | bytes) -> Text | None:
    """Look through it once. None if it is not UTF-8 in the form that `_rewritten` gives."""
    count, signs = 1, set[str]()
    with opened(source) as file:
        if (first := file.readline()) and _plain(first) is None:
            return None
        while block := file.read(_BLOCK_BYTES) + file.readline():
            if (text := _plain(block)) is None:
                return None
            signs.update(sign for sign in _SIGNS if sign not in signs and sign in text)
            count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
    return Text(source, count, frozenset(signs))


def _plain(lines: bytes) -> str | None:
    if b"\0" in lines or lines.endswith(b"\x1a"):
        return None
    if b"\r" in lines:
        octets = np.frombuffer(lines + b" ", np.uint8)
        returns, quotes = (np.flatnonzero(octets == ord(sign)) for sign in '\r"')
        # A parser would keep a carriage return that is between quotes.
        if (octets[returns + 1] != ord("\n")).any() or (quotes.searchsorted(returns) % 2).any():
            return None
    with suppress(UnicodeDecodeError):
        if unicodedata.is_normalized("NFC", text := lines.decode()):
            return text
    return None


def _rewritten(data: bytes, name: str, encoding: str | None) -> tuple[bytes, bool]:
    """As UTF-8 with line feeds, and whether the encoding is a guess."""
    if not encoding and b"\0" in data[:100_000].rstrip(b"\0") and not data.startswith(_WIDE_MARKS):
        raise _not_text(name)
    text, guessed = _decode_by_name(data, name, encoding)
    # macOS may store an accent apart from its letter.
    text = unicodedata.normalize("NFC", text).rstrip("\0\x1a")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.encode(), guessed


def _decode_by_name(data: bytes, name: str, encoding: str | None) -> tuple[str, bool]:
    """Decode strictly: by the byte-order mark, as `encoding`, or else as UTF-8 or Windows-1252."""
    from bs4.dammit import EncodingDetector

    data, marked = EncodingDetector.strip_byte_order_mark(data)
    remedy = "Save it as CSV (UTF-8), or name its encoding, as in --encoding shift_jis."
    stated = marked or encoding
    if not stated:
        with suppress(UnicodeDecodeError):
            return data.decode(), False
    try:
        text = data.decode(stated or "cp1252")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    except (LookupError, ValueError):
        raise InputError(f"{encoding!r} is not an encoding. Try utf-8, cp1252 or gbk.") from None
    else:
        garbled = None if stated else _GARBLED.search(text)
        if garbled is None:
            return text, not stated
        line = text.count("\n", 0, garbled.start()) + 1
    raise InputError(f"{name}, row {line} is not {stated or 'UTF-8 or Western'} text. {remedy}")


def _not_text(name: str) -> InputError:
    return InputError(f"{name} is not a table in text. Save it as CSV (UTF-8), xlsx or Parquet.")

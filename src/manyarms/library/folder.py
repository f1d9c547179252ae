"""A library's folder: its manifest, and the files that the manifest lists.

docs/reference/spaces.md#a-librarys-format gives the format.
"""

import hashlib
import json
import math
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms.errors import InputError
from manyarms.kernels.hashing import hash_spans

FORMAT = 1
MANIFEST, HEADER = "manifest.json", "header.zip"
SUFFIX = ".arms"
_KIND = "manyarms library"
_ALIGNMENT = 64
# Each mapping holds a file open, and a process may open only so many.
_MOST_MAPPED = min(os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 1024, 1 << 14) // 3

Arrays = Mapping[str, NDArray[Any]]
Seal = list[int]
"""A file's size and checksum."""


def is_library(source: Any) -> bool:
    """Whether it is a path that is meant as a library, even a missing or a damaged one."""
    if not isinstance(source, str | os.PathLike):
        return False
    return os.fspath(source).endswith(SUFFIX) or os.path.isfile(Path(source, MANIFEST))  # noqa: PTH113


def unfinished(path: Path) -> Path:
    """Where a library is built."""
    return path.with_name(f"{path.name}.unfinished")


def seal_of(data: Any) -> Seal:
    octets = np.frombuffer(data, np.uint8)
    whole = len(octets) // 8
    parts = octets[: 8 * whole].view("<u8"), octets[8 * whole :]
    head, tail = (int(hash_spans(part, np.array([0, len(part)]))[0]) for part in parts)
    return [len(octets), head ^ tail]


def write(path: Path, data: Any) -> Seal:
    """Write a file whole or not at all, though not durably: its seal shows if it was lost."""
    draft = path.with_name(f"{secrets.token_hex(8)}.draft")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return seal_of(data)


def to_bytes(arrays: Arrays) -> bytes:
    """A line of JSON with each array's type, shape and offset, and then the arrays, aligned."""
    places, parts, offset = {}, [], 0
    for name, array in arrays.items():
        places[name] = array.dtype.str, array.shape, offset
        parts += [np.ascontiguousarray(array).tobytes(), bytes(-array.nbytes % _ALIGNMENT)]
        offset += array.nbytes + len(parts[-1])
    line = json.dumps(places).encode()
    return b"".join([line, b" " * (~len(line) % _ALIGNMENT), b"\n", *parts])


def _from_bytes(data: NDArray[np.uint8]) -> Arrays:
    line = data[:4096].tobytes().partition(b"\n")[0]
    return {
        name: np.frombuffer(data, kind, math.prod(shape), len(line) + 1 + offset).reshape(shape)
        for name, (kind, shape, offset) in json.loads(line).items()
    }


def digest_of(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def manifest_bytes(content: dict[str, Any], origin: dict[str, Any]) -> bytes:
    """The digest covers `content`. `origin` has the files' names, and notes on reading them."""
    head = {"kind": _KIND, "format": FORMAT, "digest": digest_of(content)}
    return json.dumps(head | {"origin": origin, "content": content}).encode()


def read_manifest(path: Path) -> dict[str, Any]:
    """That of a finished library, in any format."""
    try:
        manifest: dict[str, Any] = json.loads((path / MANIFEST).read_bytes())
        if manifest["kind"] == _KIND:
            return manifest
    except (FileNotFoundError, NotADirectoryError):
        if unfinished(path).is_dir():
            raise InputError(f"{path} is unfinished. Run `manyarms index` again.") from None
        if not path.exists():
            raise InputError(f"there is no library at {path}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError):
        pass
    raise InputError(f"{path} is not a library, or is damaged. Make one with `manyarms index`.")


class Folder:
    """Checked access to a library's files. Each is compared with its seal when first read."""

    def __init__(self, path: Path, files: Mapping[str, Seal]) -> None:
        self.path, self.files = path, files
        self._sound: dict[str, tuple[int, int]] = {}
        self._mapped: dict[str, tuple[tuple[int, int], Arrays]] = {}

    def damaged(self, fault: str) -> InputError:
        return InputError(
            f"{self.path} is damaged or has changed: {fault}. Copy it again, or make it again "
            "with `manyarms index --force`."
        )

    def stamp(self, name: str) -> tuple[int, int]:
        """What tells that a file has not been written since. Its size is checked."""
        try:
            status = (self.path / name).stat()
        except OSError:
            raise self.damaged(f"{name} is missing") from None
        if status.st_size != self.files[name][0]:
            raise self.damaged(f"{name} has another size")
        return status.st_ino, status.st_ctime_ns

    def read(self, name: str, *, check: bool = True) -> NDArray[np.uint8]:
        """A file's bytes, mapped."""
        stamp = self.stamp(name)
        try:
            data = np.asarray(np.memmap(self.path / name, np.uint8, "r"))
        except OSError as error:
            raise InputError(f"cannot read {self.path / name}: {error.strerror}") from None
        if check and self._sound.get(name) != stamp:
            if seal_of(data) != self.files[name]:
                raise self.damaged(f"{name} has another checksum")
            self._sound[name] = stamp
        return data

    def checked(self, name: str) -> Path:
        """The path of a file that is as it was written."""
        if self._sound.get(name) != self.stamp(name):
            self.read(name)
        return self.path / name

    def arrays(self, name: str, *, check: bool = True) -> Arrays:
        """The arrays in a file, mapped."""
        stamp, kept = self.stamp(name), self._mapped.get(name)
        if kept is not None and kept[0] == stamp and (not check or self._sound.get(name) == stamp):
            return kept[1]
        try:
            arrays = _from_bytes(self.read(name, check=check))
        except InputError:
            raise
        except (ValueError, TypeError):
            raise self.damaged(f"{name} cannot be read") from None
        if kept is not None or len(self._mapped) < _MOST_MAPPED:
            self._mapped[name] = stamp, arrays
        return arrays

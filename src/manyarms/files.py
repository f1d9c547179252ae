"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from manyarms.errors import InputError


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot become a file, so that no long work is done for nothing."""
    target = Path(path)
    if not target.resolve().parent.is_dir():
        raise InputError(f"cannot write {target}: the folder {target.parent} does not exist")
    if not os.access(target.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {target}: the folder {target.parent} is read-only")
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {target}: it is not an ordinary file; give a file's name")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an unused path, and move what is written there to `path` if all goes well.

    After an error or Ctrl-C, `path` is as it was and nothing else is left.
    """
    check_writable(path)
    target = Path(path).resolve()
    # The suffix is kept, since some writers choose their format by it.
    draft = target.with_name(f".draft-{secrets.token_hex(6)}{target.suffix}")
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    # The new name is durable only once its folder is. Windows and some mounts cannot sync one,
    # and the file is in place by now, so that is no reason to fail.
    with suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

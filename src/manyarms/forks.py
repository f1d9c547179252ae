"""Polars in a forked process, where it would wait for ever on threads that were not copied."""

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

Answer = TypeVar("Answer")

_has_copied_polars = False
_helper: Any = None


def outside_fork(work: Callable[..., Answer], *arguments: Any) -> Answer:
    """`work(*arguments)`, in another process if this one was forked after Polars was loaded."""
    global _helper
    if not _has_copied_polars:
        return work(*arguments)
    from manyarms.processes import Helper  # too slow for every import of the package

    _helper = _helper or Helper()
    answer: Answer = _helper.call(work, arguments)
    return answer


def _note_fork() -> None:
    global _has_copied_polars, _helper
    _has_copied_polars, _helper = "polars" in sys.modules, None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)

"""What commands say: data on stdout; notes and progress on stderr."""

import gc
import json
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

# Work that ends sooner than this shows no bar.
QUIET_SECONDS = 1.0
_ONCE = "Compiling for this machine. Later runs reuse the result."
_EACH_TIME = (
    "Compiling. To keep the result for later runs, set NUMBA_CACHE_DIR to a writable folder."
)


def note(*lines: object) -> None:
    """Tell the user something, on stderr."""
    for line in lines:
        print(line, file=sys.stderr, flush=True)


def print_json(result: Mapping[str, Any]) -> None:
    """Print one JSON object. NumPy values become plain ones; NaN and infinity become null."""
    print(json.dumps(_plain(result), ensure_ascii=False, allow_nan=False, default=str))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def progress_bar(description: str, total: float | None) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps=1)`. A bar appears on a terminal once the work proves long."""
    start, done = time.monotonic(), 0.0
    bar: Any = None

    def advance(steps: float = 1) -> None:
        nonlocal bar, done
        done += steps
        if bar is None and time.monotonic() - start > QUIET_SECONDS and sys.stderr.isatty():
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.add_task(escape(description), total=total, completed=int(done))
            shown.enter_context(bar)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as shown:
        yield advance


@cache
def announce_compilation() -> None:
    """From now on, say so once if a kernel is compiled rather than loaded from the cache.

    Garbage is not collected while it is, which would take an eighth of the time.
    """
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        said, depth = False, 0

        def on_start(self, started: Any) -> None:
            self.depth += 1
            gc.disable()
            if not self.said:
                self.said = True
                note(_ONCE if started.data["dispatcher"].stats.cache_path else _EACH_TIME)

        def on_end(self, _: object) -> None:
            self.depth -= 1
            if not self.depth:
                gc.freeze()
                gc.enable()

    event.register("numba:compile", Announcer())

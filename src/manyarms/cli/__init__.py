"""The command line: parse, call, print."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from functools import reduce
from types import MethodType

from manyarms.addresses import without_passwords
from manyarms.errors import ManyarmsError

BAD_INPUT = 2
INTERRUPTED = 130
BROKEN_PIPE = 141
# Imports make many objects and little garbage, so Python's usual 700 wastes a tenth of a short run.
_YOUNG_OBJECTS = 100_000


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Bad input is a message, never a traceback."""
    from cyclopts import CycloptsError

    from manyarms.cli.app import app
    from manyarms.cli.console import announce_compilation, note

    try:
        command, given, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        if not isinstance(command, MethodType):  # help is the app's method, and must stay quick
            announce_compilation()
        status = command(*given.args, **given.kwargs)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except CycloptsError as error:
        message = f"{error}\nAdd --help to see the options."
    except ManyarmsError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        message = "there is not enough memory for this input"
    else:
        return status if isinstance(status, int) else 0
    # An address in the wrong place is repeated as an unknown word or a missing file.
    words = sys.argv[1:] if arguments is None else arguments
    note(f"error: {reduce(without_passwords, words, message)}")
    return BAD_INPUT


def main() -> None:
    """The `manyarms` program."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    gc.set_threshold(_YOUNG_OBJECTS)
    sys.unraisablehook = _on_unraisable
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _on_interrupt)
    try:
        status = run()
        gc.freeze()  # or the exit spends a third of a second collecting Numba's objects
        sys.exit(status)
    except KeyboardInterrupt:
        _leave_interrupted()
    except BrokenPipeError:
        os._exit(BROKEN_PIPE)  # an ordinary exit would flush the closed pipe again


def _on_interrupt(*_: object) -> None:
    """Polars raises for a Ctrl-C before Python does, and raising twice would cut the clean-up."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if not isinstance(sys.exception(), KeyboardInterrupt):
        raise KeyboardInterrupt


def _on_unraisable(event: "sys.UnraisableHookArgs") -> None:
    """Ctrl-C that lands in one of the compiler's callbacks would otherwise be ignored."""
    if issubclass(event.exc_type, KeyboardInterrupt):
        _leave_interrupted()
    sys.__unraisablehook__(event)


def _leave_interrupted() -> None:
    print("Interrupted.", file=sys.stderr, flush=True)
    os._exit(INTERRUPTED)  # an ordinary exit would wait for worker threads

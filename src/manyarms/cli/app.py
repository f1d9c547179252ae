"""The list of commands. Each loads only when it is run."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from cyclopts import App, CoercionError, Parameter, Token, convert

from manyarms import __version__


def _unrounded(hint: Any, tokens: Sequence[Token]) -> Any:
    """Convert as Cyclopts does, but refuse a fraction that it would round to a whole number."""
    value = convert(hint, tokens)
    for token, each in zip(tokens, value if isinstance(value, tuple) else [value], strict=False):
        if type(each) is int and {*".eE"} & {*token.value} and Decimal(token.value) != each:
            raise CoercionError(msg=f"{token.value} is not a whole number.")
    return value


app = App(
    default_parameter=Parameter(converter=_unrounded),
    name="manyarms",
    version=__version__,
    help="Thompson sampling for millions of actions, with regret that can be certified.",
)

_COMMANDS = {
    "suggest": "Print the next rows of a table to test.",
    "backtest": "Replay the search on a table whose every reward is known.",
    "index": "Turn tables of any size into a library on disk.",
    "simulate": "Measure and certify regret on a generated problem.",
    "sweep": "Simulate over sizes, horizons and policies; stop and resume at will.",
    "reproduce": "Recompute the two papers' figures and counterexamples.",
    "campaign": "Run an experiment whose every decision and reward is kept on disk.",
    "serve": "Serve a campaign over HTTP.",
    "evaluate": "Estimate a policy's value from a log.",
}
for _order, (_name, _summary) in enumerate(_COMMANDS.items()):
    _target = f"manyarms.cli.{_name}:{'app' if _name == 'campaign' else _name}"
    app.command(_target, name=_name, help=_summary, sort_key=_order)

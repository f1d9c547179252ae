"""A rule from text, as the command line gives it."""

from collections.abc import Callable

from manyarms.errors import InputError
from manyarms.rules.auto import Auto
from manyarms.rules.greedy import Greedy
from manyarms.rules.rule import Rule
from manyarms.rules.thompson import Thompson
from manyarms.rules.upper_bound import UpperBound
from manyarms.rules.weighing import InformationDirected, Satisficing, TopTwo

RULE_HELP = (
    "auto, thompson, thompson:SCALE, thompson:auto, greedy, ucb, ucb:WIDTH, ids, "
    "satisficing:TOLERANCE or top-two"
)

# Each rule, and the numbers of settings that it may be given.
_RULES: dict[str, tuple[Callable[..., Rule], tuple[int, ...]]] = {
    "auto": (Auto, (0,)),
    "thompson": (Thompson, (0, 1)),
    "greedy": (Greedy, (0,)),
    "upperbound": (UpperBound, (0, 1)),
    "informationdirected": (InformationDirected, (0,)),
    "satisficing": (Satisficing, (1,)),
    "toptwo": (TopTwo, (0,)),
}
_SHORT = {"ts": "thompson", "ucb": "upperbound", "ids": "informationdirected"}


def _name(text: str) -> str:
    name = "".join(filter(str.isalnum, text.partition(":")[0].lower()))
    return _SHORT.get(name, name)


def names_a_rule(text: str) -> bool:
    """Whether the text starts with a rule's name, whatever its setting."""
    return _name(text) in _RULES


def parse_rule(text: str) -> Rule:
    """The rule for NAME or NAME:SETTING, such as "ids" or "satisficing:0.1"."""
    kind, counts = _RULES.get(_name(text), (Rule, ()))
    if len(settings := text.split(":")[1:]) not in counts:
        raise InputError(f"the rule must be {RULE_HELP}, not {text!r:.60}")
    return kind(*map(_number_or_word, settings))


def _number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.strip().lower()

"""Which rule plays, and whether it is the one that the papers' results are about."""

from manyarms.errors import InputError
from manyarms.protocols import Model
from manyarms.protocols.overrides import is_plain
from manyarms.rules.auto import Auto, default_rule
from manyarms.rules.rule import Rule
from manyarms.rules.thompson import Thompson


def check_rule(rule: object) -> Rule:
    """Refuse an argument that is not a rule."""
    if not isinstance(rule, Rule):
        raise InputError(
            f"rule must be a rule, such as manyarms.rules.Thompson(), not {rule!r:.60}"
        )
    return rule


def rule_for(model: Model, rule: object) -> Rule:
    """The argument `rule`, or for None the model's default."""
    return default_rule(model) if rule is None else check_rule(rule)


def is_thompson(rule: Rule, model: Model) -> bool:
    """Whether each choice is the best action under one honest draw, with nothing overridden."""
    if isinstance(rule, Thompson):
        return is_plain(rule, Thompson) and rule.scale == 1
    return is_plain(rule, Auto) and not model.learns_prior

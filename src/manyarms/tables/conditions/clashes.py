"""Goals that repeat or contradict each other, and limits that cannot all hold."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from manyarms.errors import InputError
from manyarms.protocols import Floats
from manyarms.tables.conditions.parsing import Node
from manyarms.tables.table import listing

Form = dict[Node | None, float]
"""A sum: the multiple of each column or other expression in it, and under None a constant."""
_ROUNDING = 1e-12


def _form(node: Node) -> Form:
    if node.kind == "literal" and type(node.detail) in (int, float):
        return {None: float(node.detail)}
    if node.kind != "arithmetic":
        return {node: 1.0}
    total = _form(node.parts[0])
    for at, (sign, part) in enumerate(zip(node.detail, map(_form, node.parts[1:]), strict=True), 1):
        if sign in "+-":
            total = _sum(total, part, 1 if sign == "+" else -1)
        elif sign == "*" and [None] in ([*total], [*part]):
            factor, rest = (total, part) if [*total] == [None] else (part, total)
            total = _sum({}, rest, factor[None])
        elif sign == "/" and [*part] == [None] and part[None]:
            total = _sum({}, total, 1 / part[None])
        else:
            total = {Node("arithmetic", node.parts[: at + 1], node.detail[:at]): 1.0}
    return total


def _sum(one: Form, other: Form, times: float) -> Form:
    return {term: one.get(term, 0.0) + times * other.get(term, 0.0) for term in one | other}


def _matrix(forms: Sequence[Form]) -> tuple[Floats, Floats]:
    """The forms' multiples of each term, scaled to a length of 1, and their constants likewise."""
    terms = [*dict.fromkeys(term for form in forms for term in form if term is not None)]
    table = np.array([[form.get(term, 0.0) for term in (*terms, None)] for form in forms])
    table = np.nan_to_num(table, posinf=1e100, neginf=-1e100)
    lengths = np.linalg.norm(table[:, :-1], axis=1, keepdims=True)
    table /= np.where(lengths > 0, lengths, 1)
    return table[:, :-1], table[:, -1]


def check_goals(goals: Sequence[tuple[str, str, Node]]) -> None:
    """Refuse goals, given by text, kind and tree, of which two are about one quantity."""
    slopes = _matrix([_form(tree) for _, _, tree in goals])[0] if goals else np.empty((0, 0))
    for (text, _, _), slope in zip(goals, slopes, strict=True):
        if not slope.any():
            raise InputError(f"the goal {text!r} is the same whatever its columns hold")
    for one, other in combinations(range(len(goals)), 2):
        (text, kind, _), (other_text, other_kind, _) = goals[one], goals[other]
        cosine = slopes[one] @ slopes[other]
        if np.allclose(slopes[one], np.sign(cosine) * slopes[other], _ROUNDING, 0):
            agree = "target" not in (kind, other_kind) and (cosine > 0) == (kind == other_kind)
            verb = "repeats" if agree or text == other_text else "contradicts"
            raise InputError(f"the goal {other_text!r} {verb} {text!r}; keep one of them")


def check_limits(limits: Sequence[tuple[str, Node]]) -> None:
    """Refuse conditions, given by text and tree, if their comparisons of sums cannot all hold."""
    texts, forms, strict = [], [], []
    for text, tree in limits:
        if tree.kind == "compare" and (sign := tree.detail[0]) != "<>":
            excess = _sum(_form(tree.parts[0]), _form(tree.parts[1]), -1)
            for side in {"<": [1], ">": [-1], "=": [1, -1]}[sign[0]]:
                texts.append(text)
                forms.append(_sum({}, excess, side))
                strict.append("=" not in sign)
    if not forms:
        return
    slopes, constants = _matrix(forms)
    # Only terms that are held from both sides can make a clash.
    if not ((slopes > 0).any(axis=0) & (slopes < 0).any(axis=0)).any():
        return
    from scipy.optimize import linprog  # slow to import

    # They clash if some weighted sum of them says that a positive number is at most 0 (Farkas).
    gains = constants + 1e-6 * np.array(strict) * np.where(constants, np.abs(constants), 1)
    cancelling = np.vstack([slopes.T, np.ones(len(forms))])
    weights = linprog(-gains, A_eq=cancelling, b_eq=np.eye(len(cancelling))[-1]).x
    if weights is None:
        return
    used, rounding = weights > _ROUNDING, _ROUNDING * weights @ np.abs(constants)
    if weights @ constants > rounding or (weights @ constants >= -rounding and used @ strict):
        named = listing(dict.fromkeys(repr(texts[at]) for at in np.flatnonzero(used)))
        raise InputError(f"these contradict each other, so nothing can meet them: {named}")

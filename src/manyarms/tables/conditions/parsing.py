"""Text to a small tree. What the language lacks is refused here, before anything runs."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from sqlglot import Dialect, Token, TokenType, exp
from sqlglot.errors import ParseError, TokenError

from manyarms.errors import InputError, LimitError
from manyarms.limits import check_limit
from manyarms.tables.conditions.functions import CASTS, FUNCTIONS
from manyarms.tables.conditions.patterns import check_size, like_as_regex

CHARACTERS = 1_000_000
BRACKETS = 25
DEPTH = 100
EXAMPLE = "Write a SQL condition such as \"temp <= 80 AND ligand <> 'XPhos'\""

WORDS = {"AND", "OR", "NOT", "IN", "BETWEEN", "IS", "NULL", "TRUE", "FALSE", "LIKE", "ILIKE"}
WORDS |= {"REGEXP", "RLIKE", "CASE", "WHEN", "THEN", "ELSE", "AS"}
_SIGNS = {"(", ")", ",", "+", "-", "*", "/", "%", "=", "==", "<>", "!=", "<", "<=", ">", ">="}
_SIGNS |= {"<=>", "::", "~*"}
_RESPELT = {"~": TokenType.RLIKE, "!": TokenType.NOT}
_NESTING = {TokenType.L_PAREN: 1, TokenType.CASE: 1, TokenType.R_PAREN: -1, TokenType.END: -1}
_HINTS = {"^": "power(x, y)", "&": "AND", "&&": "AND", "|": "OR", "||": "OR"}
_COMPARISONS = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_ARITHMETIC = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%"}
_ARITHMETIC |= {exp.IntDiv: "//"}


class Node(NamedTuple):
    """An operation on the values of `parts`.

    `detail` is a column's name, a literal's value, a function's name, a pattern, a type, or the
    signs between the parts.
    """

    kind: str
    parts: tuple["Node", ...] = ()
    detail: Any = None

    def walk(self) -> Iterator["Node"]:
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.parts)


@lru_cache(maxsize=16)
def parse(text: str) -> Node:
    """A condition, or any other expression, such as `2*yield - cost`."""
    check_limit("characters in a condition", len(text), CHARACTERS, "Give a mask or a list.")
    try:
        trees = Dialect().parser().parse_into(exp.Condition, _tokens(text), text)
        tree = _node(trees[0] if trees else None, DEPTH)
    except TokenError:
        raise InputError(f"a quote or a comment is left open. {EXAMPLE}") from None
    except ParseError as error:
        near = error.errors[0].get("highlight") if error.errors else None
        raise InputError(f"it cannot be read near {near or text!r:.60}. {EXAMPLE}") from None
    except RecursionError:
        raise _too_deep() from None
    check_size(node.detail for node in tree.walk() if node.kind == "matches")
    return tree


def conjuncts(node: Node) -> list[Node]:
    """The smallest conditions that, joined by AND, mean the same."""
    if node.kind == "and":
        return [conjunct for part in node.parts for conjunct in conjuncts(part)]
    if node.kind == "compare":
        links = zip(pairwise(node.parts), node.detail, strict=True)
        return [Node("compare", pair, (sign,)) for pair, sign in links]
    return [node]


def _too_deep() -> LimitError:
    return LimitError(f"it nests more than {BRACKETS} brackets or {DEPTH} operations; flatten it")


def _lacking(what: str, remedy: str = EXAMPLE) -> InputError:
    return InputError(f"{what:.60} is not allowed. {remedy}")


def _tokens(text: str) -> list[Token]:
    """The language's own tokens. Any other word is a name.

    So a column may be called `order`, and the parser never enters the rest of SQL's grammar, where
    it backtracks.
    """
    # SQLite's names take all three kinds of quote. The 0 keeps a first word from being a command.
    given = Dialect.get_or_raise("sqlite").tokenize(f"0 {text.strip().rstrip(';')}")
    kept: list[Token] = []
    nesting = cases = 0
    for before, token, after in zip(given, given[1:], [*given[2:], given[0]], strict=False):
        token.comments, token.start, token.end = [], token.start - 2, token.end - 2
        word = token.text.upper()
        if token.token_type in (TokenType.STRING, TokenType.NUMBER, TokenType.IDENTIFIER):
            pass
        elif word == "." and after.token_type == TokenType.NUMBER and after.start == token.end + 3:
            after.text = f"0.{after.text}"  # as in .5
            continue
        elif word in _RESPELT:
            token.token_type = _RESPELT[word]
        elif token.token_type == before.token_type == TokenType.SLASH:
            kept[-1].token_type = TokenType.DIV
            continue
        elif word not in WORDS and word not in _SIGNS and not (word == "END" and cases):
            _settle_word(before, token, after)
        cases += (token.token_type == TokenType.CASE) - (token.token_type == TokenType.END)
        nesting += _NESTING.get(token.token_type, 0)
        if nesting > BRACKETS:
            raise _too_deep()
        kept.append(token)
    return kept


def _settle_word(before: Token, token: Token, after: Token) -> None:
    """Make a token a function's name or a column's, unless its place makes it a keyword."""
    word, quoted = token.text.upper(), after.token_type == TokenType.STRING
    if word == "SELECT" or token.token_type == TokenType.HEX_STRING:
        raise _lacking("a subquery" if word == "SELECT" else "a hexadecimal number")
    if word.isascii() and not re.match(r"\w", word):
        hint = f"Write {_HINTS[word]}" if word in _HINTS else 'Such names go in "double quotes"'
        raise _lacking(f"the sign {word}", hint)
    if before.token_type in (TokenType.ALIAS, TokenType.DCOLON):
        if token.token_type.name not in CASTS:
            raise _lacking(f"the type {token.text}", "Cast to INTEGER, DOUBLE, TEXT or DATE")
    elif (
        (word in ("DATE", "TIMESTAMP", "ESCAPE") and quoted)
        or (word == "DISTINCT" and after.token_type == TokenType.FROM)
        or (word == "FROM" and before.token_type == TokenType.DISTINCT)
    ):
        pass
    elif after.token_type != TokenType.L_PAREN:
        token.token_type = TokenType.IDENTIFIER
    elif word.lower() in FUNCTIONS or word == "REGEXP_LIKE":
        # sqlglot gives the functions that it knows a grammar each, and leaves others as written.
        token.token_type, token.text = TokenType.VAR, f"_{word.lower()}"
    elif word not in ("CAST", "TRY_CAST"):
        hint = 'A name with a unit goes in "double quotes", or without its unit'
        raise _lacking(f"the function {token.text}", f"{hint}. Functions: {', '.join(FUNCTIONS)}")


def _node(tree: Any, room: int) -> Node:
    """sqlglot's tree as ours, with `room` for so many more levels."""
    if not room:
        raise _too_deep()

    def made(kind: str, *parts: Any, detail: Any = None) -> Node:
        return Node(kind, tuple(_node(part, room - 1) for part in parts), detail)

    if tree is None:
        raise InputError(f"something is missing. {EXAMPLE}")
    kind, first, more = type(tree), tree.this, tree.args
    if more.get("negate"):
        tree.set("negate", None)
        return made("not", tree)
    match tree:
        case exp.Paren():
            return _node(first, room - 1)
        case exp.Column() if not tree.table:
            return Node("column", detail=tree.name)
        case exp.Literal():
            return Node("literal", detail=first if tree.is_string else _number(first))
        case exp.Neg() if isinstance(first, exp.Literal) and not first.is_string:
            return Node("literal", detail=-_number(first.this))
        case exp.Boolean() | exp.Null():
            return Node("literal", detail=first)
        case exp.Neg():
            return made("arithmetic", exp.Literal.number(0), first, detail=("-",))
        case exp.Not():
            return made("not", first)
        case exp.And() | exp.Or():
            return made(tree.key, *_chain(tree, {kind: ""})[0])
        case _ if kind in _COMPARISONS:
            parts, signs = _chain(tree, _COMPARISONS)
            return made("compare", *parts, detail=signs)
        case _ if kind in _ARITHMETIC:
            parts, signs = _chain(tree, _ARITHMETIC, left_only=True)
            return made("arithmetic", *parts, detail=signs)
        case exp.Between():
            return made("compare", more["low"], first, more["high"], detail=("<=", "<="))
        case exp.In() if tree.expressions:
            return made("in", first, *tree.expressions)
        case exp.Is() | exp.NullSafeEQ():
            return made("same", first, tree.expression)
        case exp.NullSafeNEQ():
            return Node("not", (made("same", first, tree.expression),))
        case exp.Escape() if isinstance(first, exp.Like | exp.ILike):
            first.set("escape", tree.expression)
            return _node(first, room - 1)
        case exp.Like() | exp.ILike():
            escape = _text(more["escape"]) if "escape" in more else ""
            pattern = like_as_regex(_text(tree.expression), escape)
            return made("matches", first, detail=f"(?i){pattern}" if kind is exp.ILike else pattern)
        case exp.RegexpLike() | exp.RegexpILike():
            flags = "(?i)" if kind is exp.RegexpILike else ""
            return made("matches", first, detail=flags + _text(tree.expression))
        case exp.Anonymous() if first == "_regexp_like" and len(tree.expressions) in (2, 3):
            subject, pattern, *options = tree.expressions
            flags = "".join(f"(?{_text(option)})" for option in options)
            return made("matches", subject, detail=flags + _text(pattern))
        case exp.Anonymous() if isinstance(first, str) and first[1:] in FUNCTIONS:
            if len(tree.expressions) not in FUNCTIONS[first[1:]].counts:
                hint = ". Write ln(x), log10(x) or log(x, base)" * (first == "_log")
                raise InputError(f"{first[1:]} is given the wrong number of arguments{hint}")
            return made("call", *tree.expressions, detail=first[1:])
        case exp.Cast() if tree.to.this.name in CASTS:
            cast = made("cast", first, detail=(tree.to.this.name, kind is not exp.TryCast))
            if tree.to.this.name != "DECIMAL" or not tree.to.expressions:
                return cast
            decimals = (_node(size.this, room - 1) for size in tree.to.expressions[1:2])
            return Node("call", (cast, *decimals), "round")
        case exp.Case():
            pairs = [part for branch in more["ifs"] for part in (branch.this, branch.args["true"])]
            pairs.append(more.get("default") or exp.Null())
            return made("case", *pairs) if first is None else made("switch", first, *pairs)
    raise _lacking(repr(tree.sql()))


def _chain(tree: Any, signs: dict[Any, str], left_only: bool = False) -> tuple[list[Any], Any]:
    """The operands of a run of operators without brackets, and the signs between them."""
    parts, between, waiting = [], [], [(tree, True)]
    while waiting:
        item, opened = waiting.pop()
        if isinstance(item, str):
            between.append(item)
        elif opened and type(item) in signs:
            sign = signs[type(item)]
            waiting += [(item.expression, not left_only), (sign, False), (item.this, True)]
        else:
            parts.append(item)
    return parts, tuple(between)


def _number(text: str) -> int | float:
    try:
        return int(text) if text.isdecimal() and len(text) < 40 else float(text)
    except ValueError:
        raise InputError(f"{text!r:.60} is not a number") from None


def _text(tree: Any) -> str:
    if not (isinstance(tree, exp.Literal) and tree.is_string):
        raise InputError("a pattern must be text in 'single quotes'")
    return tree.name

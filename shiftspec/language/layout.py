"""Where statements end, and how one is written on a single line."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from lark import Token

END = "_END"
OPERATORS = frozenset({",", "|", "->", "~", "=", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "^"})
WORD_OPERATORS = frozenset({"and", "or", "not", "in", "if", "then", "else"})
STATEMENTS = frozenset({"variable", "group", "let", "model", "source", "target", "assume", "claim"})
_BEFORE_OPERAND = (
    OPERATORS
    | WORD_OPERATORS
    | {"(", "[", "{", ":", "where", "by", "formula", "threshold", "claim", "when", "support"}
)


def _starts_statement(tokens: Sequence[Token]) -> bool:
    """A keyword then a name cannot continue an expression, so an open bracket stops swallowing here."""
    return (
        len(tokens) == 2
        and tokens[0] in STATEMENTS
        and tokens[1].isidentifier()
        and tokens[1] not in WORD_OPERATORS | {"where", "by", "using", "within", "for", "because"}
    )


def with_statement_ends(tokens: Sequence[Token]) -> list[Token]:
    """Drop the newlines that continue a statement, and end the last one in each block."""
    kept: list[Token] = []
    brackets = 0
    for place, token in enumerate(tokens):
        previous = kept[-1] if kept else ""
        if token == "\n":
            ahead = tokens[place + 1 : place + 3]
            continues = brackets or previous in OPERATORS or previous in WORD_OPERATORS
            if continues and not _starts_statement(ahead):
                continue
            brackets = 0
        elif token in ("(", "[") or (token == "{" and previous in (":", "in")):
            brackets += 1
        elif token in (")", "]", "}") and brackets:
            brackets -= 1
        elif token == "}":
            kept.append(_end(token.start_pos))
        elif token == "because" and (token.line or 0) > 1:
            while kept and kept[-1] == "\n":
                kept.pop()
        kept.append(token)
    return [*kept, _end(tokens[-1].end_pos if tokens else 0)]


def _end(position: int | None) -> Token:
    return Token(END, "", position, 0, 0, 0, 0, position)


def one_line(tokens: Iterable[Token]) -> str:
    """Standard spacing, so that a statement's name does not depend on how it was typed."""
    words = [str(word) for word in _with_semicolons(tokens)]
    pieces = words[:1]
    in_levels = False
    for place, (left, right) in enumerate(pairwise(words)):
        before = words[place - 1] if place else "("
        in_levels = before in (":", "in") if left == "{" else in_levels and left != "}"
        tight = (
            left in ("(", "[", ".", "^")
            or right in (")", "]", ",", ".", ":", ";", "^")
            or (left, right) == ("{", "}")
            or (in_levels and (left == "{" or right == "}"))
            or (right in ("(", "[") and left.isidentifier() and left not in _BEFORE_OPERAND)
            or (left == "-" and before in _BEFORE_OPERAND)
        )
        pieces.append(right if tight else f" {right}")
    return "".join(pieces)


def _with_semicolons(tokens: Iterable[Token]) -> Iterator[str]:
    previous, ended = "{", False
    for token in tokens:
        if token.type == END:
            ended = True
            continue
        if ended and previous != "{" and token != "}":
            yield ";"
        previous, ended = token, False
        yield token

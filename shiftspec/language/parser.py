"""Text to a syntax tree, recovering at each statement so that one run finds every error."""

import os
import re
from bisect import bisect_left
from functools import cache
from typing import Any, TypeAlias

from attrs import frozen
from lark import Lark, Token, Tree
from lark.parsers.lalr_analysis import Shift

from shiftspec.language.diagnostics import Diagnostic, Source, Span, choices, fault, listing, suggestion
from shiftspec.language.layout import END, one_line, with_statement_ends
from shiftspec_grammar import GRAMMAR

LONGEST_SPEC = 1_000_000
MOST_ERRORS = 50
DEEPEST_NESTING = 100


class Node(Tree[Any]):
    children: list[Any]  # the grammar says which are tokens, which trees and which absent

    def lines(self, kind: str) -> list["Node"]:
        return [node for node in self.find_data(kind) if isinstance(node, Node)]


_Checkpoint: TypeAlias = tuple[list[Any], list[tuple[Any, int]]]

_PLAIN_WORDS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "STRING": "text in double quotes",
    "COMPARE": "a comparison",
    END: "the end of the line",
}
_PRESETS = {
    "covariate": "`assume invariant P(outcome | inputs)`: the same inputs mean the same risk",
    "label|prior|prevalence|target": "`assume invariant P(inputs | outcome)`: each class looks the same",
    "concept|conditional": "what stays the same instead, such as `assume invariant P(inputs)`",
}
_SLIPS = {
    "==": "=",
    "=>": ">=",
    "=<": "<=",
    "**": "^",
    "<>": "!=",
    "&": "and",
    "||": "or",
    "'": '"',
    "\u201c": '"',
    "\u201d": '"',
    "\u2265": ">=",
    "\u2264": "<=",
    "\u2260": "!=",
    "//": "#",
}


@frozen(eq=False)
class Syntax:
    source: Source
    statements: tuple[Node, ...]
    tokens: tuple[Token, ...]
    errors: tuple[Diagnostic, ...]
    unread_words: frozenset[str]  # from broken statements: not to be reported again as unknown

    def span(self, node: Node | Token) -> Span:
        place = node if isinstance(node, Token) else node.meta
        return Span(self.source, place.start_pos or 0, place.end_pos or 0)

    def tidy(self, start: int, end: int) -> str:
        first, last = (bisect_left(self.tokens, at, key=lambda t: t.start_pos or 0) for at in (start, end))
        return one_line(self.tokens[first:last])


@cache
def _lark() -> Lark:
    # Cached beside the grammar, as bytecode is: a pickle in a shared temporary folder is not safe to load.
    return Lark(
        GRAMMAR.read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        propagate_positions=True,
        tree_class=Node,
        start=["start", "stray"],
        cache=str(GRAMMAR.with_suffix(".cache")) if os.access(GRAMMAR.parent, os.W_OK) else False,
    )


class _Parser:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.tokens = with_statement_ends(list(_lark().lex(source.text)))
        self.state = _lark().parse_interactive("", "start").parser_state
        self.table = self.state.parse_conf.states
        self.errors: list[Diagnostic] = []
        self.unread: set[str] = set()

    def after(self, stack: list[Any], kind: str) -> list[Any] | None:
        """The parser's states once it has taken this kind of token, if it can."""
        stack = list(stack)
        while kind in self.table[stack[-1]]:
            action, argument = self.table[stack[-1]][kind]
            if action is Shift:
                return [*stack, argument]
            del stack[len(stack) - len(argument.expansion) :]
            stack.append(self.table[stack[-1]][argument.origin.name][1])
        return None

    def reading(self, stack: list[Any], token: Token) -> list[tuple[str, list[Any]]]:
        kinds = dict.fromkeys([token.type, "NAME"] if token.isidentifier() else [token.type])
        return [(kind, states) for kind in kinds if (states := self.after(stack, kind))]

    def kind_at(self, place: int) -> str | None:
        """A word is a keyword if that lets the statement go on, and otherwise a name."""
        readings = self.reading(self.state.state_stack, self.tokens[place])
        if len(readings) > 1:
            readings.sort(key=lambda reading: not self.reading(reading[1], self.tokens[place + 1]))
        return readings[0][0] if readings else None

    def checkpoint(self) -> _Checkpoint:
        values = self.state.value_stack
        return self.state.state_stack[:], [(v, len(v.children) if isinstance(v, Node) else 0) for v in values]

    def restore(self, saved: _Checkpoint) -> None:
        self.state.state_stack, self.state.value_stack = saved[0][:], [value for value, _ in saved[1]]
        for value, length in saved[1]:
            if isinstance(value, Node):
                del value.children[length:]  # lark grows lists in place

    def parse(self) -> Syntax:
        place = first = 0
        saved = self.checkpoint()
        blocks: list[Token] = []
        while place < len(self.tokens) and len(self.errors) < MOST_ERRORS:
            token, kind = self.tokens[place], self.kind_at(place)
            if kind is None:
                self.errors.append(self.explain(first, place, saved[0]))
                self.restore(saved)
                place = first = self.skip_statement(first, place)
                continue
            if len(self.state.state_stack) > DEEPEST_NESTING:
                raise fault(
                    "too-deep", "this is nested too deeply", self.span(token), "name its parts with `let`"
                )
            self.state.feed_token(token if kind == token.type else token.update(kind))
            place += 1
            opens = token == "{" and END in self.table[self.state.state_stack[-1]]
            if opens:
                blocks.append(token)
            elif token == "}" and self.tokens[place - 2].type == END:
                blocks.pop()
            if kind == END or opens or (token == "}" and self.tokens[place - 2].type == END):
                saved, first = self.checkpoint(), place
        return self.finish(blocks)

    def finish(self, open_blocks: list[Token]) -> Syntax:
        if open_blocks or len(self.errors) >= MOST_ERRORS:
            unclosed = [] if len(self.errors) >= MOST_ERRORS else open_blocks[-1:]
            # Whatever follows a lost brace was read in the wrong block, so those errors would mislead.
            errors = [e for e in self.errors if not unclosed or e.span.start < (unclosed[0].start_pos or 0)]
            errors += [Diagnostic("syntax", "this `{` is never closed", self.span(t)) for t in unclosed]
            return Syntax(self.source, (), (), tuple(errors), frozenset())
        if self.tokens and END in self.table[self.state.state_stack[-1]]:
            self.state.feed_token(self.tokens[-1])
        tree = self.state.feed_token(Token("$END", ""), True)
        statements = [s for s in tree.children if self.is_shallow(s)]
        return Syntax(
            self.source, tuple(statements), tuple(self.tokens), tuple(self.errors), frozenset(self.unread)
        )

    def is_shallow(self, statement: Node) -> bool:
        layer = [statement]
        for _ in range(DEEPEST_NESTING * 3):
            layer = [child for node in layer for child in node.children if isinstance(child, Node)]
            if not layer:
                return True
        span = Span(self.source, statement.meta.start_pos, statement.meta.end_pos)
        raise fault("too-deep", "this expression is too long", span, "name its parts with `let`")

    def skip_statement(self, first: int, place: int) -> int:
        """Pass the broken statement, with any block that it opens."""
        depth = 0
        for at in range(first, len(self.tokens)):
            token = self.tokens[at]
            self.unread.add(str(token))
            if token == "{" and self.tokens[at - 1] not in (":", "in"):
                depth += 1
            elif token == "}" and self.tokens[at - 1].type == END:
                depth -= 1
            if at >= place and token.type == END and depth <= 0:
                return at if at > first else at + 1
        return len(self.tokens)

    def span(self, token: Token) -> Span:
        return Span(self.source, token.start_pos or 0, token.end_pos or 0)

    def explain(self, first: int, place: int, at_start: list[Any]) -> Diagnostic:
        token, so_far = self.tokens[place], self.tokens[first : place + 1]
        span = self.span(token)
        line = self.source.text[so_far[0].start_pos :].partition("\n")[0]
        for names, advice in _PRESETS.items():
            if preset := re.match(rf"assume\s+(?:\w+\s*:\s*)?(({names})[\s_-]*(shift|drift))", line, re.I):
                start = so_far[0].start_pos or 0
                return Diagnostic(
                    "no-presets",
                    f"`{preset[1]}` does not say which factor stays the same",
                    Span(self.source, start + preset.start(1), start + preset.end(1)),
                    f"with your own variables, write {advice}",
                )
        if token == '"':
            return Diagnostic("syntax", "this quotation is not closed on its line", span)
        for slip, meant in _SLIPS.items():
            if slip in self.source.text[max(0, span.start - len(slip) + 1) : span.start + len(slip)]:
                return Diagnostic("syntax", f"`{slip}` means nothing in a spec", span, f"write `{meant}`")
        opened: list[Token] = []
        for earlier in so_far[:-1]:
            if earlier in ("(", "[", "{"):
                opened.append(earlier)
            elif earlier in (")", "]", "}") and opened:
                opened.pop()
        if opened and (token.type == END or token.line != opened[-1].line):
            return Diagnostic("syntax", f"this `{opened[-1]}` is never closed", self.span(opened[-1]))
        expected = self.expected(self.state.state_stack)
        hint = suggestion(token, _keywords(expected)) if token.isidentifier() else ""
        misspelt = suggestion(so_far[0], _keywords(self.expected(at_start)))
        if misspelt and place <= first + 1 and so_far[0].type == "NAME":
            return Diagnostic("syntax", f"no line starts with `{so_far[0]}`", self.span(so_far[0]), misspelt)
        if so_far[0] == "assume" and place == first + 2 and so_far[1].type == "NAME":
            return Diagnostic(
                "syntax",
                f"no assumption starts with `{so_far[1]}`",
                self.span(so_far[1]),
                choices(so_far[1], ["invariant", "independent", "missing", "tilted", "graph"]),
            )
        if {"a number", "a name"} <= set(expected) and place > first:
            expected = ["a value"]
        elif "`+`" in expected:
            expected = [
                word
                for word in expected
                if word.strip("`") not in {*"+-*/^=.([", "a comparison", "not", "in"}
            ]
        found = "the line ends" if token.type == END else f"found `{token[:40]}`"
        return Diagnostic("syntax", f"expected {listing(expected, 'or', 16)}, but {found}", span, hint)

    def expected(self, stack: list[Any]) -> list[str]:
        kinds = [k for k in self.table[stack[-1]] if k.isupper() and k != "$END" and self.after(stack, k)]
        return sorted(_PLAIN_WORDS.get(k) or f"`{_lark().get_terminal(k).pattern.value}`" for k in kinds)


def _keywords(expected: list[str]) -> list[str]:
    return [word.strip("`") for word in expected if word.strip("`").isidentifier()]


def keywords() -> list[str]:
    return sorted(
        t.pattern.value
        for t in _lark().terminals
        if t.pattern.type == "str" and t.pattern.value.isidentifier()
    )


def syntax_of(text: str, path: str) -> Syntax:
    if len(text) > LONGEST_SPEC:
        raise fault("too-large", f"{path} is longer than the limit of {LONGEST_SPEC:,} characters")
    return _Parser(
        Source(path, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    ).parse()

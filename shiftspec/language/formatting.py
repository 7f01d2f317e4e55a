"""Standard spacing and indentation. Line breaks and comments stay where their author put them."""

from itertools import groupby

from lark import Token

from shiftspec.language.diagnostics import SpecError
from shiftspec.language.layout import END, one_line
from shiftspec.language.parser import syntax_of

INDENT = "  "


def formatted(text: str, path: str = "<spec>") -> str:
    syntax = syntax_of(text, path)
    if syntax.errors:
        raise SpecError(*syntax.errors)
    written: dict[int, list[Token]] = {
        number or 0: list(tokens)
        for number, tokens in groupby((t for t in syntax.tokens if t.strip()), lambda t: t.line)
    }
    ends = {token.line for token in syntax.tokens if token.type == END}
    lines: list[str] = []
    depth, continued, previous = 0, False, ""
    for number, line in enumerate(syntax.source.text.split("\n"), 1):
        tokens = written.get(number, [])
        code, comment = one_line(tokens), line[(tokens[-1].end_column or 1) - 1 if tokens else 0 :].strip()
        closes = bool(tokens) and tokens[0] in ("}", ")", "]")
        opens_block = bool(tokens) and tokens[-1] == "{"
        code = INDENT * max(0, depth + (continued or tokens[:1] == ["because"]) - closes) + code
        for token in tokens:
            depth += (token == "{") - (token == "}")
        if tokens:
            previous = str(tokens[-1])
            continued = number not in ends and not opens_block and previous != ";"
        if comment and tokens:  # a comment that was lined up with others stays so
            code = code.ljust(max(len(code) + 2, len(line.rstrip()) - len(comment)))
        lines += [(code + comment).rstrip()] * bool(code.strip() or comment or (lines and lines[-1]))
    return "\n".join(lines).rstrip("\n") + "\n" * any(lines)

"""Places in a spec, and what we have to say about them."""

from collections.abc import Iterable
from difflib import get_close_matches
from textwrap import fill
from typing import Literal

from attrs import field, frozen

WIDEST_QUOTE = 72


@frozen
class Source:
    path: str
    text: str = field(repr=False)


@frozen
class Span:
    source: Source = field(repr=False)
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def underlined(self, mark: str, label: str) -> list[str]:
        """The span's first line with marks beneath, cut to fit a terminal."""
        offset = self.column - 1
        line = self.source.text[self.start - offset :].partition("\n")[0].replace("\t", " ").rstrip()
        if offset > WIDEST_QUOTE - 12:
            line, offset = "..." + line[offset - 20 :], 23
        if len(line) > WIDEST_QUOTE:
            line = line[: WIDEST_QUOTE - 3] + "..."
        marks = mark * max(1, min(self.end - self.start, len(line) - offset))
        return [f"{self.line:>4} | {printable(line)}", f"     | {' ' * offset}{marks} {label}".rstrip()]


NOWHERE = Span(Source("", ""), 0, 0)


@frozen
class Diagnostic:
    code: str
    message: str
    span: Span = NOWHERE
    hint: str = ""
    severity: Literal["error", "warning", "note"] = "error"
    related: tuple[tuple[Span, str], ...] = ()

    @property
    def line(self) -> int | None:
        return None if self.span == NOWHERE else self.span.line

    @property
    def column(self) -> int | None:
        return None if self.span == NOWHERE else self.span.column

    def __str__(self) -> str:
        def wrapped(text: str) -> str:
            return fill(
                printable(text),
                80,
                subsequent_indent="      ",
                break_on_hyphens=False,
                break_long_words=False,
            )

        lines = [wrapped(f"{self.severity}: {self.message}")]
        if self.span != NOWHERE:
            lines.append(f"  --> {printable(self.span.source.path)}:{self.line}:{self.column}")
            marked = [(self.span, "^", ""), *((span, "-", label) for span, label in self.related)]
            for span, mark, label in sorted(marked, key=lambda item: item[0].start):
                lines += span.underlined(mark, label)
        if self.hint:
            lines.append(wrapped(f"hint: {self.hint}"))
        return "\n".join(lines)


class SpecError(Exception):
    """A fault in the spec, the data or the call, with every diagnostic found."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


def fault(code: str, message: str, span: Span = NOWHERE, hint: str = "") -> SpecError:
    return SpecError(Diagnostic(code, message, span, hint))


def printable(text: str) -> str:
    """Users' text must not steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def listing(items: Iterable[str], last: str = "and", most: int = 8) -> str:
    words = list(items)
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def suggestion(word: str, options: Iterable[str], otherwise: str = "") -> str:
    by_case = {option.casefold(): option for option in options}
    near = get_close_matches(word.casefold()[:100], by_case, 1)
    return f"did you mean `{by_case[near[0]]}`?" if near else otherwise


def choices(word: str, options: Iterable[str]) -> str:
    """The nearest option, or else all of them."""
    names = list(options)
    return suggestion(
        word, names, f"choose from {listing((f'`{n}`' for n in names), 'or', 20)}" if names else ""
    )

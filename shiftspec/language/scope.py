"""The names that a spec declares, and the errors found while looking them up."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from attrs import Factory, define
from lark import Token

from shiftspec.language.diagnostics import Diagnostic, Span, SpecError, fault, suggestion
from shiftspec.language.expr import Expr, Role, Variable
from shiftspec.language.parser import Node, Syntax
from shiftspec.language.spec import Model


class AlreadyReported(Exception):
    """This statement depends on a broken one."""


@define
class Scope:
    syntax: Syntax
    found: Mapping[str, tuple[Any, ...]]  # what the data shows: a category's levels, the edges of bins
    fitted: Mapping[str, Any]  # what was learnt: by a model's name, its threshold or its correction
    closed: bool  # the rows have been read, so no further level can appear
    mentioned: dict[str, dict[str, None]] = Factory(dict)  # levels of categories named in the spec
    variables: dict[str, Variable] = Factory(dict)
    groups: dict[str, tuple[Variable, ...]] = Factory(dict)
    models: dict[str, Model] = Factory(dict)
    domains: dict[str, Role] = Factory(dict)
    declared: dict[str, Span] = Factory(dict)
    named: dict[Expr, Variable] = Factory(dict)  # so that `age >= 65` is the `let` that says so
    errors: list[Diagnostic] = Factory(list)

    @contextmanager
    def recovering(self) -> Iterator[None]:
        try:
            yield
        except SpecError as error:
            self.errors += error.diagnostics
        except AlreadyReported:
            pass

    def fault(self, code: str, message: str, at: Node | Token, hint: str = "") -> SpecError:
        return fault(code, message, self.syntax.span(at), hint)

    def text(self, node: Node | Token) -> str:
        span = self.syntax.span(node)
        return self.syntax.tidy(span.start, span.end)

    def declare(self, name: Token, among: dict[str, Span]) -> None:
        if name in among:
            related = ((among[name], "first here"),)
            raise SpecError(
                Diagnostic(
                    "duplicate-name", f"`{name}` is declared twice", self.syntax.span(name), related=related
                )
            )
        among[str(name)] = self.syntax.span(name)

    def unknown(self, kind: str, name: Token, options: Iterable[str], otherwise: str = "") -> Exception:
        if name in self.syntax.unread_words:
            return AlreadyReported()
        return self.fault(
            f"unknown-{kind}",
            f"there is no {kind} called `{name}`",
            name,
            suggestion(name, options, otherwise),
        )

    def variable(self, name: Token) -> Variable:
        if name in self.variables:
            return self.variables[name]
        if name in self.groups:
            raise self.fault("wrong-type", f"`{name}` is a group, and one variable is needed here", name)
        if name in self.declared:
            raise AlreadyReported
        raise self.unknown("variable", name, self.declared, f"declare it, as in `variable {name}: real`")

    def variables_in(self, names: Iterable[Token]) -> tuple[Variable, ...]:
        """Groups are spelled out, and every unknown name is reported."""
        found: list[Variable] = []
        complete = True
        for name in names:
            before = len(found)
            with self.recovering():
                found += self.groups.get(name) or [self.variable(name)]
            complete &= len(found) > before
        if not complete:
            raise AlreadyReported
        return tuple(dict.fromkeys(found))

    def lines(self, nodes: Iterable[Any], repeatable: Iterable[str] = ()) -> dict[str, list[Node]]:
        """A block's lines by kind."""
        by_kind: dict[str, list[Node]] = {}
        for node in nodes:
            if isinstance(node, Node):
                by_kind.setdefault(str(node.data), []).append(node)
        for kind, (first, *others) in by_kind.items():
            if others and kind not in repeatable:
                span = self.syntax.span(others[0])
                self.errors.append(
                    Diagnostic(
                        "repeated-line",
                        f"`{span.text.split()[0]}` is given twice",
                        span,
                        related=((self.syntax.span(first), "first here"),),
                    )
                )
        return by_kind


def unquoted(token: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", token[1:-1]) if token.startswith('"') else str(token)


def canonical_level(text: str) -> str:
    """`63.0` and `63` are one level. Other zeros stay: `007` and `250.10` are codes, not numbers."""
    text = text.strip()
    return re.sub(r"^(-?(?:0|[1-9][0-9]*))\.0+$", r"\1", re.sub(r"^(-?)\.(?=[0-9]+$)", r"\g<1>0.", text))


def level_number(label: str) -> Fraction | None:
    return Fraction(label) if re.fullmatch(r"-?[0-9]{1,30}(\.[0-9]{1,30})?", label) else None

"""`source` and `target` blocks: their samples and their facts."""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import TypeVar

from attrs import evolve
from lark import Token

from shiftspec.language.arithmetic import limits
from shiftspec.language.diagnostics import Span, choices
from shiftspec.language.expr import Const, Expr, Mean, Number, Op, Role, Type, Variable, terms, walk
from shiftspec.language.expressions import Expressions, items
from shiftspec.language.parser import Node
from shiftspec.language.quantities import Quantities
from shiftspec.language.scope import Scope, unquoted
from shiftspec.language.spec import Design, Domain, Fact, Join, KnownLaw, Support

T = TypeVar("T")
REPEATABLE = ("join", "observes", "rename", "na", "sample", "support", "fact", "law")
FAMILIES: dict[str, tuple[tuple[str, ...], Callable[..., bool]]] = {
    "normal": (("mean", "positive standard deviation"), lambda _, sd: sd > 0),
    "lognormal": (("mean of the log", "positive standard deviation of the log"), lambda _, sd: sd > 0),
    "uniform": (("low", "greater high"), lambda low, high: low < high),
    "exponential": (("positive rate",), lambda rate: rate > 0),
    "gamma": (("positive shape", "positive rate"), lambda shape, rate: min(shape, rate) > 0),
    "beta": (("positive a", "positive b"), lambda a, b: min(a, b) > 0),
    "bernoulli": (("probability",), lambda p: 0 <= p <= 1),
}


def domain(scope: Scope, node: Node, sample_names: dict[str, Span]) -> Domain:
    name, role = node.children[0], scope.domains[node.children[0]]
    lines = scope.lines(node.children[1:], REPEATABLE)

    def each_line(kind: str, read: Callable[[Node], T]) -> tuple[T, ...]:
        found = []
        for line in lines.get(kind, ()):
            with scope.recovering():
                found.append(read(line))
        return tuple(found)

    def further_sample(line: Node) -> Design:
        scope.declare(line.children[0], sample_names)
        return _design(scope, line.children[0], scope.lines(line.children[1:], REPEATABLE))

    def split(line: Node) -> Expr:
        home = "target" if line.data == "each" else "source"
        if role != home:
            raise scope.fault("wrong-domain", f"`{line.data}` belongs in a {home}", line)
        by = _Columns(scope).any(line.children[0])
        if not by.type.finite:
            raise scope.fault(
                "wrong-type",
                f"`{line.data}` needs a finite value",
                line.children[0],
                "try `month(...)` or `bins(..., 10)`",
            )
        return by

    samples: list[Design] = []
    with scope.recovering():
        samples.append(_design(scope, name, lines))
    reader = Expressions(scope)
    sizes = each_line("size", lambda line: _count(scope, line.children[0]))
    laws = each_line("law", lambda line: _law(scope, line, role))
    declared: dict[str, Span] = {}
    for line in lines.get("law", ()):
        with scope.recovering():
            scope.declare(line.children[0], declared)
    return Domain(
        str(name),
        role,
        scope.syntax.span(name),
        (*samples, *each_line("sample", further_sample)),
        facts=(
            *each_line("fact", lambda line: _fact(scope, line, role)),
            *(law for law in laws if isinstance(law, Fact)),
        ),
        supports=tuple(
            s
            for found in each_line(
                "support",
                lambda line: [
                    Support(part, scope.syntax.span(line))
                    for part in reader.conditions(items(line.children[0]))
                ],
            )
            for s in found
        ),
        laws=tuple(law for law in laws if isinstance(law, KnownLaw)),
        size=next(iter(sizes), None),
        split=next(iter(each_line("each", split) + each_line("backtest", split)), None),
    )


class _Columns(Expressions):
    """Expressions that may name undeclared columns, whose type shows in how they are used."""

    kind = "finite"

    def name(self, node: Node) -> Expr:
        name = node.children[0]
        if name in self.scope.declared:
            return super().name(node)
        labels = dict.fromkeys([*self.scope.found.get(name, ()), *self.scope.mentioned.get(name, ())])
        kinds = {
            "real": Type("real"),
            "date": Type("date"),
            "finite": Type("finite", tuple(labels), open=not self.scope.closed),
        }
        return Variable(str(name), kinds[self.kind], self.scope.syntax.span(name))

    def any(self, node: Node, expected: Expr | None = None) -> Expr:
        outer = self.kind
        if (node.data == "compare" and node.children[1] not in ("=", "!=")) or (
            node.data == "member" and node.children[2].data == "range"
        ):
            self.kind = "date" if any(node.find_data("text")) else "real"
        elif node.data == "call":
            self.kind = {"month": "date", "week": "date", "year": "date", "missing": "finite"}.get(
                node.children[0], "real"
            )
        try:
            return super().any(node, expected)
        finally:
            self.kind = outer


def _design(scope: Scope, name: Token, lines: Mapping[str, Sequence[Node]]) -> Design:
    def named(kind: str) -> tuple[Variable, ...]:
        return scope.variables_in(word for line in lines.get(kind, ()) for word in line.children[0].children)

    design = Design(
        str(name),
        scope.syntax.span(name),
        joins=tuple(
            Join(
                unquoted(line.children[0]),
                tuple(map(unquoted, line.children[1].children)),
                scope.syntax.span(line),
            )
            for line in lines.get("join", ())
        ),
        observes=named("observes") if "observes" in lines else None,
        columns=tuple(
            (scope.variable(line.children[0]).name, unquoted(line.children[1]))
            for line in lines.get("rename", ())
        ),
        blanks=tuple(unquoted(text) for line in lines.get("na", ()) for text in line.children),
        selected_on=named("selected"),
        cluster=tuple(
            unquoted(word) for line in lines.get("cluster", ()) for word in line.children[0].children
        ),
        weight=next((unquoted(line.children[0]) for line in lines.get("weight", ())), None),
    )
    for variable in design.observes or ():
        if variable.type.kind == "opaque":
            raise scope.fault(
                "wrong-type", f"`{variable.name}` is opaque, so no sample records it", lines["observes"][0]
            )
    for line in lines.get("data", ()):
        path, where = line.children
        design = evolve(
            design,
            path=unquoted(path),
            span=scope.syntax.span(line),
            filter=where and _Columns(scope).condition(where.children[0]),
        )
    return design


def _count(scope: Scope, token: Token) -> int:
    value = Expressions(scope).literal(token)
    if value.denominator != 1 or not 1 <= value <= 10**12:
        raise scope.fault("out-of-range", "a count must be a whole number, at least 1", token)
    return int(value)


def _rounding(node: Node) -> Number:
    """Half a unit in the last digit of a number written as a decimal or a percentage."""
    token = node.children[0] if node.data == "number" else ""
    if not token or "e" in token.lower():
        return 0
    return Fraction(1, 2 * 10 ** len(token.removesuffix("%").partition(".")[2])) / (
        100 if token.endswith("%") else 1
    )


def _fact(scope: Scope, line: Node, role: Role) -> Fact:
    statement, total = line.children
    reader, span = Quantities(scope, role), scope.syntax.span(line)
    if (
        statement.data not in ("compare", "member")
        or statement.children[1] in ("!=", "not")
        or statement.children[2].data == "levels"
    ):
        raise scope.fault(
            "wrong-type",
            "a fact gives a quantity a value or a range",
            statement,
            "write `P(y = 1) = 0.2`, `P(y = 1) in [2%, 8%]`, or `support x in {a, b}`",
        )
    left, symbol, right = statement.children
    quantity = reader.numeric(left)
    if statement.data == "member":
        fact = Fact(quantity, *reader.ends(right), span)
    else:
        value = reader.numeric(right)
        if not isinstance(value, Const):
            quantity, value = reader.fold("-", [quantity, value], line), Const(Fraction(0))
        fact = Fact(
            quantity,
            -math.inf if "<" in symbol else value.value,
            math.inf if ">" in symbol else value.value,
            span,
            rounding=_rounding(right),
            strict=symbol in ("<", ">"),
        )
    if not terms(quantity) or any(term.role != role for term in terms(quantity)):
        raise scope.fault("wrong-domain", "a fact must be about the domain in whose block it stands", left)
    if any(isinstance(part, Op) and part.name == "missing" for part in walk([quantity])):
        raise scope.fault(
            "wrong-type",
            "a fact is about a domain, and blanks belong to a sample",
            left,
            "give the sample's rows, with their blanks",
        )
    if total is not None:
        count = _count(scope, total)
        if symbol != "=" or fact.low != int(fact.low) or not 0 <= fact.low <= count:
            raise scope.fault(
                "out-of-range", "a counted fact reads `= 45 of 50`, the part before the whole", line
            )
        fact = Fact(quantity, fact.low / count, fact.low / count, span, count)
    least, most = limits(quantity)
    if fact.low > most or fact.high < least:
        raise scope.fault(
            "out-of-range",
            f"`{scope.text(left)}` is always between {float(least):g} and {float(most):g}",
            right,
        )
    compared = statement.data == "compare" and terms(reader.numeric(right))
    return evolve(
        fact, subject=f"{scope.text(left)} - ({scope.text(right)})" if compared else scope.text(left)
    )


def _law(scope: Scope, line: Node, role: Role) -> KnownLaw | Fact:
    variable, call = scope.variable(line.children[0]), line.children[1]
    family = call.children[0]
    if family not in FAMILIES:
        raise scope.fault(
            "unknown-law", f"there is no law called `{family}`", family, choices(family, FAMILIES)
        )
    names, valid = FAMILIES[family]
    parameters = tuple(map(Expressions(scope).constant, items(call.children[1])))
    if len(parameters) != len(names) or call.children[2] or not valid(*parameters):
        raise scope.fault("wrong-arguments", f"write `{family}({', '.join(names)})`", call)
    if not (
        variable.type.binary
        if family == "bernoulli"
        else variable.type.kind == "real" and not variable.type.vector
    ):
        raise scope.fault("wrong-type", f"`{variable.name}` cannot follow a {family} law", line)
    if variable.definition is not None and family != "bernoulli":
        raise scope.fault(
            "wrong-type",
            f"`{variable.name}` is computed, and a known law needs a variable that is not",
            line,
            f"declare `{variable.name}` as `real`, and compute the others from it",
        )
    if family == "bernoulli":
        return Fact(Mean(variable, (), role), parameters[0], parameters[0], scope.syntax.span(line))
    return KnownLaw(variable, str(family), parameters, scope.syntax.span(line))

"""Expressions about one row: names looked up, types checked, constants folded."""

import math
import re
from collections.abc import Sequence
from datetime import date
from fractions import Fraction

from attrs import evolve
from lark import Token

from shiftspec.language.arithmetic import LARGEST_BITS, SCALAR
from shiftspec.language.diagnostics import choices
from shiftspec.language.expr import (
    BINARY,
    BLANK,
    PROBABILITY,
    REAL,
    Const,
    Expr,
    Number,
    Op,
    Type,
    Variable,
    conjuncts,
    level_of,
    op,
)
from shiftspec.language.parser import Node
from shiftspec.language.printing import EPOCH, number, show
from shiftspec.language.scope import AlreadyReported, Scope, canonical_level, level_number, unquoted
from shiftspec.language.spec import Model

MATHEMATICS = ("abs", "log", "exp", "sqrt", "logit", "expit", "min", "max")
FUNCTIONS = (
    *MATHEMATICS,
    "missing",
    "bins",
    "month",
    "week",
    "year",
    "decision",
    "confidence",
    "unfamiliarity",
)
TRUTH = {"false": "0", "no": "0", "true": "1", "yes": "1"}
MOST_BINS = 1000
FLIPPED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "!=": "!="}


def items(node: Node | None) -> list[Node]:
    return [] if node is None else node.children


def label_of(node: Node) -> str:
    return canonical_level("".join(map(unquoted, node.children)))


class Expressions:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.fault = scope.fault

    def any(self, node: Node, expected: Expr | None = None) -> Expr:
        """`expected` is a finite value whose levels may be named here."""
        if expected is not None and expected.type.finite and self.names_a_level(node, expected):
            return self.level(node, expected)
        expr: Expr = self.choice(node, expected) if node.data == "choice" else getattr(self, node.data)(node)
        return self.scope.named.get(expr, expr) if isinstance(expr, Op) else expr

    def numeric(self, node: Node) -> Expr:
        return self.as_number(self.any(node), node)

    def as_number(self, expr: Expr, node: Node) -> Expr:
        kind = expr.type
        if kind.kind == "real" and not kind.vector:
            return expr
        values = [level_number(label) for label in kind.known_levels]
        if kind.finite and not kind.open and values and None not in values:
            if values == list(range(len(kind.levels))):
                return expr
            return Op("value", (expr, *(Const(value) for value in values if value is not None)))
        if kind.binary:
            return self.as_condition(expr, node)
        what = {"finite": "a category", "date": "a date", "opaque": "opaque", "real": "a vector"}[kind.kind]
        hint = "compare it with a level, using `=` or `in`" if kind.finite else ""
        raise self.fault("wrong-type", f"`{show(expr)}` is {what}, and a number is needed here", node, hint)

    def condition(self, node: Node) -> Expr:
        return self.as_condition(self.any(node), node)

    def as_condition(self, expr: Expr, node: Node) -> Expr:
        if not expr.type.binary:
            example = f"= {expr.type.levels[0]}" if expr.type.finite and expr.type.levels else ">= 1"
            raise self.fault(
                "wrong-type",
                f"`{show(expr)}` is not a condition",
                node,
                f"compare it with something, as in `{show(expr)} {example}`",
            )
        return op("=", expr, level_of(expr, 1)) if BLANK in expr.type.levels else expr

    def conditions(self, nodes: Sequence[Node]) -> tuple[Expr, ...]:
        return tuple(part for node in nodes for part in conjuncts(self.condition(node)))

    def constant(self, node: Node) -> Number:
        expr = self.any(node)
        if not isinstance(expr, Const):
            raise self.fault("wrong-type", "a plain number is needed here", node)
        return expr.value

    def whole(self, node: Node, least: int, most: int) -> int:
        value = self.constant(node)
        if value != int(value) or not least <= value <= most:
            raise self.fault("out-of-range", f"this must be a whole number from {least} to {most:,}", node)
        return int(value)

    def ends(self, node: Node) -> tuple[Number, Number]:
        low, high = map(self.constant, node.children)
        if low > high:
            raise self.fault("out-of-range", "this range is empty: its lower end comes first", node)
        return low, high

    def variables(self, nodes: Sequence[Node]) -> tuple[Expr, ...]:
        """A list of variables, groups and expressions over them."""
        names = [node.children[0] for node in nodes if node.data == "name"]
        self.scope.variables_in(names)
        found: list[Expr] = []
        for node in nodes:
            found += self.scope.variables_in(node.children) if node.data == "name" else [self.any(node)]
            if isinstance(found[-1], Const):
                raise self.fault("wrong-type", "a variable is needed here", node)
        return tuple(dict.fromkeys(found))

    def literal(self, token: Token) -> Fraction:
        digits = token.removesuffix("%")
        if len(digits) > 60 or abs(int(digits.lower().partition("e")[2] or 0)) > 200:
            raise self.fault("too-large", "this number has too many digits", token)
        return Fraction(digits) / (100 if token.endswith("%") else 1)

    def number(self, node: Node) -> Expr:
        return Const(self.literal(node.children[0]))

    def text(self, node: Node) -> Expr:
        raise self.fault("wrong-type", "quoted text can only be a level or a date to compare with", node)

    def name(self, node: Node) -> Expr:
        return self.scope.variable(node.children[0])

    def qualified(self, node: Node) -> Expr:
        raise self.fault(
            "wrong-type", "this describes a whole population, and a value for one row is needed", node
        )

    moment = qualified

    def names_a_level(self, node: Node, of: Expr) -> bool:
        if node.data == "name":
            word = node.children[0]
            return word not in self.scope.declared or (
                word in of.type.levels and of != self.scope.variables.get(word)
            )
        return node.data in ("text", "number") or (
            node.data == "prefix" and node.children[1].data == "number"
        )

    def level(self, node: Node, of: Expr) -> Const:
        label = label_of(node) if node.data != "prefix" else "-" + label_of(node.children[1])
        levels = of.type.levels
        if label not in levels and of.type.binary and TRUTH.get(label, label) in ("0", "1"):
            numbered = (
                all(level_number(level) is not None for level in levels) and levels[:2] != BINARY.levels
            )
            label = label if numbered else levels[int(TRUTH.get(label, label))]
        if label in levels:
            return level_of(of, levels.index(label))
        if of.type.open:
            self.scope.mentioned.setdefault(self.level_owner(of), {})[label] = None
            return Const(Fraction(len(levels)), label, of.type)
        raise self.fault(
            "unknown-level", f"`{label}` is not a level of `{show(of)}`", node, choices(label, levels)
        )

    def level_owner(self, expr: Expr) -> str:
        """A model's decision has its outcome's levels."""
        for model in self.scope.models.values():
            if expr == model.decision():
                return model.outcome.name
        if isinstance(expr, Variable) and expr.definition is not None:
            return self.level_owner(expr.definition)
        return show(expr)

    def fold(self, name: str, args: Sequence[Expr], node: Node) -> Expr:
        constants = [arg.value for arg in args if isinstance(arg, Const)]
        if name == "/" and args[1] == Const(0):
            raise self.fault("undefined", "this divides by zero", node)
        if len(constants) < len(args):
            return op(name, *args)
        try:
            value = SCALAR[name](*constants)
            if (
                not math.isfinite(value)
                or max(map(abs, value.as_integer_ratio())).bit_length() > LARGEST_BITS + 80
            ):
                raise OverflowError
        except OverflowError:
            raise self.fault("too-large", "this number is too large to work with", node) from None
        except (ValueError, ZeroDivisionError):
            raise self.fault("undefined", "this has no value", node) from None
        return Const(value)

    def infix(self, node: Node) -> Expr:
        left, symbol, right = node.children
        if symbol in ("and", "or"):
            return op(str(symbol), self.condition(left), self.condition(right))
        return self.fold(str(symbol), [self.numeric(left), self.numeric(right)], node)

    def prefix(self, node: Node) -> Expr:
        symbol, operand = node.children
        return (
            op("not", self.condition(operand))
            if symbol == "not"
            else self.fold("neg", [self.numeric(operand)], node)
        )

    def choice(self, node: Node, expected: Expr | None) -> Expr:
        if expected is None and (labels := self.new_levels(node)):
            expected = Variable("this choice", Type("finite", tuple(dict.fromkeys(labels))))
        test = self.condition(node.children[0])
        branches = [self.any(branch, expected) for branch in node.children[1:]]
        if branches[0].type.finite and branches[0].type.levels == branches[1].type.levels:
            return Op("if", (test, *branches), branches[0].type)
        return Op("if", (test, *map(self.as_number, branches, node.children[1:])))

    def new_levels(self, node: Node) -> list[str]:
        """The labels of a choice whose every branch is one."""
        if node.data == "choice":
            branches = [self.new_levels(branch) for branch in node.children[1:]]
            return branches[0] + branches[1] if all(branches) else []
        is_label = node.data == "text" or (
            node.data == "name" and node.children[0] not in self.scope.declared
        )
        return [label_of(node)] if is_label else []

    def compare(self, node: Node) -> Expr:
        first, symbol, second = node.children
        if first.data in ("text", "number") and second.data not in ("text", "number"):
            first, symbol, second = second, FLIPPED[symbol], first
        return self.comparison(self.any(first), first, str(symbol), second)

    def comparison(self, left: Expr, first: Node, symbol: str, second: Node) -> Expr:
        if left.type.kind == "date":
            return op(symbol, left, self.date(second))
        if left.type.finite and symbol in ("=", "!="):
            right = self.any(second, left)
            if right.type.levels == left.type.levels and right.type.finite:
                return op(symbol, left, right)
            if right.type.finite and not (left.type.binary and right.type.binary) and left.type.levels:
                return op(symbol, left, self.recoded(right, left))
        else:
            right = self.any(second)
        return op(symbol, self.as_number(left, first), self.as_number(right, second))

    def recoded(self, expr: Expr, like: Expr) -> Expr:
        """Two variables agree when their labels do, in whatever order these were listed."""
        codes = [
            like.type.levels.index(label) if label in like.type.levels else -2 for label in expr.type.levels
        ]
        return Op("value", (expr, *(Const(Fraction(code)) for code in codes)))

    def date(self, node: Node) -> Expr:
        if node.data != "text":
            other = self.any(node)
            if other.type.kind == "date":
                return other
        elif re.fullmatch(r"\d{4}-\d\d-\d\d", label_of(node)):
            try:
                return Const(Fraction((date.fromisoformat(label_of(node)) - EPOCH).days), label_of(node))
            except ValueError:
                pass
        raise self.fault("wrong-type", 'a date is needed here, written like "2026-06-01"', node)

    def member(self, node: Node) -> Expr:
        subject, negated, among = node.children
        value = self.any(subject)
        test: Expr
        if among.data == "range":
            if value.type.kind != "date":
                self.ends(among)
            test = op(
                "and",
                *(
                    self.comparison(value, subject, s, end)
                    for s, end in zip((">=", "<="), among.children, strict=True)
                ),
            )
        elif value.type.finite:
            test = op("in", value, *(self.level(label, value) for label in among.children))
        else:
            numbers = [level_number(label_of(label)) for label in among.children]
            if None in numbers:
                raise self.fault("wrong-type", f"`{show(value)}` has no named levels", among)
            test = op("in", self.as_number(value, subject), *(Const(n) for n in numbers if n is not None))
        return op("not", test) if negated else test

    def model(self, node: Node) -> Model:
        if node.data != "name":
            raise self.fault("wrong-type", "a model's name is needed here", node)
        name = node.children[0]
        if name in self.scope.models:
            return self.scope.models[name]
        if name in self.scope.declared and name not in self.scope.variables and name not in self.scope.groups:
            raise AlreadyReported
        raise self.scope.unknown("model", name, self.scope.models)

    def call(self, node: Node) -> Expr:
        function, args = node.children[0], items(node.children[1])
        if function == "P":
            return self.qualified(node)
        if function not in FUNCTIONS:
            raise self.scope.unknown("function", function, FUNCTIONS)
        least, most = {"min": (2, 1000), "max": (2, 1000), "bins": (2, 2), "unfamiliarity": (1, 1000)}.get(
            function, (1, 1)
        )
        if node.children[2] or not least <= len(args) <= most:
            count = f"{least}{'' if least == most else ' or more'} argument{'s' * (most > 1)}"
            raise self.fault("wrong-arguments", f"`{function}` takes {count}", node)
        match function:
            case "decision" | "confidence":
                return self.of_model(function, self.model(args[0]), node)
            case "missing":
                return op("missing", self.any(args[0]))
            case "bins":
                return self.bins(self.numeric(args[0]), self.whole(args[1], 2, MOST_BINS))
            case "month" | "week" | "year":
                return self.period(str(function), self.date(args[0]))
            case "unfamiliarity":
                return self.unfamiliarity(self.variables(args), node)
        return self.fold(str(function), [self.numeric(arg) for arg in args], node)

    def unfamiliarity(self, variables: tuple[Expr, ...], node: Node) -> Expr:
        if not any(statement.data == "source" for statement in self.scope.syntax.statements):
            raise self.fault(
                "no-source", "`unfamiliarity` compares a row with the source's, and there is no source", node
            )
        unfitted = Op("unfamiliarity", variables, PROBABILITY)
        return evolve(unfitted, fitted=self.scope.fitted.get(show(unfitted)))

    def of_model(self, function: str, model: Model, node: Node) -> Expr:
        if model.scale == "number" or (function == "confidence" and model.scale in ("score", "decision")):
            raise self.fault(
                "unsuitable-metric", f"`{model.name}` gives a {model.scale}, which has no {function}", node
            )
        self.needs_threshold(model, node)
        return model.decision() if function == "decision" else model.confidence()

    def needs_threshold(self, model: Model, node: Node) -> None:
        if model.scale == "score" and model.threshold is None and not model.output.type.vector:
            raise self.fault(
                "no-threshold",
                f"`{model.name}` gives a score, and this needs a decision",
                node,
                "give the model a `threshold`",
            )

    def bins(self, value: Expr, count: int) -> Expr:
        low, high = value.type.limits
        name = f"bins({show(value)}, {count})"
        edges = (
            [low + (high - low) * Fraction(k, count) for k in range(1, count)]
            if high - low < math.inf
            else self.scope.found.get(name)
        )
        if edges is None:
            return Op(
                "bins",
                (value, Const(Fraction(count))),
                Type("finite", tuple(f"bin {k + 1}" for k in range(count))),
            )
        ends = [f"{float(end):.6g}" if isinstance(end, float) else number(end) for end in (low, *edges, high)]
        labels = [
            f"[{ends[k]}, {ends[k + 1]}{']' if k == len(edges) else ')'}" for k in range(len(edges) + 1)
        ]
        labels += [BLANK] * (BLANK in self.scope.found.get(show(value), ()))
        return Op("bins", (value, Const(Fraction(count)), *map(Const, edges)), Type("finite", tuple(labels)))

    def period(self, unit: str, when: Expr) -> Expr:
        """Its levels are the periods in the data, and its further arguments their first days."""
        name = f"{unit}({show(when)})"
        seen = dict(self.scope.found.get(name, ()))
        labels = (*seen, *(label for label in self.scope.mentioned.get(name, ()) if label not in seen))
        kind = evolve(REAL, kind="finite", levels=labels, open=not self.scope.closed)
        return Op(
            unit, (when, *(Const(Fraction(start)) for start in seen.values() if start is not None)), kind
        )

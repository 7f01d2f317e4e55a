"""Typed expressions: over one row (`Variable`, `Op`) and over a population (`Mean`, `Curve`, `Metric`)."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any, Literal, TypeAlias

from attrs import evolve, field, frozen

from shiftspec.language.diagnostics import NOWHERE, Span

Number: TypeAlias = Fraction | float
Role: TypeAlias = Literal["source", "target"]
BLANK = "(blank)"


@frozen
class Type:
    """A finite value is held as its position in `levels`. With two levels, the positive one comes second."""

    kind: Literal["finite", "real", "date", "opaque"]
    levels: tuple[str, ...] = ()  # of a vector: the names of its components
    open: bool = False  # the data may show further levels
    positive: int | None = None
    limits: tuple[Number, Number] = (-math.inf, math.inf)
    vector: bool = False
    # near its values, if they are so large that their squares lose digits
    origin: float = field(default=0.0, eq=False)

    @property
    def finite(self) -> bool:
        return self.kind == "finite"

    @property
    def known_levels(self) -> tuple[str, ...]:
        return tuple(level for level in self.levels if level != BLANK)

    @property
    def binary(self) -> bool:
        return self.finite and len(self.known_levels) == 2 and self.positive == 1


BINARY = Type("finite", ("0", "1"), positive=1)
REAL = Type("real")
PROBABILITY = Type("real", limits=(Fraction(0), Fraction(1)))


@frozen(cache_hash=True)
class Const:
    value: Number
    label: str | None = field(default=None, eq=False)
    type: Type = field(default=REAL, eq=False)


@frozen(cache_hash=True, repr=False)
class Variable:
    name: str
    type: Type = field(eq=False)
    span: Span = field(default=NOWHERE, eq=False)
    column: str | None = field(default=None, eq=False)
    definition: "Expr | None" = field(default=None, eq=False)
    inputs: "tuple[Variable, ...] | None" = field(default=None, eq=False)  # of a function we are not told

    def __repr__(self) -> str:
        return self.name


@frozen(cache_hash=True)
class Op:
    name: str
    args: "tuple[Expr, ...]"
    type: Type = field(default=REAL, eq=False)
    # how to compute one of `LEARNT`
    fitted: Callable[..., Any] | None = field(default=None, eq=False, repr=False)


@frozen(cache_hash=True)
class Mean:
    of: "Expr"
    given: "tuple[Expr, ...]"
    role: Role
    type: Type = field(default=REAL, eq=False)


@frozen(cache_hash=True)
class Curve:
    """A summary of how a score and a label vary together that is not a ratio of means."""

    name: str
    score: "Expr"
    label: "Expr"
    given: "tuple[Expr, ...]"
    role: Role
    setting: Number = 0
    type: Type = field(default=REAL, eq=False)


@frozen(cache_hash=True)
class Metric:
    """A metric as the user named it. `shiftspec.metrics` rewrites it in means and curves."""

    name: str
    model: str
    options: tuple[tuple[str, Number], ...]
    given: "tuple[Expr, ...]"
    role: Role
    type: Type = field(default=REAL, eq=False)


Term: TypeAlias = Mean | Curve | Metric
Expr: TypeAlias = Const | Variable | Op | Mean | Curve | Metric
ZERO, ONE = Const(Fraction(0)), Const(Fraction(1))
COMPARISONS = frozenset({"=", "!=", "<", "<=", ">", ">="})
KINKS = frozenset({"abs", "min", "max"})
# These need the source's rows, or the data's calendar, before they mean anything.
LEARNT = frozenset({"unfamiliarity", "recalibrated"})
FITTED = LEARNT | {"bins", "month", "week", "year"}


def op(name: str, *args: Expr) -> Op:
    logical = name in COMPARISONS or name in ("and", "or", "not", "in", "missing")
    return Op(name, args, BINARY if logical else REAL)


def level_of(variable: Expr, code: int) -> Const:
    return Const(Fraction(code), variable.type.levels[code], variable.type)


def equals(variable: Expr, code: int) -> Op:
    return op("=", variable, level_of(variable, code))


def operands(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Variable():
            return () if expr.definition is None else (expr.definition,)
        case Op():
            return expr.args
        case Mean():
            return (expr.of, *expr.given)
        case Curve():
            return (expr.score, expr.label, *expr.given)
        case Metric():
            return expr.given
    return ()


def causes(expr: Expr) -> tuple[Expr, ...]:
    """What fixes this value, whether or not we know how."""
    return (expr.inputs or operands(expr)) if isinstance(expr, Variable) else operands(expr)


def walk(roots: Iterable[Expr], below: Callable[[Expr], Iterable[Expr]] = operands) -> Iterator[Expr]:
    """Each distinct part once, after its own parts. Not recursive: chains of `let` can be long."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        expr, ready = stack.pop()
        if ready:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            if parts := [(part, False) for part in below(expr)]:
                stack += [(expr, True), *parts[::-1]]
            else:
                yield expr


def base_variables(roots: Iterable[Expr]) -> list[Variable]:
    """The variables, themselves without a definition, from which these are computed."""
    return [e for e in walk(roots) if isinstance(e, Variable) and e.definition is None]


def roots(exprs: Iterable[Expr]) -> set[Variable]:
    """Every variable behind these, through definitions and a model's inputs."""
    plain, derived = set(), []
    for expr in exprs:
        if isinstance(expr, Variable) and expr.definition is None and not expr.inputs:
            plain.add(expr)
        else:
            derived.append(expr)
    return plain | {part for part in walk(derived, causes) if isinstance(part, Variable)}


def tests_a_number(expr: Expr) -> bool:
    """Whether this turns numbers into a finite value, as `age >= 65` does."""
    return (
        isinstance(expr, Op)
        and expr.type.finite
        and expr.name != "if"
        and any(not arg.type.finite and not isinstance(arg, Const) for arg in expr.args)
    )


def tests_in(exprs: Iterable[Expr]) -> list[Op]:
    return [part for part in walk(exprs) if isinstance(part, Op) and tests_a_number(part)]


def terms(quantity: Expr) -> list[Term]:
    parts = walk([quantity], lambda e: e.args if isinstance(e, Op) else ())
    return [part for part in parts if isinstance(part, Mean | Curve | Metric)]


def replace_terms(quantity: Expr, replacements: Mapping[Term, Expr]) -> Expr:
    if isinstance(quantity, Op):
        return evolve(quantity, args=tuple(replace_terms(arg, replacements) for arg in quantity.args))
    return replacements.get(quantity, quantity) if isinstance(quantity, Mean | Curve | Metric) else quantity


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    if isinstance(condition, Op) and condition.name == "and":
        return tuple(part for arg in condition.args for part in conjuncts(arg))
    return (condition,)


def conjunction(conditions: Iterable[Expr], word: str = "and") -> Expr:
    parts = tuple(conditions)
    return (
        parts[0]
        if len(parts) == 1
        else op(word, *parts)
        if parts
        else Const(Fraction(word == "and"), type=BINARY)
    )


def restricted(quantity: Expr, conditions: Iterable[Expr]) -> Expr:
    extra = tuple(conditions)
    return replace_terms(
        quantity, {t: evolve(t, given=tuple(dict.fromkeys(t.given + extra))) for t in terms(quantity)}
    )


def moved_to(quantity: Expr, role: Role) -> Expr:
    return replace_terms(quantity, {term: evolve(term, role=role) for term in terms(quantity)})


def variance(value: Expr, given: tuple[Expr, ...], role: Role) -> Expr:
    value = op("-", value, Const(value.type.origin)) if value.type.origin else value
    mean, square = Mean(value, given, role), Mean(op("^", value, Const(Fraction(2))), given, role)
    return Op("-", (square, op("*", mean, mean)), Type("real", limits=(0, math.inf)))

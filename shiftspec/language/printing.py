"""Expressions written back in the user's own names."""

from collections.abc import Iterable
from datetime import date, timedelta
from fractions import Fraction

from shiftspec.language.expr import (
    BLANK,
    COMPARISONS,
    Const,
    Curve,
    Expr,
    Mean,
    Metric,
    Number,
    Op,
    Variable,
    base_variables,
)

_BINDING = {
    "if": 0,
    "or": 1,
    "and": 2,
    "not": 3,
    "in": 4,
    **dict.fromkeys(COMPARISONS, 4),
    "+": 5,
    "-": 5,
    "*": 6,
    "/": 6,
    "neg": 7,
    "^": 8,
}
EPOCH = date(1970, 1, 1)


def number(value: Number) -> str:
    decimal = f"{float(value):.10g}"
    return str(value) if isinstance(value, Fraction) and Fraction(decimal) != value else decimal


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def level(label: str) -> str:
    return label if label.isidentifier() or label.removeprefix("-").isdecimal() else quoted(label)


def day(days: float) -> str:
    return (EPOCH + timedelta(days=int(days))).isoformat()


def show_all(exprs: Iterable[Expr]) -> str:
    return ", ".join(map(show, exprs))


def show_events(conditions: Iterable[Expr]) -> str:
    """A bare binary variable is written out, as `y = 1`."""

    def event(condition: Expr) -> str:
        negated = isinstance(condition, Op) and condition.name == "not"
        subject = condition.args[0] if isinstance(condition, Op) and negated else condition
        return (
            f"{subject.name} = {level(subject.type.levels[not negated])}"
            if isinstance(subject, Variable)
            else show(condition)
        )

    return " and ".join(map(event, conditions))


def show(expr: Expr, context: int = 0) -> str:
    match expr:
        case Const():
            return number(expr.value) if expr.label is None else level(expr.label)
        case Variable():
            return expr.name
        case Op():
            binding = _BINDING.get(expr.name, 9)
            text = _operation(expr, binding)
            return f"({text})" if binding < context else text
    prefix = "source." if expr.role == "source" else ""
    given = f" | {show_all(expr.given)}" if expr.given else ""
    match expr:
        case Mean():
            return prefix + (
                f"P({show(expr.of)}{given})" if expr.of.type.binary else f"E[{show(expr.of)}{given}]"
            )
        case Curve():
            return f"{prefix}{expr.name}({show(expr.score)}, {show(expr.label)}{given})"
        case Metric():
            return f"{prefix}{expr.name}({expr.model}{given})"


def _operation(expr: Op, binding: int) -> str:
    args = expr.args
    match expr.name:
        case "=" if isinstance(args[1], Const) and args[1].label == BLANK:
            return f"missing({show(args[0])})"
        case "if":
            return f"if {show(args[0])} then {show(args[1])} else {show(args[2])}"
        case "in":
            return f"{show(args[0], 5)} in {{{show_all(args[1:])}}}"
        case "not":
            return f"not {show(args[0], binding)}"
        case "neg":
            return f"-{show(args[0], binding)}"
        case "^":
            return f"{show(args[0], 9)}^{show(args[1], 9)}"
        case "value":
            return show(args[0], 9)
        case "bins":
            return f"bins({show_all(args[:2])})"
        case "max" if len(args) > 2 and isinstance(first := args[0], Op) and first.name == "component":
            return f"confidence({show_all(base_variables(args))})"
        case "month" | "week" | "year":
            return f"{expr.name}({show(args[0])})"
    if expr.name in _BINDING:
        return f" {expr.name} ".join([show(args[0], binding), *(show(a, binding + 1) for a in args[1:])])
    return f"{expr.name}({show_all(args)})"

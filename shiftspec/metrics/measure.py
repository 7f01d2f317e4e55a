"""The value of a quantity on weighted rows, and its gradient in their weights."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from shiftspec.language.arithmetic import SCALAR
from shiftspec.language.expr import KINKS, Const, Curve, Expr, Mean, Op, Role, Term, op, terms, walk
from shiftspec.language.printing import show, show_events
from shiftspec.law.rows import Array, Rows, totals
from shiftspec.metrics.curves import CURVES, Undefined

NEGLIGIBLE = 1e-13


class NoRows(Undefined):
    def __init__(self, conditions: Sequence[Expr]) -> None:
        super().__init__(f"no row has {show_events(conditions)}" if conditions else "there are no rows")


def conditions_of(term: Term) -> list[tuple[Expr, ...]]:
    """The events that must occur for a term to have a value."""
    if isinstance(term, Curve):
        labels = [term.label, op("not", term.label)][: 1 + CURVES[term.name].needs_negatives]
        return [(label, *term.given) for label in labels]
    return [term.given]


def _mass(rows: Rows, conditions: Sequence[Expr]) -> tuple[Array, Any]:
    inside = rows.mask(conditions)
    whole = rows.weight.sum()
    mass = (rows.weight * inside).sum() if conditions else whole
    if mass <= (0 if rows.exact else NEGLIGIBLE * whole):
        if (rows.weight[inside] < 0).any():
            raise Undefined(f"the estimated share with {show_events(conditions)} is not above 0")
        raise NoRows(conditions)
    return inside, mass


def _values(expr: Expr, rows: Rows, inside: Array) -> Array:
    values = np.where(inside, rows.numbers(expr), 0)
    broken = ~np.isfinite(values.astype(float, copy=False))
    if broken.any():
        if (rows.weight[broken] != 0).any():
            raise Undefined(f"`{show(expr)}` is blank or has no value in some rows")
        values[broken] = 0
    return values


def score_order(term: Curve, rows: Rows) -> tuple[Array, Array]:
    """The distinct scores, and each row's place among them. Sorting is the cost of a curve, so it is kept."""
    distinct, place = op("distinct", term.score), op("place", term.score)
    scores, places = rows.computed.get(distinct), rows.computed.get(place)
    if scores is None or places is None:
        scores, places = np.unique(rows[term.score].astype(float), return_inverse=True)
    return rows.keep(distinct, scores), rows.keep(place, places)


def weights_by_score(term: Curve, rows: Rows) -> tuple[Array, Array]:
    """The positive and the negative weight at each distinct score."""
    inside, label, (scores, place) = rows.mask(term.given), rows.mask([term.label]), score_order(term, rows)
    positive, negative = (
        totals(place, np.where(inside & side, rows.weight, 0), len(scores)) for side in (label, ~label)
    )
    return positive, negative


def _mean(term: Mean, rows: Rows) -> tuple[Any, Callable[[], Array]]:
    inside, mass = _mass(rows, term.given)
    is_scaled = rows.total is not None and not term.given
    mean = (_values(term.of, rows, inside) * rows.weight).sum() / (rows.total if is_scaled else mass)

    def gradient() -> Array:
        """Worked out afresh: a quantity can have a thousand terms, and each would hold its columns."""
        inside = rows.mask(term.given)
        values = _values(term.of, rows, inside)
        return np.asarray(values / rows.total if is_scaled else (values - mean) * inside / mass)

    return mean, gradient


def term_value(term: Term, rows: Rows) -> tuple[Any, Callable[[], Array]]:
    """A term's value, and a way to get its gradient."""
    if isinstance(term, Mean):
        return _mean(term, rows)
    assert isinstance(term, Curve)
    for conditions in conditions_of(term):
        _mass(rows, conditions)
    inside, label = rows.mask(term.given), rows.mask([term.label])
    _values(term.score, rows, inside)
    (scores, place), (positive, negative) = score_order(term, rows), weights_by_score(term, rows)
    used = ((positive != 0) | (negative != 0)) if rows.exact else np.isfinite(scores)
    rule, curve = CURVES[term.name], (scores[used], positive[used], negative[used], term.setting)
    value = rule.value(*curve)

    def gradient() -> Array:
        if_positive, if_negative = rule.slopes(*curve, value)
        at = np.minimum(place, len(if_positive) - 1)
        return np.asarray(np.where(label, if_positive[at], if_negative[at]) * inside)

    return value, gradient


def _partials(name: str, args: Sequence[float], value: float) -> Sequence[float]:
    first = args[0]
    match name:
        case "+" | "total":
            return [1] * len(args)
        case "average":
            return [1 / len(args)] * len(args)
        case "-":
            return [1, -1]
        case "*":
            return [args[1], first]
        case "/":
            return [1 / args[1], -value / args[1]]
        case "^":
            return [
                args[1] * first ** (args[1] - 1) if first else 0,
                value * math.log(first) if first > 0 else 0,
            ]
        case "min" | "max":
            return [float(place == args.index(value)) for place in range(len(args))]
    slopes: dict[str, Callable[[], float]] = {
        "neg": lambda: -1,
        "abs": lambda: math.copysign(1, first),
        "log": lambda: 1 / first,
        "exp": lambda: value,
        "sqrt": lambda: 0.5 / value if value else 0,
        "logit": lambda: 1 / (first * (1 - first)),
        "expit": lambda: value * (1 - value),
    }
    return [slopes[name]()]


def arithmetic_parts(quantity: Expr) -> list[Expr]:
    return list(walk([quantity], lambda part: part.args if isinstance(part, Op) else ()))


def is_kinked(quantity: Expr) -> bool:
    return any(isinstance(part, Op) and part.name in KINKS for part in arithmetic_parts(quantity))


@frozen(eq=False)
class Measured:
    quantity: Expr
    values: Mapping[Expr, Any]  # of each part that has one
    gradients: Mapping[Expr, Callable[[], Array]]

    @property
    def value(self) -> Any:
        return self.values[self.quantity]

    def sensitivities(self, of: Expr | None = None) -> dict[Expr, float]:
        """The derivative of the quantity, or of one of its parts, in each part beneath it."""
        parts = arithmetic_parts(self.quantity if of is None else of)
        slopes = dict.fromkeys(parts, 0.0) | {parts[-1]: 1.0}
        for part in reversed(parts):
            if isinstance(part, Op) and part in self.values:
                args = [arg for arg in part.args if arg in self.values]
                partials = _partials(
                    part.name, [float(self.values[arg]) for arg in args], float(self.values[part])
                )
                for arg, partial in zip(args, partials, strict=True):
                    slopes[arg] += slopes[part] * partial
        return slopes

    def term_gradients(self, of: Expr | None = None) -> Iterator[tuple[Term, Array]]:
        slopes = self.sensitivities(of)
        for term in terms(self.quantity if of is None else of):
            if term in self.gradients and slopes[term]:
                yield term, np.clip(slopes[term], -1e150, 1e150) * self.gradients[term]()


def measure(quantity: Expr, rows_of: Callable[[Term], Rows]) -> Measured:
    values: dict[Expr, Any] = {}
    gradients: dict[Expr, Callable[[], Array]] = {}
    failures: dict[Expr, Undefined] = {}
    for part in arithmetic_parts(quantity):
        try:
            if isinstance(part, Const):
                values[part] = part.value
            elif isinstance(part, Op):
                values[part] = _apply(part, values, failures)
            elif isinstance(part, Mean | Curve):
                values[part], gradients[part] = term_value(part, rows_of(part))
        except Undefined as reason:
            failures[part] = reason
    if quantity in failures:
        raise failures[quantity]
    return Measured(quantity, values, gradients)


def _apply(part: Op, values: Mapping[Expr, Any], failures: Mapping[Expr, Undefined]) -> Any:
    args = [values[arg] for arg in part.args if arg in values]
    if len(args) < len(part.args) and not (part.name == "average" and args):
        raise next(failures[arg] for arg in part.args if arg in failures)
    args = [float(arg) if isinstance(arg, np.floating) else arg for arg in args]
    if part.name == "sqrt" and -1e-9 < args[0] < 0:
        return 0.0
    try:
        return SCALAR[part.name](*args)
    except ZeroDivisionError:
        raise Undefined(f"it divides by `{show(part.args[-1])}`, which is 0") from None
    except (ValueError, OverflowError):
        raise Undefined(f"`{part.name}` has no value at {float(args[0]):.4g}") from None


def value_in(quantity: Expr, laws: Mapping[Role, Rows]) -> Any:
    return measure(quantity, lambda term: laws[term.role]).value

"""Values that no sampled row has, and that some world could."""

import math
from collections.abc import Sequence

import numpy as np

from shiftspec.language.expr import COMPARISONS, Const, Expr, Mean, Op, base_variables, walk
from shiftspec.law.rows import UNKNOWN, Array, Rows, crossed, merged, stack
from shiftspec.law.sample import Law

FAR = 1e9  # stands for an end of the line; a bound that feels it is no bound
_BALANCES = {"+", "-", "min", "max", *COMPARISONS}


def unknown_column(expr: Expr, length: int) -> Array:
    return (
        np.full(length, UNKNOWN, np.int16)
        if expr.type.finite
        else np.full((length, len(expr.type.levels)) if expr.type.vector else length, np.nan)
    )


def is_unknown(expr: Expr, values: Array) -> Array:
    return np.asarray(
        values == UNKNOWN if expr.type.finite else np.isnan(values.reshape(len(values), -1)).any(axis=1)
    )


def candidate_values(expr: Expr, tests: Sequence[Expr]) -> Array:
    """Every level, or for a number its limits and both sides of each cut: where a convex or stepped
    loss is extreme.
    """
    if expr.type.finite:
        return np.arange(len(expr.type.levels))
    if expr.type.vector:
        return np.eye(len(expr.type.levels))
    low, high = (float(end) if math.isfinite(end) else math.copysign(FAR, end) for end in expr.type.limits)
    cuts = [
        float(part.value)
        for part in walk(t for t in tests if expr in base_variables([t]))
        if isinstance(part, Const)
    ]
    points = np.array(
        [
            low,
            high,
            *(p for cut in cuts for p in (cut, np.nextafter(cut, -np.inf), np.nextafter(cut, np.inf))),
        ]
    )
    return np.unique(points[(points >= low) & (points <= high)])


def turning_points(rows: Rows, expr: Expr, losses: Sequence[Expr]) -> list[Array]:
    """For each row, values of a real `expr` at which one of these may be least or change its course.

    They are the row's other numbers, where the two sides of a sum or test balance, and a parabola's vertex.
    """
    known = {e: column for e, column in rows.columns.items() if expr not in base_variables([e])}

    def at(part: Expr, value: float) -> Array:
        return Rows({**known, expr: np.full(len(rows), value)}, rows.weight).numbers(part)

    def turns(part: Expr) -> bool:
        return expr in base_variables([part]) and rows.has(part)

    found = [np.zeros(len(rows)), *(c for e, c in known.items() if e.type.kind == "real" and c.ndim == 1)]
    with np.errstate(all="ignore"):
        for part in walk(losses):
            if isinstance(part, Op) and part.name in _BALANCES and len(part.args) == 2 and turns(part):
                sign = 1 if part.name == "+" else -1
                one, two = (at(part.args[0], v) + sign * at(part.args[1], v) for v in (1, 2))
                found.append(1 - one / (two - one))
            elif isinstance(part, Mean) and turns(part.of):
                one, two, three = (at(part.of, v) for v in (1, 2, 3))
                found.append(2 - (three - one) / (2 * (three - 2 * two + one)))
    kept: list[Array] = []
    for values in (np.where(np.abs(values) < FAR / 1e3, values, 0) for values in found):
        kept += [values] * (not any(np.allclose(values, other, 1e-9, 1e-9) for other in kept))
    return kept


def padded(law: Law, groups: Sequence[Expr], copies: int = 1) -> Law:
    """The same law with further rows of no weight: in each group, each value, `copies` times over.

    A number is left unknown, to be completed as in a gap.
    """
    extra = merged(law.rows, groups)[0]
    for expr in (expr for expr in law.rows.columns if expr not in groups):
        values = candidate_values(expr, ()) if expr.type.finite or expr.type.vector else np.array([np.nan])
        extra = crossed(extra, Rows({expr: values}, np.ones(len(values))))
    return law.extended(stack([extra.weighted(np.zeros(len(extra)))] * copies, law.rows.columns))

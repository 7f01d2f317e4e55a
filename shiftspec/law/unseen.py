"""Values that no sampled row has, and that some world could."""

import math
from collections.abc import Sequence

import numpy as np

from shiftspec.language.expr import Const, Expr, base_variables, walk
from shiftspec.law.rows import Array, Rows, crossed, merged, stack
from shiftspec.law.sample import Law

FAR = 1e9  # stands for an end of the line; a bound that feels it is no bound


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


def with_candidates(rows: Rows, exprs: Sequence[Expr], tests: Sequence[Expr]) -> Rows:
    for expr in exprs:
        values = candidate_values(expr, tests)
        rows = crossed(rows, Rows({expr: values}, np.ones(len(values))))
    return rows


def padded(law: Law, groups: Sequence[Expr], tests: Sequence[Expr], copies: int = 1) -> Law:
    """The same law with further rows of no weight: in each group, each candidate value, `copies` times
    over.
    """
    extra = with_candidates(
        merged(law.rows, groups)[0], [e for e in law.rows.columns if e not in groups], tests
    )
    rows = stack([law.rows, *[extra.weighted(np.zeros(len(extra)))] * copies], law.rows.columns)
    return Law(
        rows,
        lambda gradient, influence: law.pull(gradient[: len(law.rows)], influence),
        law.evidence,
        notes=law.notes,
    )

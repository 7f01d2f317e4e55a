"""Values that no sampled row has, and that some world could."""

from collections.abc import Sequence

import numpy as np

from shiftspec.language.expr import Expr
from shiftspec.law.rows import UNKNOWN, Array, Rows, crossed, merged, stack
from shiftspec.law.sample import Law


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


def every_level(expr: Expr) -> Array:
    """For a vector of chances, each certainty."""
    count = len(expr.type.levels)
    return np.arange(count) if expr.type.finite else np.eye(count)


def padded(law: Law, groups: Sequence[Expr], copies: int = 1) -> Law:
    """The same law with further rows of no weight: in each group, each value, `copies` times over.

    A number is left unknown, to be completed as in a gap.
    """
    extra = merged(law.rows, groups)[0]
    for expr in (expr for expr in law.rows.columns if expr not in groups):
        values = every_level(expr) if expr.type.finite or expr.type.vector else np.array([np.nan])
        extra = crossed(extra, Rows({expr: values}, np.ones(len(values))))
    return law.extended(stack([extra.weighted(np.zeros(len(extra)))] * copies, law.rows.columns))

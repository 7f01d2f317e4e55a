"""Laws in which some rows' values are unknown: a gap, or a blank outcome."""

from collections.abc import Sequence

import numpy as np

from shiftspec.language.expr import Expr
from shiftspec.law.rows import UNKNOWN, Array, Rows, first_of_each
from shiftspec.law.sample import Influence, Law, Worlds
from shiftspec.law.unseen import FAR, candidate_values, turning_points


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


class Completions:
    """Each row with an unknown value becomes one row for each candidate, and a world picks among them."""

    def __init__(
        self, inner: Worlds, unknown: Sequence[Expr], tests: Sequence[Expr], losses: Sequence[Expr]
    ) -> None:
        self.inner, self.unknown, self.losses = inner, unknown, losses
        rows = inner.centre.rows
        self.parent, self.count = np.arange(len(rows)), len(rows)
        self.far = np.zeros(len(rows), bool)
        for expr in unknown:
            rows = self.expand(rows, expr, tests)
        self.rows = rows
        self.starts = first_of_each(self.parent, self.count)
        near = (~self.far | (np.bincount(self.parent, ~self.far) == 0)[self.parent]) * 1.0
        self.centre = self.spread(inner.centre, near / np.bincount(self.parent, near)[self.parent])

    def expand(self, rows: Rows, expr: Expr, tests: Sequence[Expr]) -> Rows:
        lacking, fixed = is_unknown(expr, rows[expr]), candidate_values(expr, tests)
        own = turning_points(rows, expr, self.losses) if not (expr.type.finite or expr.type.vector) else []
        repeats = np.where(lacking, len(own) + len(fixed), 1)
        index = np.repeat(np.arange(len(rows)), repeats)
        choice = np.arange(len(index)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
        values = rows[expr][index].astype(np.int16 if expr.type.finite else np.float64)
        filled = lacking[index]
        values[filled] = fixed[np.maximum(choice[filled] - len(own), 0)]
        for place, column in enumerate(own):
            here = filled & (choice == place)
            values[here] = column[index[here]].clip(float(expr.type.limits[0]), float(expr.type.limits[1]))
        self.parent = self.parent[index]
        self.far = self.far[index] | (filled & (np.abs(values.reshape(len(index), -1)) >= FAR).any(axis=1))
        return Rows({**rows.take(index).columns, expr: values}, rows.weight[index])

    def spread(self, law: Law, chances: Array) -> Law:
        def pullback(gradient: Array, influence: Influence) -> None:
            law.pull(np.bincount(self.parent, gradient * chances, self.count), influence)

        extremes = tuple(
            Law(self.rows.weighted(far.rows.weight[self.parent] * chances)) for far in law.extremes
        )
        return Law(
            self.rows.weighted(law.rows.weight[self.parent] * chances),
            pullback,
            law.evidence,
            extremes=extremes,
            notes=law.notes,
        )

    def best(self, gain: Array) -> Law:
        most = np.maximum.reduceat(gain, self.starts)
        winners = np.flatnonzero(gain >= most[self.parent])
        chances = np.zeros(len(gain))
        chances[winners[first_of_each(self.parent[winners], self.count)]] = 1
        return self.spread(self.inner.best(most), chances)

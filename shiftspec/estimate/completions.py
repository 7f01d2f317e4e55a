"""Laws in which some rows' values are unknown: a gap, or a blank outcome."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from attrs import evolve

from shiftspec.language.expr import Expr, Variable, base_variables
from shiftspec.law.cells import condensed
from shiftspec.law.rows import UNKNOWN, Array, Rows, first_of_each
from shiftspec.law.sample import Influence, Law, Only, Sample, Worlds, normalised
from shiftspec.law.unseen import FAR, candidate_values, is_unknown, turning_points, unknown_column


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


def with_unknowns(sample: Sample, exprs: Iterable[Expr], blank: Collection[Variable]) -> Sample:
    """What is computed from an unknown value is unknown."""
    rows, columns = sample.rows, {}
    for expr in (expr for expr in exprs if expr not in rows.columns and rows.has(expr)):
        if lacking := [v for v in base_variables([expr]) if v in blank]:
            columns[expr] = np.where(
                rows.blank_in(lacking), UNKNOWN if expr.type.finite else np.nan, rows[expr]
            )
    return sample.with_columns(columns) if columns else sample


def as_they_are(
    sample: Sample, keep: Sequence[Expr], blank: Collection[Variable], tests: Sequence[Expr]
) -> Only:
    """These rows with whatever they record, and the rest unknown."""
    shown = [expr for expr in keep if sample.rows.has(expr)]
    law = normalised(condensed(with_unknowns(sample, shown, blank).law, shown, tests))
    columns = {e: law.rows[e] if e in shown else unknown_column(e, len(law.rows)) for e in keep}
    known = not any(is_unknown(expr, column).all() for expr, column in columns.items())
    return Only(evolve(law, rows=Rows(columns, law.rows.weight), evidence=law.evidence if known else ()))

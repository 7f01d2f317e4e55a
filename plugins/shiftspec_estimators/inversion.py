"""Unmixing row by row, where the channel is the same in every stratum (Rogan and Gladen, 1978)."""

import numpy as np
from attrs import evolve

from shiftspec.plugin import (
    Array,
    Influence,
    Law,
    Plan,
    Samples,
    Uncovered,
    Unmix,
    Unsupported,
    base_variables,
    crossed,
    merged,
    show_all,
)
from shiftspec_estimators.shapes import places_in


def has_one_channel(step: Unmix) -> bool:
    """Whether real strata appear only on the side that is seen."""
    equation = step.equations[0]
    read = base_variables(e for part in equation.channel.steps for e in part.factor.variables)
    real = base_variables(expr for expr in step.strata if not expr.type.finite)
    is_finite = all(expr.type.finite for expr in (*step.hidden, *equation.signal))
    return is_finite and bool(real) and set(read).isdisjoint(base_variables(step.strata))


def by_inversion(seen: Law, step: Unmix, plan: Plan, samples: Samples) -> Law:
    """Each row takes every hidden value, with the weights in its signal's column of the inverse channel."""
    signal, both = step.equations[0].signal, (*step.equations[0].signal, *step.hidden)
    if not set(base_variables(plan.keep)).isdisjoint(base_variables(signal)):
        raise Unsupported(f"{show_all(signal)} is used up in unmixing, and the claim reads it too")
    inner = step.equations[0].channel
    channel = samples.law(evolve(inner, given=step.hidden, keep=both))
    (signals, lines), (values, columns) = (merged(channel.rows, exprs) for exprs in (signal, step.hidden))
    matrix = np.zeros((len(signals), len(values)))
    np.add.at(matrix, (lines, columns), channel.rows.weight / values.weight[columns])
    own, total = places_in(seen.rows, signals, signal), seen.rows.weight.sum()
    if own.min() < 0 or np.linalg.matrix_rank(matrix, tol=1e-6) < len(values):
        raise Uncovered(f"the channel does not explain {show_all(signal)}, or tell the hidden values apart")
    inverse, mass = np.linalg.pinv(matrix), seen.rows.weight / total

    def pullback(gradient: Array, influence: Influence) -> None:
        influence.is_additive = True
        table = gradient.reshape(len(own), -1)
        expected = (table * inverse.T[own]).sum(axis=1)
        seen.pull((expected - mass @ expected) / total, influence)
        gains = np.array([np.bincount(own, mass * column, len(signals)) for column in table.T])
        worth = -inverse.T @ gains @ inverse.T
        channel.pull(
            (worth - (worth * matrix).sum(axis=0))[lines, columns] / values.weight[columns], influence
        )

    carried = seen.rows.take(slice(None), [expr for expr in plan.keep if seen.rows.has(expr)])
    rows = crossed(carried, values).weighted((mass[:, None] * inverse.T[own]).ravel())
    return Law(rows, pullback, seen.evidence)

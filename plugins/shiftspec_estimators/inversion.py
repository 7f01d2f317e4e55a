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


def goes_row_by_row(step: Unmix) -> bool:
    """Strata that are real, or not those that the channel is laid out for, cannot be taken one at a time."""
    laid_out = set(step.equations[0].channel.given) - set(step.hidden)
    is_finite = all(expr.type.finite for expr in (*step.strata, *laid_out))
    return step.has_one_channel and not (is_finite and laid_out >= set(step.strata))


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

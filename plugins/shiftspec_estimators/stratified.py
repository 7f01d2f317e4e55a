"""Borrowing cell by cell, with no model."""

import numpy as np
from attrs import evolve, frozen

from shiftspec.plugin import (
    Augmented,
    Conditional,
    Law,
    Plan,
    Sample,
    Samples,
    Take,
    matched,
    outcomes_of,
    share,
    shared_groups,
    show_all,
    with_unmatched,
)
from shiftspec_estimators.direct import whole_factor
from shiftspec_estimators.shapes import is_small, not_one_factor, not_shared, two_sides


def by_cells(upstream: Law, donor: Sample, step: Take, plan: Plan) -> Law:
    mine, theirs, count = shared_groups(upstream.rows, donor.rows, step.factor.given)
    demand = np.bincount(mine, upstream.rows.weight, count) / upstream.rows.weight.sum()
    unmatched = np.abs(demand[np.bincount(theirs, donor.weight, count) == 0])
    if not is_small(step.factor.of) or not_shared(step, plan.keep) or unmatched.sum() > 0.1:
        with_given = evolve(plan, keep=tuple(dict.fromkeys([*plan.keep, *step.factor.given])))
        law = matched(upstream, donor.law, step.factor, with_given.keep, plan.tests)
        can_vary = not (is_small(step.factor.of) or not_shared(step, plan.keep))
        return whole_factor(law, step, with_given) if can_vary else law
    outcomes, observed = outcomes_of(donor.rows, step.factor.of)
    table = np.bincount(theirs * len(outcomes) + observed, donor.weight, count * len(outcomes)).reshape(
        count, -1
    )
    masses = table.sum(axis=1)
    overall = table.sum(axis=0) / masses.sum()
    chances = np.where(masses[:, None] > 0, share(table, masses[:, None]), overall)
    sizes = share(masses**2, np.bincount(theirs, donor.squares, count))[:, None]
    doubt = (sizes * chances + overall) / (sizes + 1)
    fit = Conditional(
        outcomes,
        observed,
        chances[mine],
        chances[theirs],
        share(demand, masses)[theirs] * masses.sum(),
        doubt[theirs],
    )
    law = Augmented(upstream, donor, fit, plan.keep, plan.tests).centre
    return with_unmatched(law, float(np.linalg.norm(unmatched)))


@frozen
class Stratified:
    """Takes the borrowed factor within each cell of its finite conditions."""

    def declines(self, plan: Plan) -> str | None:
        if plan.borrowed and (real := [expr for expr in plan.borrowed.factor.given if not expr.type.finite]):
            return f"it needs finite strata, and {show_all(real)} is not finite"
        return not_one_factor(plan)

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Law:
        return by_cells(*two_sides(plan, samples), plan)

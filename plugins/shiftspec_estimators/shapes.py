"""The shapes of plan that several estimators share."""

import math
from collections.abc import Sequence

import numpy as np

from shiftspec.plugin import (
    MOST_OUTCOMES,
    Array,
    Expr,
    Law,
    Plan,
    Rows,
    Sample,
    Samples,
    Take,
    crossed,
    every_combination,
    shared_groups,
    show_all,
)

NOT_ONE_FACTOR = (
    "it completes one sample's rows with one factor from another, and this plan is not of that kind"
)


def is_small(exprs: Sequence[Expr]) -> bool:
    return (
        all(expr.type.finite for expr in exprs)
        and math.prod(len(expr.type.levels) for expr in exprs) <= MOST_OUTCOMES
    )


def not_one_factor(plan: Plan) -> str | None:
    return NOT_ONE_FACTOR if plan.partial or plan.borrowed is None else None


def not_shared(step: Take, keep: Sequence[Expr]) -> str | None:
    """Residuals and weights live on the donor's rows, so those must have all that the claim reads."""
    lacking = [expr for expr in keep if expr not in step.shown]
    return f"it needs {show_all(lacking)} to be tied to the borrowed factor" if lacking else None


def opening(plan: Plan, law: Law) -> Law:
    """The first step's law, for each value of whatever the plan is conditional on and that law ignores."""
    absent = [expr for expr in plan.given if not law.rows.has(expr)]
    if not absent:
        return law
    options = every_combination(absent)
    return Law(
        crossed(law.rows, options),
        lambda g, influence: law.pull(g.reshape(-1, len(options)).sum(axis=1), influence),
        law.evidence,
    )


def two_sides(plan: Plan, samples: Samples) -> tuple[Law, Sample, Take]:
    first, second = plan.steps
    assert isinstance(first, Take) and isinstance(second, Take)
    return opening(plan, samples[first].law), samples[second], second


def not_reweightable(plan: Plan) -> str | None:
    if plan.borrowed is None or plan.partial:
        return not_one_factor(plan)
    return not_shared(plan.borrowed, plan.keep)


def not_modelled(plan: Plan) -> str | None:
    """A factor with few values can be fitted, and then needs nothing else from the donor's rows."""
    return (
        None
        if plan.borrowed and not plan.partial and is_small(plan.borrowed.factor.of)
        else not_reweightable(plan)
    )


def places_in(rows: Rows, table: Rows, exprs: Sequence[Expr]) -> Array:
    """Each row's place in a table of values; -1 if it has none."""
    mine, theirs, count = shared_groups(rows, table, exprs)
    places = np.full(count, -1)
    places[theirs] = np.arange(len(table))
    return np.asarray(places[mine])

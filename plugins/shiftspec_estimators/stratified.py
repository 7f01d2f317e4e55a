"""Borrowing cell by cell, with no model."""

from functools import cache, partial

import numpy as np
from attrs import evolve, frozen

from shiftspec.plugin import (
    Array,
    Augmented,
    Conditional,
    Factor,
    Law,
    Plan,
    Sample,
    Samples,
    Slack,
    Take,
    Worlds,
    matched,
    outcomes_of,
    share,
    shared_groups,
    show_all,
    with_unmatched,
)
from shiftspec_estimators.direct import reweightings, whole_factor
from shiftspec_estimators.shapes import is_small, not_one_factor, not_shared, two_sides

PRIOR_ROWS = 1, 50  # the least and the most that other cells count for in one
THINNEST = 0.5


def _prior_rows(chances: Array, sizes: Array, overall: Array) -> float:
    """The more alike the cells are, the more the others say about each."""
    seen, spread = sizes > 0, float(overall @ (1 - overall))
    excess = sizes @ ((chances - overall) ** 2).sum(axis=1) / max(spread, 1e-12) - seen.sum() + 1
    return float(np.clip((sizes[seen] - 1).sum() / max(excess, 1e-12) - 1, *PRIOR_ROWS))


def _units(donor: Sample, theirs: Array) -> tuple[Array | None, Array]:
    """A cluster's rows in one cell are drawn together. Each row's such unit, if any, and what that weighs."""
    if donor.cluster is None:
        return None, share(donor.squares, donor.weight)
    keys = donor.cluster * (int(theirs.max()) + 1) + theirs.astype(np.int64)
    unit = np.unique(keys, return_inverse=True)[1]
    return unit, np.bincount(unit, donor.weight)[unit]


def _sizes(donor: Sample, theirs: Array, masses: Array, each: Array) -> Array:
    return share(masses**2, np.bincount(theirs, donor.weight * each, len(masses)))


def _held_out(fit: Conditional, donor: Sample, mine: Array, theirs: Array, chances: Array) -> Conditional:
    """Each row's chances from the other units, drawn towards the other cells.

    A bound is concave in the chances, so at a thin cell's own noisy shares it falls short. Its tangent at a
    guess that does not follow the row can only lie outside it.
    """
    masses, (unit, each) = np.bincount(theirs, donor.weight, len(chances)), _units(donor, theirs)
    overall, sizes = masses @ chances / masses.sum(), _sizes(donor, theirs, masses, each)
    weight = each if unit is None else donor.weight
    own = (fit.observed[:, None] == np.arange(len(overall))) * weight[:, None]
    own = own if unit is None else np.column_stack([np.bincount(unit, part)[unit] for part in own.T])
    guesses = np.maximum((sizes[:, None] * chances)[theirs] - own * share(sizes, masses)[theirs, None], 0)
    guesses += _prior_rows(chances, sizes, overall) * overall
    guesses /= guesses.sum(axis=1, keepdims=True)
    means = np.column_stack([np.bincount(theirs, donor.weight * guess, len(sizes)) for guess in guesses.T])
    means = np.where(masses[:, None] > 0, share(means, masses[:, None]), overall)
    return evolve(fit, upstream=means[mine], donor=guesses)


def _for_thin_cells(law: Law, step: Take, thinness: float, slack: Slack) -> Worlds:
    """The k rows of a cell show only about k - 1 parts in k of what slack can do there.

    They show much less if it favours a tail thinner than one row. Then it is applied to all cells as one.
    """
    if thinness > THINNEST / (1 if slack.kind == "tv" else (1 + slack.size) / 1.2):
        return reweightings(law, evolve(step, factor=Factor(step.factor.variables)), slack, step.factor.given)
    assert law.vary is not None
    size, more = float(slack.size), 1 / (1 - thinness)
    return law.vary(Slack(slack.kind, min(size * more, 1) if slack.kind == "tv" else size**more))


def by_cells(upstream: Law, donor: Sample, step: Take, plan: Plan) -> Law:
    mine, theirs, count = shared_groups(upstream.rows, donor.rows, step.factor.given)
    demand = np.bincount(mine, upstream.rows.weight, count) / upstream.rows.weight.sum()
    masses = np.bincount(theirs, donor.weight, count)
    each, unmatched = _units(donor, theirs)[1], np.abs(demand[masses == 0])
    sizes = _sizes(donor, theirs, masses, each)
    if not is_small(step.factor.of) or not_shared(step, plan.keep) or unmatched.sum() > 0.1:
        with_given = evolve(plan, keep=tuple(dict.fromkeys([*plan.keep, *step.factor.given])))
        law = matched(upstream, donor.law, step.factor, with_given.keep, plan.tests)
        if is_small(step.factor.of) or not_shared(step, plan.keep):
            return law
        law, thinness = whole_factor(law, step, with_given), float(share(demand, sizes).sum())
        return law if donor.exact else evolve(law, vary=partial(_for_thin_cells, law, step, thinness))
    outcomes, observed = outcomes_of(donor.rows, step.factor.of)
    table = np.bincount(theirs * len(outcomes) + observed, donor.weight, count * len(outcomes)).reshape(
        count, -1
    )
    overall = table.sum(axis=0) / masses.sum()
    chances = np.where(masses[:, None] > 0, share(table, masses[:, None]), overall)
    counts = _sizes(donor, theirs, masses, share(donor.squares, donor.weight))[:, None]
    doubt = (counts * chances + overall) / (counts + 1)
    # A heavy unit swells its own cell's mass, and so would count for too little.
    others = masses[theirs] + (0 if donor.exact else share(masses, sizes)[theirs] - each)
    fit = Conditional(
        outcomes,
        observed,
        chances[mine],
        chances[theirs],
        share(demand[theirs], others) * masses.sum(),
        doubt[theirs],
    )
    held_out = cache(partial(_held_out, fit, donor, mine, theirs, chances))
    unswayed = None if donor.cluster is None else held_out().donor
    plain = Augmented(upstream, donor, evolve(fit, unswayed=unswayed), plan.keep, plan.tests)

    @cache
    def for_slack() -> Augmented:
        return plain if donor.exact else evolve(plain, fit=held_out())

    law = evolve(plain.centre, vary=lambda slack: for_slack().with_slack(slack))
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

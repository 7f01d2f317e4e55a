"""An outcome model corrected by reweighted residuals: right if either the model or the weights are."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from attrs import evolve, frozen

from shiftspec.plugin import (
    Array,
    Augmented,
    Conditional,
    Encoder,
    Expr,
    Factor,
    Law,
    Plan,
    Sample,
    Samples,
    Take,
    as_sample,
    basis_for,
    calibrated,
    classify,
    density_ratio,
    normalised,
    outcomes_of,
    regress,
)
from shiftspec_estimators.direct import reweightings
from shiftspec_estimators.shapes import is_small, not_modelled, not_shared, two_sides


def fitted_chances(upstream: Law, donor: Sample, step: Take, seed: int) -> Conditional:
    outcomes, observed = outcomes_of(donor.rows, step.factor.of)
    key = "chances", step.factor, step.hints, seed
    if key not in donor.fits:
        model = classify(donor, observed, len(outcomes), step.factor.given, step.hints, seed)
        donor.fits[key] = model, model.own()
    model, own = donor.fits[key]
    leverage = max(regression.leverage for regression in model.predictor.regressions[:3])
    ratio = density_ratio(donor, as_sample(upstream), step.factor.given, seed)
    return Conditional(
        outcomes,
        observed,
        model(upstream.rows),
        own,
        ratio.for_residuals(leverage),
        fitted_part=ratio.fitted_part,
    )


def by_calibration(upstream: Law, donor: Sample, step: Take, plan: Plan, ratio: Array, seed: int) -> Law:
    basis = basis_for(donor, step.factor.of, step.factor.given, step.hints, plan.keep, seed)
    law = calibrated(upstream, donor, ratio, basis, plan.keep, plan.tests)
    # Slack on a factor is at most that slack on the whole law, which gives outer bounds.
    positive = normalised(law.reweighted(np.maximum(law.rows.weight, 0), law.pullback))
    whole, fixed = (
        evolve(step, factor=Factor(plan.keep)),
        [e for e in plan.keep if upstream.rows.has(e) and e not in step.factor.of],
    )
    return evolve(law, vary=partial(reweightings, positive, whole, fixed=fixed))


def with_lookalikes(upstream: Law, donor: Sample, step: Take, lacking: Sequence[Expr], seed: int) -> Sample:
    """Each donor row takes what it lacks from an upstream row with the same prediction of it (Little, 1988).

    Only the correction of the outcome model rests on this match, so a poor one costs little.
    """
    pool, key = as_sample(upstream), min(lacking, key=lambda expr: expr.type.finite)
    values = Encoder([key], (), [pool.rows], every_level=True)(pool.rows, slice(None))[0]
    model, random = regress(pool, [values], step.factor.given, (), seed), np.random.default_rng(seed)
    theirs, mine = (model.margins(s.rows)[:, 0] + 1e-6 * random.normal(size=len(s)) for s in (pool, donor))
    order = np.argsort(theirs)
    match = order[np.searchsorted(theirs[order], mine).clip(max=len(order) - 1)]
    return donor.with_columns(pool.rows.take(match, lacking).columns)


def doubly_robust(upstream: Law, donor: Sample, step: Take, plan: Plan, seed: int) -> Law:
    if not is_small(step.factor.of) or (plan.lends and not not_shared(step, plan.keep)):
        ratio = density_ratio(donor, as_sample(upstream), step.factor.given, seed).balanced
        return by_calibration(upstream, donor, step, plan, ratio, seed)
    chances = fitted_chances(upstream, donor, step, seed)
    if lacking := [expr for expr in plan.keep if expr not in step.shown and upstream.rows.has(expr)]:
        donor = with_lookalikes(upstream, donor, step, lacking, seed)
    return Augmented(upstream, donor, chances, plan.keep, plan.tests).centre


@frozen
class DoublyRobust:
    """Cross-fits an outcome model and a density ratio; it is right if either is."""

    def declines(self, plan: Plan) -> str | None:
        return not_modelled(plan)

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Law:
        return doubly_robust(*two_sides(plan, samples), plan, seed)

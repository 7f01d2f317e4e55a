"""An outcome model corrected by reweighted residuals: right if either the model or the weights are."""

from functools import partial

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
    Take,
    as_sample,
    basis_for,
    calibrated,
    classify,
    discriminate,
    normalised,
    outcomes_of,
)
from shiftspec_estimators.direct import reweightings
from shiftspec_estimators.shapes import is_small, not_reweightable, two_sides


def fitted_chances(upstream: Law, donor: Sample, step: Take, ratio: Array, seed: int) -> Conditional:
    outcomes, observed = outcomes_of(donor.rows, step.factor.of)
    key = "chances", step.factor, step.hints, seed
    if key not in donor.fits:
        model = classify(donor, observed, len(outcomes), step.factor.given, step.hints, seed)
        donor.fits[key] = model, model.own()
    model, own = donor.fits[key]
    return Conditional(outcomes, observed, model(upstream.rows), own, ratio)


def by_calibration(upstream: Law, donor: Sample, step: Take, plan: Plan, ratio: Array, seed: int) -> Law:
    basis = basis_for(donor, step.factor.of, step.factor.given, step.hints, plan.keep, seed)
    law = calibrated(upstream, donor, ratio, basis, plan.keep, plan.tests)
    # Slack on a factor is at most that slack on the whole law, which gives outer bounds.
    positive = normalised(law.reweighted(np.maximum(law.rows.weight, 0), law.pullback))
    return evolve(law, vary=partial(reweightings, positive, evolve(step, factor=Factor(plan.keep))))


def doubly_robust(upstream: Law, donor: Sample, step: Take, plan: Plan, seed: int) -> Law:
    ratio = discriminate(donor, as_sample(upstream), step.factor.given, seed).ratio
    if is_small(step.factor.of):
        return Augmented(
            upstream, donor, fitted_chances(upstream, donor, step, ratio, seed), plan.keep, plan.tests
        ).centre
    return by_calibration(upstream, donor, step, plan, ratio, seed)


@frozen
class DoublyRobust:
    """Cross-fits an outcome model and a density ratio; it is right if either is."""

    def declines(self, plan: Plan) -> str | None:
        return not_reweightable(plan)

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Law:
        return doubly_robust(*two_sides(plan, samples), plan, seed)

"""The target's rows, completed by a fitted model of the borrowed factor."""

import numpy as np
from attrs import frozen

from shiftspec.plugin import (
    Array,
    Evidence,
    Influence,
    Law,
    Plan,
    Sample,
    Samples,
    Take,
    classify,
    condensed,
    crossed,
    outcomes_of,
)
from shiftspec_estimators.doubly_robust import by_calibration
from shiftspec_estimators.shapes import is_small, not_modelled, two_sides

CAVEAT = "The interval takes the fitted outcome model's form to be right."


def by_regression(upstream: Law, donor: Sample, step: Take, plan: Plan, seed: int) -> Law:
    outcomes, observed = outcomes_of(donor.rows, step.factor.of)
    model = classify(donor, observed, len(outcomes), step.factor.given, step.hints, seed)
    chances, mass = model(upstream.rows).astype(np.float64), upstream.rows.weight / upstream.rows.weight.sum()
    carried = upstream.rows.take(
        slice(None), [expr for expr in plan.keep if expr not in step.factor.of and upstream.rows.has(expr)]
    )

    def pullback(gradient: Array, influence: Influence) -> None:
        table = gradient.reshape(chances.shape)
        expected = (table * chances).sum(axis=1)
        upstream.pull((expected - mass @ expected) / upstream.rows.weight.sum(), influence)
        for outcome, regression in zip(model.seen, model.predictor.regressions, strict=True):
            tilt = (
                mass
                * chances[:, outcome]
                * (table[:, outcome] - expected)
                * (1 if len(model.seen) == 1 else 1 - chances[:, outcome])
            )
            pull = np.sum(
                [regression.design_for(x) @ tilt[part] for part, x in model.predictor.batches(upstream.rows)],
                axis=0,
            )
            direction = np.linalg.solve(regression.hessian, pull)
            influence.add(
                donor,
                model.predictor.training.spread((direction @ regression.design) * regression.residuals)[0],
            )
            # Shrinkage trades variance for bias, which adds up where the shift follows the coefficients.
            pulled_back = direction @ (regression.penalty * regression.coefficients)
            influence.unseen += float(direction**2 @ regression.penalty + pulled_back**2)

    rows = crossed(carried, outcomes).weighted((chances * mass[:, None]).ravel())
    return condensed(
        Law(rows, pullback, (Evidence(donor, np.ones(len(donor))),), notes=(*upstream.notes, CAVEAT)),
        plan.keep,
        plan.tests,
    )


@frozen
class OutcomeRegression:
    """Averages a fitted outcome model over the target's rows."""

    def declines(self, plan: Plan) -> str | None:
        return not_modelled(plan)

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Law:
        upstream, donor, step = two_sides(plan, samples)
        if is_small(step.factor.of):
            return by_regression(upstream, donor, step, plan, seed)
        return by_calibration(upstream, donor, step, plan, np.ones(len(donor)), seed)

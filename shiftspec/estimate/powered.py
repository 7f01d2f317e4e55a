"""Labelled rows, helped by unlabelled ones (prediction-powered inference; Angelopoulos, Duchi and Zrnic,
2023).

A model of the outcome fills in the unlabelled rows, and the labelled rows correct it. That needs no
invariance. The result is blended with the labels' own estimate in the proportion that has the least variance.
"""

import numpy as np
from attrs import evolve

from shiftspec.estimate.evaluation import Estimate
from shiftspec.estimate.execution import Executor, Fit
from shiftspec.estimate.extremes import Point
from shiftspec.estimate.intervals import influence_on
from shiftspec.estimate.support import SEED
from shiftspec.identify.planner import Route
from shiftspec.language.expr import REAL, Expr, Variable, base_variables
from shiftspec.law.borrowing import MOST_OUTCOMES, Augmented, Conditional, outcomes_of
from shiftspec.law.rows import stack
from shiftspec.law.sample import Influence, Law, Only, Sample
from shiftspec.learn.calibration import basis_for, calibrated
from shiftspec.learn.fitting import classify, regress
from shiftspec.metrics.curves import Undefined
from shiftspec.plan import Take

FEWEST_LABELS = 20
REASON = "unlabelled rows sharpen the labelled ones, with no assumption"


def _with_source_guess(
    executor: Executor, samples: list[Sample], outcome: Expr, given: list[Expr], hints: list[Expr]
) -> list[Sample]:
    """What the source learnt is one more covariate. If it is wrong here, the labels will ignore it."""
    for seen in executor.setting.observations:
        if (
            seen.role == "source"
            and seen.name in executor.drawn
            and outcome in seen.variables
            and outcome not in seen.blank
        ):
            source, shared = executor.drawn[seen.name], [expr for expr in given if expr in seen.variables]
            if len(shared) > 1 and (outcome.type.binary or outcome.type.kind == "real"):
                known = [hint for hint in hints if hint in shared]
                guess = Variable("the source's guess", REAL)
                model = (
                    classify(source, source.rows[outcome], 2, shared, known, SEED).predictor
                    if outcome.type.binary
                    else regress(source, [source.rows[outcome]], shared, known, SEED)
                )
                hints.append(guess)
                return [s.with_columns({guess: model.margins(s.rows)[:, 0]}) for s in samples]
    return samples


def _assisted(executor: Executor, step: Take, keep: tuple[Expr, ...]) -> Law | None:
    labelled, setting = executor.sample_for(step), executor.setting
    own = next((seen for seen in setting.observations if seen.name == step.origin), None)
    if own is None or own.selected_on or len(labelled) < FEWEST_LABELS or (own.blank and not step.complete):
        return None
    pools = [
        (seen, executor.drawn[seen.name])
        for seen in setting.observations
        if seen.role == own.role
        and seen.name in executor.drawn
        and not seen.selected_on
        and (seen is not own or step.complete)
    ]
    for seen, pool in sorted(pools, key=lambda found: -found[1].size):
        given: list[Expr] = [v for v in seen.variables if v in own.variables and v not in seen.blank]
        hidden = [expr for expr in keep if not set(base_variables([expr])) <= set(given)]
        if given and hidden and pool.size > 1.2 * labelled.size:
            hints: list[Expr] = [
                model.output for model in setting.spec.models.values() if model.output in given
            ]
            labelled, pool = _with_source_guess(executor, [labelled, pool], hidden[0], given, hints)
            ratio = np.ones(len(labelled))
            if (
                not all(expr.type.finite for expr in hidden)
                or np.prod([len(expr.type.levels) for expr in hidden]) > MOST_OUTCOMES
            ):
                return calibrated(
                    pool.law,
                    labelled,
                    ratio,
                    basis_for(labelled, hidden, given, hints, keep, SEED),
                    keep,
                    executor.tests,
                )
            outcomes, observed = outcomes_of(labelled.rows, hidden)
            model = classify(labelled, observed, len(outcomes), given, hints, SEED)
            return Augmented(
                pool.law,
                labelled,
                Conditional(outcomes, observed, model(pool.rows), model.own(), ratio),
                keep,
                executor.tests,
            ).centre
    return None


def _between(first: Law, second: Law, part: float, keep: tuple[Expr, ...]) -> Law:
    weights = [
        share * law.rows.weight / law.rows.weight.sum() for share, law in ((1 - part, first), (part, second))
    ]

    def pullback(gradient: np.ndarray, influence: Influence) -> None:
        for law, share, own in zip(
            (first, second), (1 - part, part), np.split(gradient, [len(first.rows)]), strict=True
        ):
            total = law.rows.weight.sum()
            law.pull(share * (own - own @ law.rows.weight / total) / total, influence)

    return Law(
        stack([first.rows, second.rows], keep).weighted(np.concatenate(weights)), pullback, first.evidence
    )


def with_unlabelled_rows(executor: Executor, route: Route, plain: Estimate) -> Estimate:
    """Never wider than the labels alone."""
    plans = [plan for plan in route.distinct_plans if plan.role == "target"]
    if len(plans) != 1 or len(plans[0].steps) != 1 or not plain.is_point:
        return plain
    plan, fit = executor.prepared(plans[0])[0], plain.main
    (step,) = plan.steps
    if not isinstance(step, Take) or step.role != "target" or not isinstance(fit.worlds, Only):
        return plain
    if (plan, "assisted") not in executor.laws:
        executor.laws[plan, "assisted"] = _assisted(executor, step, plan.keep)
    if (assisted := executor.laws[plan, "assisted"]) is None:
        return plain

    def blended(part: float) -> Estimate:
        law = _between(fit.worlds.centre, assisted, part, plan.keep)
        powered = Fit(Only(law), evolve(fit.choice, name="prediction_powered", reason=REASON))
        return evolve(plain, fits={term: powered if own is fit else own for term, own in plain.fits.items()})

    def variance(point: Point) -> float:
        return influence_on(point).variance()[0]

    try:
        none, half, whole = (variance(found.point(0)) for found in (plain, blended(0.5), blended(1)))
        curve = 2 * (none + whole) - 4 * half
        best = blended(
            float(np.clip((none - whole + curve) / (2 * curve), 0, 1))
            if curve > 1e-300
            else float(whole < none)
        )
        return min(plain, best, key=lambda found: found.interval[1] - found.interval[0])
    except Undefined:
        return plain

"""What changed between the source and a target: in the variables, and in performance.

No verdict depends on it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
from attrs import evolve

from shiftspec.decide.study import Study
from shiftspec.estimate.contrasts import Contrast
from shiftspec.estimate.evaluation import NO_ESTIMATE, estimate
from shiftspec.estimate.extremes import Point
from shiftspec.estimate.intervals import spread_of
from shiftspec.estimate.support import SEED
from shiftspec.findings import Change, Comparison, Drift, Figure
from shiftspec.identify.planner import Planner
from shiftspec.identify.questions import Question
from shiftspec.language.expr import (
    BINARY,
    PROBABILITY,
    REAL,
    Curve,
    Expr,
    Mean,
    Role,
    Variable,
    base_variables,
    causes,
    moved_to,
    op,
    roots,
    terms,
)
from shiftspec.language.spec import Assumption, Factor, Invariance
from shiftspec.law import quantiles
from shiftspec.law.rows import Rows, stack
from shiftspec.law.sample import Influence, Law, Sample
from shiftspec.learn.fitting import discriminate, thinned
from shiftspec.metrics.measure import measure

FALSE_ALARMS = 0.05  # for all the variables of a spec together
MOST_VARIABLES = 100
DRIFT_ROWS = 20_000
CROSS_FITTING_EXCESS = 1.4  # held-out scores share their training rows, which at most doubles the variance


def _effect(variable: Expr, source: Sample, target: Sample) -> tuple[float, float | None]:
    values = [sample.rows[variable] for sample in (source, target)]
    weights = [sample.weight / sample.weight.sum() for sample in (source, target)]
    if variable.type.vector:
        spread = np.nanstd(values[0], axis=0)
        shifts = np.divide(
            weights[1] @ np.nan_to_num(values[1]) - weights[0] @ np.nan_to_num(values[0]),
            spread,
            out=np.zeros(len(spread)),
            where=spread > 0,
        )
        values = [column[:, np.abs(shifts).argmax()] for column in values]
    _levels, codes = np.unique(np.concatenate(values), return_inverse=True)
    excess = np.bincount(codes, np.concatenate([-weights[0], weights[1]]))
    if variable.type.finite:
        return float(np.abs(excess).max()), None
    known = [~np.isnan(column) for column in values]
    if not all(w[k].sum() for w, k in zip(weights, known, strict=True)):
        return 1.0, None
    old, new = (
        np.average(column[k], weights=w[k]) for column, w, k in zip(values, weights, known, strict=True)
    )
    spread = math.sqrt(np.average((values[0][known[0]] - old) ** 2, weights=weights[0][known[0]]))
    return float(np.abs(np.cumsum(excess)).max()), float(new - old) / spread if spread > 1e-9 * abs(
        old
    ) else None


def _jointly(source: Sample, target: Sample, variables: Sequence[Expr], risk: float) -> Drift:
    """How well a cross-fitted classifier tells the two samples apart."""
    predictor = discriminate(source, target, variables, SEED)
    score, side = Variable("score", REAL), Variable("side", BINARY)
    parts = [
        Rows({score: margins[:, 0], side: np.full(len(rows), place)}, sample.weight[rows])
        for place, (sample, rows, margins) in enumerate(
            zip((source, target), predictor.training.chosen, predictor.held_out, strict=True)
        )
    ]
    both = stack(parts, (score, side))
    measured = measure(Curve("auroc", score, side, (), "target", 0, PROBABILITY), lambda _: both)
    influence = Influence()
    for sample, rows, slopes in zip(
        (source, target),
        predictor.training.chosen,
        np.split(next(measured.term_gradients())[1], [len(parts[0])]),
        strict=True,
    ):
        influence.add(sample, np.bincount(rows, slopes, len(sample)))
    variance, freedom = influence.variance()
    bar = 0.5 + CROSS_FITTING_EXCESS * quantiles.student(1 - risk, freedom) * math.sqrt(variance)
    return Drift("jointly", max(0.5, float(measured.value)), None, bool(measured.value > bar))


def _slopes(study: Study) -> Iterator[tuple[str, tuple[Figure, Figure]]]:
    """Of a real outcome on the model's one input, or else on its prediction."""
    for model in (
        model for model in study.spec.models.values() if model.scale == "number" and not model.adaptation
    ):
        inputs = model.output.inputs or base_variables([model.output])
        x, y = (
            inputs[0]
            if len(inputs) == 1 and inputs[0].type == evolve(REAL, limits=inputs[0].type.limits)
            else model.output,
            model.outcome,
        )

        def mean(value: Expr) -> Expr:
            return Mean(value, (), "target")

        slope = op(
            "/",
            op("-", mean(op("*", x, y)), op("*", mean(x), mean(y))),
            op("-", mean(op("*", x, x)), op("*", mean(x), mean(x))),
        )
        if study.showing("source", [x, y]) and study.showing("target", [x, y]):
            old, new = (study.answerer.figure(moved_to(slope, role), ()) for role in ("source", "target"))
            if old and new:
                yield f"{y.name} on {x.name}", (old, new)


def comparison(study: Study) -> Comparison | None:
    source, target = study.showing("source", ()), study.showing("target", ())
    if source is None or target is None:
        return None
    shared = [
        v
        for v in base_variables(study.spec.variables.values())
        if v.type.kind != "date"
        and v != study.setting.target.split  # each part differs in that by definition
        and study.showing("source", [v]) is source
        and study.showing("target", [v]) is target
    ]
    shared += [
        m.output
        for m in study.spec.models.values()
        if m.output.definition
        and set(base_variables([m.output])) <= set(shared)
        and source.rows.has(m.output)
    ]
    inputs = [
        v
        for v in shared
        if v not in study.setting.outcomes and not (causes(v) and roots([v]) - {v} <= set(shared))
    ]
    risk = FALSE_ALARMS * study.part_of_risk / (min(len(shared), MOST_VARIABLES) + 1)
    few = thinned(source, DRIFT_ROWS), thinned(target, DRIFT_ROWS)
    drifts = [
        Drift(v.name, *_effect(v, *few), Contrast(*few, Factor((v,))).rejects(risk, None))
        for v in shared[:MOST_VARIABLES]
    ]
    several = len(inputs) > 1 or any(v.type.vector for v in inputs)
    return Comparison(
        study.setting.target.name,
        study.group,
        tuple(sorted(drifts, key=lambda drift: -drift.distance)),
        _jointly(source, target, inputs, risk) if several else None,
        dict(_slopes(study)),
    )


def _difference(quantity: Expr, later: Law, earlier: Law, confidence: float) -> Figure:
    laws: Mapping[Role, Law] = {"target": later, "source": earlier}
    change = op("-", quantity, moved_to(quantity, "source"))
    spread = spread_of(Point(change, {term: laws[term.role] for term in terms(change)}))
    return Figure(
        spread.value, (spread.limit(0, (1 + confidence) / 2), spread.limit(1, (1 + confidence) / 2))
    )


def change_in(study: Study, question: Question) -> Change | None:
    """From the source's figure to the target's in three steps (Cai, Namkoong and Yadlowsky, 2023).

    First the target's mix of covariates with the source's outcomes; then the target's own outcomes, where the
    source has rows to compare with; then the rest of the target.
    """
    quantity, setting = question.subject, study.setting
    if (
        isinstance(quantity, Factor)
        or question.in_source is None
        or setting.outcomes.isdisjoint(needed := base_variables([quantity]))
    ):
        return None
    source, target = study.showing("source", needed), study.showing("target", needed)
    if source is None or target is None:
        return None
    old, new = (
        next(seen for seen in setting.observations if seen.name == sample.name) for sample in (source, target)
    )
    outcomes = tuple(v for v in needed if v in setting.outcomes)
    covariates = tuple(
        v
        for v in new.variables
        if v in old.variables
        and v not in (*setting.outcomes, *old.blank, *new.blank)
        and v.type.kind != "date"
    )
    blind = evolve(new, variables=covariates, blank=())
    supposed = evolve(
        setting,
        assumptions=(Assumption("supposed", Invariance(Factor(outcomes, covariates))),),
        observations=(old, blind),
    )
    with suppress(*NO_ESTIMATE):
        for route in Planner(supposed).routes(quantity, whole=True)[:1] if covariates else ():
            fit, confidence = estimate(study.executor, route, ()).main, study.spec.confidence
            if fit.covered is not None:
                inside = target.subset(~fit.gap.mask) if fit.gap else target
                return Change(
                    _difference(quantity, target.law, source.law, confidence),
                    _difference(quantity, fit.covered, source.law, confidence),
                    _difference(quantity, inside.law, fit.covered, confidence),
                    None if inside is target else _difference(quantity, target.law, inside.law, confidence),
                )
    return None

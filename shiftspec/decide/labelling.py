"""How many target labels would probably decide an open claim, and from where."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from attrs import evolve

from shiftspec.decide.study import Study
from shiftspec.estimate.evaluation import NO_ESTIMATE, Estimate, estimate
from shiftspec.estimate.extremes import Point
from shiftspec.estimate.intervals import Spread
from shiftspec.findings import Answer, Ends, LabelAdvice, outcome_of
from shiftspec.identify.questions import Question
from shiftspec.language.arithmetic import limits
from shiftspec.language.expr import moved_to
from shiftspec.language.spec import Factor
from shiftspec.law import quantiles
from shiftspec.law.sample import Influence, Only

POWER = 0.8
MOST_LABELS = 10**7


def _fewest(enough: Callable[[int], bool], most: int) -> int | None:
    if not enough(most):
        return None
    low, high = 0, most
    while high - low > 1 + high // 100:
        low, high = (low, middle) if enough(middle := (low + high) // 2) else (middle, high)
    step = 10 ** max(0, len(str(high)) - 2)
    return min(most, math.ceil(high / step) * step)


def _planning_point(study: Study, question: Question, found: Estimate | None) -> Point | None:
    """The claim under our best guess at the target: the covered part, with no slack; failing that, the
    source.
    """
    if (
        found
        and all(fit.covered for fit in found.distinct_fits)
        and (found.is_point or found.gap or found.main.vary)
    ):
        laws = {term: fit.covered for term, fit in found.fits.items() if fit.covered}
        if not any(
            (law.rows[e] < 0).any() for law in laws.values() for e in law.rows.columns if e.type.finite
        ):
            return Point(found.quantity, laws)
    if found and found.is_point:
        return found.point(0)
    quantity = question.subject
    for route in (
        study.answerer.judge.planner.routes(question.in_source)[:1]
        if question.in_source is not None and not isinstance(quantity, Factor)
        else ()
    ):
        beside = estimate(study.executor, route, question.conditions)
        return Point(
            moved_to(route.quantity, "target"),
            {
                evolve(term, role="target"): worlds.centre
                for term, worlds in beside.worlds.items()
                if isinstance(worlds, Only)
            },
        )
    return None


def labels_needed(study: Study, question: Question, answer: Answer) -> LabelAdvice | None:
    """Planned as if the true value were the present best guess, so that four attempts in five would
    decide.
    """
    requirement, found = question.requirement, study.answerer.estimates.get(question, (None, None))[1]
    with suppress(*NO_ESTIMATE, KeyError):
        point = _planning_point(study, question, found)
        if requirement is None or point is None or all(term.role == "source" for term in point.laws):
            return None
        per_label, fixed = 0.0, Influence()
        for law, gradient in point.gradients().items():
            if any(term.role == "target" and own is law for term, own in point.laws.items()):
                per_label += max(float(law.rows.weight @ gradient**2 * law.rows.weight.sum()), 0)
            else:
                law.pull(gradient, fixed)
        low, high = map(float, limits(point.quantity))
        value, level, luck = (
            min(max(point.value, low), high),
            (1 + study.spec.confidence) / 2,
            quantiles.normal(POWER),
        )

        def decided(ends: Ends, variance: float, unseen: float, step: float) -> bool:
            """Even if the new labels come out a little against us."""
            unlucky = [end + side * luck * math.sqrt(unseen) for end, side in zip(ends, (-1, 1), strict=True)]
            spreads = [Spread(end, (low, high), variance, math.inf, (step, step)) for end in unlucky]
            return outcome_of(requirement, spreads[0].limit(0, level), spreads[1].limit(1, level)) != "open"

        pool = [
            study.executor.drawn[seen.name].size
            for seen in study.answerer.judge.setting.observations
            if seen.role == "target" and seen.name in study.executor.drawn
        ]
        if (
            pool
            and found
            and found.gap
            and (fit := found.main).gap
            and fit.rows
            and answer.covered
            and np.isfinite(found.bounds).all()
        ):
            rows, now = (
                round(fit.rows.count[fit.gap.mask].sum()),
                max(found.spread(side).variance for side in (0, 1)),
            )

            def from_the_gap(labels: int) -> bool:
                assert found is not None
                fresh = labels * per_label / max(pool) ** 2
                return decided(
                    (
                        found.bounds[0] + labels / rows * (value - found.bounds[0]),
                        found.bounds[1] + labels / rows * (value - found.bounds[1]),
                    ),
                    now + fresh,
                    fresh,
                    0,
                )

            if (labels := _fewest(from_the_gap, rows)) is not None:
                return LabelAdvice(labels, "gap", value)
        others = fixed.variance()[0]
        at_random = _fewest(
            lambda n: decided(
                (value, value), others + per_label / n, per_label / n, 0 if per_label > 1e-9 else 1 / n
            ),
            MOST_LABELS,
        )
        return LabelAdvice(at_random, "target", value)
    return None

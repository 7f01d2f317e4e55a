"""Models that adapt to the target: `recalibrates` and `threshold minimizing`.

With rows, each sample is halved. One half adapts the model, and only the other ever judges it.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import frozen

from shiftspec.decide.information import information_of
from shiftspec.decide.study import Study, remembered
from shiftspec.findings import Identified
from shiftspec.identify.planner import Route
from shiftspec.identify.questions import Question, questions_of
from shiftspec.language.expr import Const, Expr, Mean, Number, base_variables, op
from shiftspec.language.resolve import refitted
from shiftspec.language.spec import Assumption, Claim, Factor, Model
from shiftspec.law.rows import weighted_quantiles
from shiftspec.law.sample import rows_meeting
from shiftspec.learn.corrections import Table, recalibration
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.space import space_for

THRESHOLDS = 25


class CannotAdapt(Exception):
    """The message says why."""


@frozen(eq=False)
class Adapted:
    study: Study
    notes: tuple[str, ...]
    information: tuple[str, ...]
    uses: tuple[Assumption, ...]
    is_settled: bool  # otherwise the correction awaits the rows


def joint_of(model: Model) -> Expr:
    """A quantity that needs all of the joint law of a model's output and outcome."""
    return Mean(op("joint", model.output, model.outcome), (), "target")


def fitted_recalibration(study: Study, base: Model) -> tuple[Any, Route]:
    for route, fit in study.answerer.fits_for(joint_of(base), loose=False):
        if law := fit.best_guess:
            return recalibration(base, law.rows, min(rows_meeting(law, ()), 1e7)), route
    raise CannotAdapt(
        f"the spec and the data do not identify the target's P({base.outcome.name} | {base.name})"
    )


def _finite_values(study: Study, output: Expr) -> list[Number] | None:
    """The values of an output that is a formula in finite variables, or a decision."""
    with suppress(OverBudget):
        if all(v.type.finite and not v.type.open for v in base_variables([output])):
            rows = space_for([], [output], most=2000).exact_rows
            return sorted(set(rows.numbers(output).tolist()))
    return None


def _stated_recalibration(study: Study, base: Model) -> Table | None:
    outputs = _finite_values(study, base.output)
    if (
        outputs is None
        or not study.setting.states_numbers
        or not (base.outcome.type.binary or base.scale == "number")
    ):
        return None
    values = []
    for output in outputs:
        event = (op("<", op("abs", op("-", base.output, Const(output))), Const(1e-12)),)
        found = study.judge.settled_by_facts(Mean(base.outcome, event, "target"))
        if found is None or (isinstance(found, Identified) and found.value is None):
            return None
        values.append(found.value if isinstance(found, Identified) and found.value is not None else output)
    return Table(outputs, values)


def _objective(study: Study, name: str) -> Question:
    adaptation = study.spec.models[name].adaptation
    assert adaptation is not None and adaptation.quantity is not None
    return next(questions_of(Claim("", "", adaptation.quantity), study.spec))


def _best_threshold(study: Study, model: Model) -> Number | None:
    """Between two thresholds with one worst case, the lower."""
    worst: dict[Number, float] = {}

    def try_each(thresholds: Sequence[Number]) -> None:
        for threshold in (t for t in thresholds if t not in worst):
            trial = study.respecified(refitted(study.spec, {model.name: threshold}))
            if study.samples is not None:
                # fits keep the score itself, so they serve every threshold
                vars(trial)["executor"] = study.executor
            found = trial.range_of(_objective(trial, model.name))
            worst[threshold] = round(found[0][1], 10) if found else math.inf

    values = _finite_values(study, model.score())
    shown = [
        study.samples[o.name]
        for o in reversed(study.setting.observations)
        if study.samples and o.name in study.samples and study.samples[o.name].rows.has(model.output)
    ]
    if values is not None and len(values) <= 4 * THRESHOLDS and (shown or study.setting.states_numbers):
        try_each([*values, values[-1] + 1])
    elif shown:
        scores, low, high = shown[0].rows.numbers(model.score()), 0.0, 1.0
        for _ in range(2):
            levels = np.linspace(low, high, THRESHOLDS)
            grid = [float(f"{t:.5g}") for t in weighted_quantiles(scores, shown[0].weight, levels)]
            try_each([*grid, float(np.nanmax(scores)) + 1][: len(grid) + (high == 1)])
            reached = float(
                shown[0].weight[scores < min(sorted(worst), key=worst.__getitem__)].sum()
                / shown[0].weight.sum()
            )
            low, high = max(0, reached - 1 / THRESHOLDS), min(1, reached + 1 / THRESHOLDS)
    return (
        min(sorted(worst), key=worst.__getitem__)
        if min(worst.values(), default=math.inf) < math.inf
        else None
    )


def _learn(study: Study, model: Model) -> tuple[Any, list[Route]]:
    """What to give the model, or None if only rows could say; and the route to it."""
    assert model.adaptation is not None
    planner = (study.judge if study.samples is None else study.answerer.judge).planner
    if model.adaptation.kind == "minimizing":
        objective = _objective(study, model.name).subject
        assert not isinstance(objective, Factor)
        threshold, routes = _best_threshold(study, model), planner.routes(objective, loose=True)[:1]
        if threshold is None and (
            study.samples is not None or not planner.routes(joint_of(model), loose=True)
        ):
            raise CannotAdapt(f"nothing gives the worst case at each threshold of `{model.name}`")
        return threshold, routes
    base = study.spec.models[model.adaptation.base or ""]
    routes = planner.routes(joint_of(base))[:1]
    if (table := _stated_recalibration(study, base)) is not None:
        return table, routes
    if study.samples is not None:
        correction, route = fitted_recalibration(study, base)
        return correction, [route]
    if not routes:
        raise CannotAdapt(f"the spec does not identify the target's P({base.outcome.name} | {base.name})")
    return None, routes


@remembered
def adapted(study: Study, names: tuple[str, ...]) -> Adapted:
    learner, held_out = study, None
    if study.samples:
        halves = {name: sample.folds(2, 1) == 0 for name, sample in study.samples.items()}
        if any(mask.all() or not mask.any() for mask in halves.values()):
            raise CannotAdapt("a sample has too few rows or clusters to set half aside")
        learner = study.varied(
            samples={name: study.samples[name].subset(mask).apart() for name, mask in halves.items()}
        )
        held_out = {name: study.samples[name].subset(~mask).apart() for name, mask in halves.items()}
    learnt = {name: _learn(learner, study.spec.models[name]) for name in names}
    fitted = {name: found for name, (found, _) in learnt.items() if found is not None}
    kinds = {
        name: information_of(routes[0], study.setting) if routes else "stated facts"
        for name, (_, routes) in learnt.items()
    }
    judged = " on half of the rows, and is judged on the other half" if held_out else ""
    notes = [
        f"`{name}` {'was' if name in fitted else 'will be'} adapted{judged}. "
        f"Target information used for that: {kind}."
        for name, kind in kinds.items()
    ]
    return Adapted(
        study.respecified(refitted(study.spec, fitted), held_out),
        tuple(notes),
        tuple(kinds.values()),
        tuple(a for _, routes in learnt.values() for route in routes for a in route.uses),
        len(fitted) == len(names),
    )

"""What the report page shows beyond the claims: standard metrics, curves, and overlap."""

from collections.abc import Iterator, Sequence

import numpy as np

from shiftspec.decide.adapting import joint_of
from shiftspec.decide.study import Study
from shiftspec.estimate.execution import Fit
from shiftspec.findings import Answer, Histogram, Points, Profile
from shiftspec.identify.questions import questions_of
from shiftspec.language.expr import Metric, base_variables, moved_to
from shiftspec.language.printing import day
from shiftspec.language.spec import Claim, Model
from shiftspec.law.rows import Array, Rows, share, weighted_quantiles
from shiftspec.law.sample import Only

MOST_HISTOGRAMS = 8


def _panels(model: Model) -> dict[str, list[str]]:
    if model.scale == "number":
        return {"Error": ["rmse", "mae", "r2"], "Calibration": ["bias"]}
    binary, probable = model.outcome.type.binary, model.scale in ("probability", "logit")
    decides = model.scale != "score" or model.threshold is not None or model.output.type.vector
    calls = (
        ["prevalence", "sensitivity", "specificity", "ppv", "npv", "accuracy"]
        if binary
        else ["accuracy", "balanced_accuracy", "f1"]
    )
    return {
        "Discrimination": ["auroc", *["average_precision"] * binary] * (model.scale != "decision"),
        "Calibration": [*["observed_expected", "calibration_slope"] * binary, "ece", "brier"] * probable,
        "Operating point": [
            *calls,
            *["net_benefit"] * (binary and probable and model.threshold is not None and model.threshold != 1),
        ]
        * decides,
    }


def _answers(study: Study, model: Model, names: Sequence[str]) -> Iterator[Answer]:
    for name in names:
        yield from map(
            study.answer,
            questions_of(
                Claim(name, name, Metric(name, model.name, (), (), "target"), models=(model.name,)),
                study.spec,
            ),
        )


def _points(x: Array, y: Array) -> Points:
    return tuple(zip(x.tolist(), y.tolist(), strict=True))


def _curves(model: Model, rows: Rows) -> dict[str, Points]:
    rows = (
        rows
        if model.abstains is None or not rows.has(model.abstains)
        else rows.take(~rows.mask([model.abstains]))
    )
    weight, many = (
        rows.weight / rows.weight.sum(),
        model.outcome.type.finite and not model.outcome.type.binary,
    )
    found: dict[str, Points] = {}
    if model.scale in ("probability", "logit", "number"):
        stated = rows.numbers(
            model.output if model.scale == "number" else model.confidence() if many else model.probability()
        )
        actual = (
            (rows[model.decision()] == rows[model.outcome]) * 1.0 if many else rows.numbers(model.outcome)
        )
        bins = np.searchsorted(
            weighted_quantiles(stated, np.maximum(weight, 0), np.arange(1, 10) / 10), stated, side="right"
        )
        masses = np.bincount(bins, weight)
        means = [
            share(np.bincount(bins, weight * values), masses)[masses > 0.01] for values in (stated, actual)
        ]
        found["calibration"] = _points(
            means[0], means[1] if model.scale == "number" else np.clip(means[1], 0, 1)
        )
    if model.outcome.type.binary and model.scale != "decision":
        score, positive = rows.numbers(model.score()), rows.mask([model.outcome])
        bins = np.searchsorted(
            weighted_quantiles(score, np.abs(weight), np.arange(1, 100) / 100), score, side="right"
        )
        false, true = (
            np.append(0, np.cumsum(np.bincount(bins, weight * side)[::-1])) for side in (~positive, positive)
        )
        if min(false[-1], true[-1]) > 0:
            found["roc"] = _points(
                *(np.maximum.accumulate(np.clip(rates / rates[-1], 0, 1)) for rates in (false, true))
            )
        if model.scale != "score":
            risks = np.arange(1, 50) / 50
            bins = np.searchsorted(risks, rows.numbers(model.probability()), side="right")
            false, true = (
                np.cumsum(np.bincount(bins, weight * side, 50)[::-1])[::-1] for side in (~positive, positive)
            )
            found["decision"] = _points(risks, true[1:] - false[1:] * risks / (1 - risks))
            found["treat all"] = _points(risks, true[0] - false[0] * risks / (1 - risks))
    return found


def _fit_in(study: Study, model: Model, role: str) -> Fit | None:
    joint = moved_to(joint_of(model), "source") if role == "source" else joint_of(model)
    return next((fit for _, fit in study.answerer.fits_for(joint, loose=role == "target")), None)


def _histograms(study: Study, model: Model, fit: Fit | None) -> Iterator[Histogram]:
    source, target = study.showing("source", ()), study.showing("target", ())
    if source is None or target is None:
        return
    in_gap = fit.gap.mask if fit and fit.gap and fit.rows is target else np.zeros(len(target), bool)
    shown = [
        v
        for v in dict.fromkeys([model.output, *base_variables(study.spec.variables.values())])
        if v not in study.setting.outcomes and not v.type.vector and source.rows.has(v) and target.rows.has(v)
    ]
    found = []
    for variable in (v for v in shown if len(v.type.levels) <= 24):
        columns = [sample.rows[variable] for sample in (source, target)]
        labels: Sequence[str] = variable.type.levels
        if not variable.type.finite:
            pooled = np.concatenate([column[:: max(1, len(column) // 20_000)] for column in columns])
            if np.isnan(pooled).all():
                continue
            edges = np.linspace(np.nanquantile(pooled, 0.002), np.nanquantile(pooled, 0.998), 21)
            columns = [
                np.where(np.isnan(column), -1, np.searchsorted(edges[1:-1], column, side="right"))
                for column in columns
            ]
            labels = [
                day(edge) if variable.type.kind == "date" else f"{edge:.3g}"
                for edge in (edges[1:] + edges[:-1]) / 2
            ]
        bars = [
            np.bincount(c.astype(np.intp) + 1, w, len(labels) + 1)[1:] / s.weight.sum()
            for c, w, s in (
                (columns[0], source.weight, source),
                (columns[1], target.weight, target),
                (columns[1], target.weight * in_gap, target),
            )
        ]
        found.append(
            (
                -np.abs(bars[0] - bars[1]).sum()
                - 2 * bars[1][bars[0] == 0].sum()
                - 9 * (variable == model.output),
                Histogram(variable.name, tuple(labels), *(tuple(b.tolist()) for b in bars)),
            )
        )
    yield from (histogram for _, histogram in sorted(found, key=lambda pair: pair[0])[:MOST_HISTOGRAMS])


def profile_of(study: Study, model: Model) -> Profile:
    curves: dict[str, dict[str, Points]] = {}
    fits = {
        role: _fit_in(study, model, role)
        for role in ("source", "target")
        if role == "target" or study.spec.source
    }
    for role, fit in fits.items():
        law = fit and fit.best_guess
        if (
            fit
            and law
            and not (model.outcome.type.finite and (law.rows[model.outcome] < 0).any())
            and not study.checked.contradiction
        ):
            whose = (
                role
                if isinstance(fit.worlds, Only)
                else "target, outside the gap"
                if fit.gap and fit.gap.mask.any()
                else "target, with no slack"
            )
            for kind, points in _curves(model, law.rows).items():
                curves.setdefault(kind, {})[whose] = points
    panels = {title: tuple(_answers(study, model, names)) for title, names in _panels(model).items() if names}
    return Profile(
        model.name,
        study.setting.target.name,
        panels,
        curves,
        tuple(_histograms(study, model, fits["target"])),
    )

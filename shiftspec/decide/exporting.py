"""Per-row results, for use elsewhere."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from shiftspec.decide.adapting import CannotAdapt, adapted, fitted_recalibration, joint_of
from shiftspec.decide.study import Study
from shiftspec.estimate.execution import Fit
from shiftspec.estimate.support import SEED
from shiftspec.language.expr import Expr, Variable, base_variables
from shiftspec.language.spec import Model
from shiftspec.law.rows import Array, Rows
from shiftspec.law.sample import Sample
from shiftspec.learn.familiarity import Unfamiliarity

Columns = dict[str, Array]
FLOOR = (
    0.3  # of the mean chance: no row may be so unlikely to be labelled that its label would swamp the rest
)


def _on_whole(sample: Sample, values: Array, otherwise: float) -> Array:
    found = np.full(len(sample.whole or sample), otherwise, values.dtype)
    found[slice(None) if sample.index is None else sample.index] = values
    return found


def _transport(study: Study) -> Fit | None:
    joints = (joint_of(model) for model in study.spec.models.values() if not model.adaptation)
    found = (pair for joint in joints for pair in study.answerer.fits_for(joint, loose=True))
    return next((fit for route, fit in found if route.uses), None)


def _scores(name: str, model: Model, values: Array) -> Columns:
    return (
        {name: values}
        if values.ndim == 1
        else {
            f"{name}_{label}": column
            for label, column in zip(model.outcome.type.known_levels, values.T, strict=True)
        }
    )


def _corrected(study: Study, model: Model, rows: Rows) -> Columns:
    with suppress(CannotAdapt):
        if model.adaptation is None:
            return (
                _scores(
                    f"{model.name}_corrected",
                    model,
                    fitted_recalibration(study, model)[0](rows[model.output]),
                )
                if rows.has(model.output)
                else {}
            )
        if model.adaptation.kind != "updates":
            model, rows = (
                adapted(study, (model.name,)).study.spec.models[model.name],
                Rows(rows.columns, rows.weight),
            )
        if rows.has(model.output):
            return (
                {f"{model.name}_decision": rows[model.decision()] * 1}
                if model.adaptation and model.adaptation.kind == "minimizing"
                else _scores(model.name, model, rows[model.output])
            )
    return {}


def sampling_chances(in_gap: Array, doubt: Array, unlabelled: Array, labels: int) -> Array:
    """The gap first. Then Neyman's allocation: in proportion to how uncertain each outcome is."""
    first, rest = in_gap & unlabelled, ~in_gap & unlabelled
    chances = first * min(1.0, labels / max(1, first.sum()))
    wanted, shares = (
        min(labels - chances.sum(), rest.sum()),
        np.where(rest, doubt + FLOOR * doubt.mean() + 1e-12, 0),
    )
    while wanted > 1e-9:
        added = np.minimum(wanted * shares / shares.sum(), 1 - chances)
        chances, wanted = chances + added, wanted - added.sum()
        shares = np.where(chances < 1 - 1e-12, shares, 0)
    return np.asarray(chances)


def _drawn(chances: Array) -> Array:
    """Systematic sampling in a random order: each row with its own chance, and exactly as many as asked."""
    random = np.random.default_rng(SEED)
    order, chosen = random.permutation(len(chances)), np.zeros(len(chances), bool)
    chosen[order] = np.diff(np.floor(np.append(0, np.cumsum(chances[order])) + random.uniform())) > 0
    return chosen


def row_results(study: Study, labels: int) -> Mapping[str, Columns]:
    """By sample. A column that the spec does not identify is left out."""
    setting, fit = study.setting, _transport(study)
    samples = {
        seen.name: (seen, study.executor.drawn[seen.name])
        for seen in setting.observations
        if seen.name in study.executor.drawn
    }
    found: dict[str, Columns] = {name: {} for name in samples}
    for evidence in fit.covered.evidence if fit and fit.covered else ():
        if (name := evidence.sample.name) in found:
            importance = (
                evidence.importance
                * evidence.sample.weight.sum()
                / (evidence.sample.weight @ evidence.importance)
            )
            found[name]["importance_weight"] = _on_whole(evidence.sample, importance, 0)
    source = next((sample for seen, sample in samples.values() if seen.role == "source"), None)
    shared: list[Expr] = [
        v
        for v in base_variables(setting.spec.variables.values())
        if v not in setting.outcomes
        and v.type.kind != "date"
        and all(v in seen.variables for seen, _ in samples.values())
    ]
    inputs = [v for v in shared if isinstance(v, Variable) and v.name not in setting.spec.models] or shared
    familiar = Unfamiliarity(inputs, source) if source is not None and inputs else None
    for name, (seen, sample) in samples.items():
        found[name] |= {"unfamiliarity": familiar(*(sample.rows[v] for v in inputs))} if familiar else {}
        if seen.role == "target":
            scores = {
                key: column
                for model in setting.spec.models.values()
                for key, column in _corrected(study, model, sample.rows).items()
            }
            in_gap = (
                _on_whole(fit.rows, fit.gap.mask, False)
                if fit and fit.gap and fit.rows and fit.rows.name == name
                else np.zeros(len(sample), bool)
            )
            is_recorded = setting.outcomes <= set(seen.variables)
            unlabelled = sample.rows.blank_in(setting.outcomes) if is_recorded else np.ones(len(sample), bool)
            chances = [c for key, c in scores.items() if "_corrected" in key and 0 <= c.min() <= c.max() <= 1]
            chance = sampling_chances(
                in_gap,
                np.sqrt(sum((c * (1 - c) for c in chances), np.zeros(len(sample)))),
                unlabelled,
                labels,
            )
            found[name] |= {
                **scores,
                "in_gap": in_gap * 1,
                "label_next": _drawn(chance) * 1,
                "label_probability": chance,
            }
    return found

"""Calling an estimator: what it is shown, and the checks on what it returns."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from attrs import evolve, field, frozen

from shiftspec.estimate.registry import Choice, PluginFault
from shiftspec.estimate.support import SEED, find_gap
from shiftspec.language.diagnostics import SpecError, fault
from shiftspec.language.expr import Expr
from shiftspec.language.printing import show, show_all
from shiftspec.law.borrowing import Uncovered, Unsupported, unsigned
from shiftspec.law.rows import UNKNOWN, Array, Rows, merged
from shiftspec.law.sample import Influence, Law, Only, Sample
from shiftspec.learn.fitting import as_sample
from shiftspec.plan import Plan, Reweight, Step, Take, Unmix
from shiftspec.plugin import StatedMeans, Tally, Unreachable

if TYPE_CHECKING:
    from shiftspec.estimate.execution import Executor


@frozen(eq=False)
class SamplesOf:
    """What an estimator sees of the data."""

    executor: "Executor"
    restricted: Mapping[Step, Sample] = field(factory=dict)

    @property
    def confidence(self) -> float:
        return self.executor.setting.spec.confidence

    def __getitem__(self, step: Take | Reweight) -> Sample:
        sample = self.restricted[step] if step in self.restricted else self.executor.sample_for(step)
        if origin := (sample.whole or sample).origin:
            unsigned(origin)  # raises if the sample lost too much with its negative weights
        return sample

    def law(self, plan: Plan) -> Law:
        fit = self.executor.fit(plan)
        if not isinstance(fit.worlds, Only):
            raise Unsupported(f"the law of {show_all(plan.keep)}, needed on the way, is only bounded")
        return fit.worlds.centre

    def gap_regions(self, law: Law, donor: Sample, among: Sequence[Expr]) -> Sequence[str]:
        rows = as_sample(law)
        return find_gap(
            evolve(rows, exact=True) if law.effective_size == np.inf else rows, donor, among, SEED
        ).regions

    def stated_means(self, step: Reweight) -> StatedMeans:
        from shiftspec.estimate.stated_samples import means_for_tilt

        return means_for_tilt(self.executor.setting, step.terms)

    def known_ratio(self, step: Take, column: str | None) -> Array | None:
        from shiftspec.estimate.stated_samples import ratio_of_known_laws

        rows, spec = self[step].rows, self.executor.setting.spec
        if column is None:
            return ratio_of_known_laws(self.executor.setting, step.factor.given, rows)
        if (
            column not in spec.variables
            or not rows.has(spec.variables[column])
            or not (rows.numbers(spec.variables[column]) >= 0).all()
        ):
            raise fault(
                "wrong-arguments",
                f"`ratio = {column}` must name a variable that is at least 0 in every row of "
                f"{self[step].name}",
            )
        return rows.numbers(spec.variables[column])


def as_lender(law: Law) -> Sample:
    """A law as rows to borrow from. One sampled row can be in it twice, and must not count as two."""
    if all(evidence.sample.rows is not law.rows for evidence in law.evidence):
        whole, (rows, index) = law, merged(law.rows, law.rows.columns)
        law = Law(rows, lambda gradient, influence: whole.pull(gradient[index], influence), whole.evidence)
    return as_sample(law)


def call(choice: Choice, plan: Plan, samples: SamplesOf) -> Law | Sequence[Tally]:
    try:
        with np.errstate(all="ignore"):
            return choice.estimator.fit(plan, samples, SEED)
    except (Uncovered, Unreachable, PluginFault, SpecError):
        raise
    except Exception as error:
        raise PluginFault(f"the estimator `{choice.name}` raised {type(error).__name__}: {error}") from error


def checked_law(choice: Choice, plan: Plan, samples: SamplesOf) -> Law:
    """A law that names no evidence rests on all the rows of its last step."""
    law, last = call(choice, plan, samples), plan.steps[-1]
    if problem := nonsense_in(law, plan):
        raise PluginFault(f"the estimator `{choice.name}` returned {problem}")
    assert isinstance(law, Law)
    if not law.evidence and not isinstance(last, Unmix) and isinstance(getattr(last, "origin", ""), str):
        law = evolve(law, evidence=samples.executor.sample_for(last).law.evidence)
    return evolve(law, pullback=law.pullback and partial(_guarded, law, choice.name))


def _guarded(law: Law, name: str, gradient: Array, influence: Influence) -> None:
    try:
        law.pull(gradient, influence)
    except Exception as error:
        raise PluginFault(
            f"the pullback of the estimator `{name}` raised {type(error).__name__}: {error}"
        ) from error


def nonsense_in(law: object, plan: Plan) -> str | None:
    if not isinstance(law, Law) or not isinstance(law.rows, Rows):
        return f"a {type(law).__name__}, not a Law of Rows"
    weight = law.rows.weight
    if (
        not isinstance(weight, np.ndarray)
        or weight.ndim != 1
        or weight.dtype.kind not in "fiu"
        or not np.isfinite(weight).all()
        or weight.sum() <= 0
    ):
        return "weights that are not finite numbers with a positive sum"
    for expr in plan.keep:
        if not law.rows.has(expr) or np.shape(law.rows[expr])[:1] != weight.shape:
            return f"rows without a value of {show(expr)} for each weight"
        values, (low, high) = (
            law.rows[expr],
            (UNKNOWN, len(expr.type.levels) - 1) if expr.type.finite else expr.type.limits,
        )
        if ((values < float(low) - 1e-9) | (values > float(high) + 1e-9)).any():
            return f"values that {show(expr)} cannot take"
    return None
